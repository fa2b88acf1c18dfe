#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <optional>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/checks.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "ops/lookup/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// Of a contiguous table.
HashIndex hash_index_of(const Tensor& table, int64_t rows) {
  if (!table.defined()) return {};
  return {static_cast<const uint64_t*>(table.const_data_ptr()), table.size(0), rows,
          max_cols(rows)};
}

Tensor csr_hash_index(const Tensor& indptr, const Tensor& indices, const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("csr_hash_index");
  kCheck.pattern(indptr, indices);
  kCheck.edge_ids(tensor_of(edge_ids), indices);
  const KeptPastInference kept(indptr);
  Tensor table = at::empty_symint({HashIndex::buckets_for(indices.sym_numel()), HashIndex::kSlots},
                                  indices.options().dtype(at::kLong));
  if (table.is_meta()) return table;

  table.fill_(static_cast<int64_t>(HashIndex::kEmpty));
  const Tensor dense_indptr = indptr.contiguous();
  const Tensor row = call_ptr_to_index(dense_indptr, indices.numel());
  const Tensor col = indices.contiguous();
  const Tensor ids = contiguous_if_given(tensor_of(edge_ids));
  const InsertArgs args{.indptr = index_array(dense_indptr),
                        .row = index_array(row),
                        .col = index_array(col),
                        .edge_ids = index_array(ids),
                        .count = col.numel(),
                        .hash = hash_index_of(table, indptr.numel() - 1),
                        .slots = static_cast<uint64_t*>(table.mutable_data_ptr())};
  on_device_of(table, cpu::insert, TORCH_EXT_ON_GPU(launch_insert), args);
  return table;
}

// The arguments that the lookups share: a matrix's pattern, and the cells to find in it.
struct Cells {
  Tensor indptr;
  Tensor indices;
  Tensor rows;
  Tensor cols;
  Tensor edge_ids;  // undefined if not given
  bool sorted_indices;
  Tensor hash_index;  // likewise

  [[nodiscard]] c10::SymDimVector checked_shape(const OpChecks& check) const {
    check.pattern(indptr, indices);
    for (const auto& [name, tensor] : {std::pair{"rows", &rows}, {"cols", &cols}}) {
      check.dtype(name, *tensor, kIndexDtypes);
      check.same_device(name, *tensor, "indptr", indptr);
    }
    check.edge_ids(edge_ids, indices);
    if (hash_index.defined()) {
      check.same_device("hash_index", hash_index, "indptr", indptr);
      const bool is_table =
          hash_index.scalar_type() == at::kLong && hash_index.dim() == 2 &&
          holds(hash_index.sym_size(1).sym_eq(HashIndex::kSlots)) &&
          (hash_index.is_meta() || hash_index.size(0) == HashIndex::buckets_for(indices.numel()));
      TORCH_EXT_REQUIRE(check, is_table,
                        "hash_index must be what csr_hash_index gave for this pattern, got ",
                        dtype_text(hash_index), " of shape ", hash_index.sym_sizes());
    }
    return check.broadcast_shape("rows", rows, "cols", cols);
  }

  [[nodiscard]] Tensor find(c10::SymIntArrayRef shape, const c10::SymInt& value_count) const {
    Tensor ids = at::empty_symint(shape, indptr.options().dtype(at::kLong));
    if (ids.is_meta() || ids.numel() == 0) return ids;

    const Tensor dense_indptr = indptr.contiguous();
    const Tensor dense_indices = indices.contiguous();
    const Tensor dense_edge_ids = contiguous_if_given(edge_ids);
    const Tensor table = hash_index.defined() ? in_aligned_packs(hash_index) : hash_index;
    const InOrder each_row = in_order(rows, ids.sizes());
    const InOrder each_col = in_order(cols, ids.sizes());
    const FindArgs args{.offsets = offsets_of(dense_indptr, indices.numel()),
                        .indices = dense_indices.const_data_ptr(),
                        .index_dtype = dtype_of(indices.scalar_type()),
                        .sorted_indices = sorted_indices,
                        .edge_ids = index_array(dense_edge_ids),
                        .hash = hash_index_of(table, indptr.numel() - 1),
                        .value_count = value_count.expect_int(),
                        .rows = index_array(each_row.tensor),
                        .row_layout = each_row.layout,
                        .cols = index_array(each_col.tensor),
                        .col_layout = each_col.layout,
                        .ids = ids.mutable_data_ptr<int64_t>()};
    on_device_of(ids, cpu::find, TORCH_EXT_ON_GPU(launch_find), args, WorkspaceBeside(ids));
    return ids;
  }

  void check_value_count(const OpChecks& check, const c10::SymInt& count) const {
    TORCH_EXT_REQUIRE(check, edge_ids.defined() || holds(count.sym_eq(indices.sym_size(0))),
                      "without edge_ids, values must have one row for each of the ",
                      indices.sym_size(0), " indices, got ", count);
  }
};

Tensor csr_find(const Tensor& indptr, const Tensor& indices, const Tensor& rows, const Tensor& cols,
                const OptionalTensor& edge_ids, bool sorted_indices,
                const OptionalTensor& hash_index) {
  const Cells cells{
      indptr, indices, rows, cols, tensor_of(edge_ids), sorted_indices, tensor_of(hash_index)};
  return cells.find(cells.checked_shape(OpChecks("csr_find")), FindArgs::kNoValues);
}

void gather(const Tensor& ids, const Tensor& values, ElementBits fill, const Tensor& out) {
  const InOrder features = in_order(values, values.sizes().slice(1));
  const GatherArgs args{.ids = ids.const_data_ptr<int64_t>(),
                        .count = ids.numel(),
                        .values = features.tensor.const_data_ptr(),
                        .dtype = dtype_of(values.scalar_type()),
                        .value_stride = features.tensor.stride(0),
                        .features = features.layout,
                        .fill = fill,
                        .out = out.mutable_data_ptr()};
  on_device_of(out, cpu::gather, TORCH_EXT_ON_GPU(launch_gather), args);
}

Tensor csr_lookup(const Tensor& indptr, const Tensor& indices, const Tensor& values,
                  const Tensor& rows, const Tensor& cols, const OptionalTensor& edge_ids,
                  const at::Scalar& fill_value, bool sorted_indices,
                  const OptionalTensor& hash_index) {
  constexpr OpChecks kCheck("csr_lookup");
  const Cells cells{
      indptr, indices, rows, cols, tensor_of(edge_ids), sorted_indices, tensor_of(hash_index)};
  const c10::SymDimVector shape = cells.checked_shape(kCheck);
  kCheck.dtype("values", values, kRealDtypes);
  kCheck.same_device("values", values, "indptr", indptr);
  kCheck.not_0d("values", values);
  cells.check_value_count(kCheck, values.sym_size(0));
  const ElementBits fill = kCheck.element("fill_value", fill_value, values);

  c10::SymDimVector out_shape = shape;
  out_shape.append(values.sym_sizes().begin() + 1, values.sym_sizes().end());
  Tensor out = at::empty_symint(out_shape, values.options());
  if (out.is_meta()) return out;
  const Tensor ids = cells.find(shape, values.size(0));
  if (out.numel() > 0) gather(ids, values, fill, out);
  return out;
}

// These two add up the rows of `grad` that have the same id, into a tensor of this shape.
Tensor sum_in_query_order(const Tensor& ids, const Tensor& any_grad, c10::SymIntArrayRef shape) {
  const Tensor grad = any_grad.contiguous();
  const Tensor sums =
      at::zeros_symint(shape, grad.options().dtype(at::toOpMathType(grad.scalar_type())));
  cpu::scatter({.ids = ids.const_data_ptr<int64_t>(),
                .count = ids.numel(),
                .grads = grad.const_data_ptr(),
                .dtype = dtype_of(grad.scalar_type()),
                .width = grad.numel() / ids.numel(),
                .sums = sums.mutable_data_ptr(),
                .sum_count = sums.size(0)});
  return sums.to(grad.scalar_type());
}

// For a GPU, where float atomics would give other bits on each run.
Tensor sum_by_groups(const Tensor& ids, const Tensor& grad, c10::SymIntArrayRef shape) {
  const int64_t count = shape[0].expect_int();
  // The misses, which are -1, become a last group that is left out.
  Pattern groups = call_group_index(ids.view(-1).remainder(count + 1), count + 1);
  groups.indptr = groups.indptr.narrow(0, 0, count + 1);
  c10::SymDimVector as_rows(shape);
  as_rows[0] = ids.numel();
  return call_segment_reduce(grad.reshape_symint(as_rows), groups, "sum");
}

// The gradient of csr_lookup's values. It finds the cells again, so the forward pass keeps nothing.
Tensor csr_lookup_backward(const Tensor& indptr, const Tensor& indices, const Tensor& grad,
                           const Tensor& rows, const Tensor& cols, const OptionalTensor& edge_ids,
                           c10::SymInt value_count, bool sorted_indices,
                           const OptionalTensor& hash_index) {
  constexpr OpChecks kCheck("_csr_lookup_backward");
  const Cells cells{
      indptr, indices, rows, cols, tensor_of(edge_ids), sorted_indices, tensor_of(hash_index)};
  const c10::SymDimVector shape = cells.checked_shape(kCheck);
  kCheck.dtype("grad", grad, kFloatDtypes);
  kCheck.same_device("grad", grad, "indptr", indptr);
  TORCH_EXT_REQUIRE(kCheck, starts_with(grad.sym_sizes(), shape), "grad's shape must start with ",
                    c10::SymIntArrayRef(shape), ", got ", grad.sym_sizes());
  kCheck.not_negative("value_count", value_count);
  cells.check_value_count(kCheck, value_count);

  c10::SymDimVector out_shape{value_count};
  out_shape.append(grad.sym_sizes().begin() + shape.size(), grad.sym_sizes().end());
  if (grad.is_meta()) return at::empty_symint(out_shape, grad.options());
  if (grad.numel() == 0) return at::zeros_symint(out_shape, grad.options());
  const Tensor ids = cells.find(shape, value_count);
  return grad.is_cpu() ? sum_in_query_order(ids, grad, out_shape)
                       : sum_by_groups(ids, grad, out_shape);
}

void save(Recording& recording, const Cells& cells, const c10::SymInt& value_count) {
  recording.save(
      {cells.indptr, cells.indices, cells.rows, cells.cols, cells.edge_ids, cells.hash_index},
      {cells.sorted_indices, value_count});
}

Cells saved_cells(const Saved& saved) {
  const Tensors& all = saved.tensors;
  return {all[0], all[1], all[2], all[3], all[4], saved.constants[0].toBool(), all[5]};
}

// The two ops are linear in their float tensor, and each is the other's gradient.
template <typename Op, typename Extra>
Tensor call_with(const Op& op, const Tensor& floats, const Cells& cells, const Extra& extra) {
  return op.call(cells.indptr, cells.indices, floats, cells.rows, cells.cols,
                 optional_of(cells.edge_ids), extra, cells.sorted_indices,
                 optional_of(cells.hash_index));
}

Tensor call_lookup(const Tensor& values, const Cells& cells, const at::Scalar& fill_value) {
  static const auto op = find_op<decltype(csr_lookup)>("torch_ext::csr_lookup");
  return call_with(op, values, cells, fill_value);
}

Tensor call_lookup_backward(const Tensor& grad, const Cells& cells,
                            const c10::SymInt& value_count) {
  static const auto op = find_op<decltype(csr_lookup_backward)>("torch_ext::_csr_lookup_backward");
  return call_with(op, grad, cells, value_count);
}

Tensor record_lookup(const Tensor& values, const Cells& cells, const at::Scalar& fill_value) {
  static constexpr Backward kBackward{
      "CsrLookupBackward", [](const Tensors& grads, const Saved& saved) -> Tensors {
        return {call_lookup_backward(grads[0], saved_cells(saved), saved.constants[1].toSymInt())};
      }};
  Recording recording(kBackward, {values});
  Tensor out = recording.outputs_of([&] { return call_lookup(values, cells, fill_value); });
  if (recording.has_tangent()) set_tangent(out, call_lookup(tangent_of(values), cells, 0));
  if (recording.needs_backward()) save(recording, cells, values.sym_size(0));
  return out;
}

Tensor record_lookup_backward(const Tensor& grad, const Cells& cells, const c10::SymInt& count) {
  static constexpr Backward kBackward{"CsrLookupBackwardBackward",
                                      [](const Tensors& grads, const Saved& saved) -> Tensors {
                                        return {call_lookup(grads[0], saved_cells(saved), 0)};
                                      }};
  Recording recording(kBackward, {grad});
  Tensor out = recording.outputs_of([&] { return call_lookup_backward(grad, cells, count); });
  if (recording.has_tangent())
    set_tangent(out, call_lookup_backward(tangent_of(grad), cells, count));
  if (recording.needs_backward()) save(recording, cells, count);
  return out;
}

// The schema of both ops, around function(floats, cells, extra).
template <typename Extra, auto Function>
Tensor with_schema(const Tensor& indptr, const Tensor& indices, const Tensor& floats,
                   const Tensor& rows, const Tensor& cols, const OptionalTensor& edge_ids,
                   Extra extra, bool sorted_indices, const OptionalTensor& hash_index) {
  const Cells cells{
      indptr, indices, rows, cols, tensor_of(edge_ids), sorted_indices, tensor_of(hash_index)};
  return Function(floats, cells, extra);
}

// All the examples' queries, along a first dimension.
Cells stacked_queries(const BatchedCall& call) {
  const int64_t rank = std::max(call.tensor("rows").dim(), call.tensor("cols").dim()) + 1;
  const auto stacked = [&](const char* name) {
    Tensor all = call.stacked(name, 0);
    while (all.dim() < rank) all = all.unsqueeze(1);
    return all;
  };
  return {call.tensor("indptr"),    call.tensor("indices"),
          stacked("rows"),          stacked("cols"),
          call.tensor("edge_ids"),  call.argument("sorted_indices").toBool(),
          call.tensor("hash_index")};
}

// The same queries, on a matrix with a row for each example and a column for each of its values. So
// each example finds its own values, where those of all are laid end to end.
Cells in_own_rows(const BatchedCall& call, const c10::SymInt& value_count) {
  const Cells queries = stacked_queries(call);
  const auto up_to = [&](const c10::SymInt& count) {
    return at::arange(count, queries.indptr.options().dtype(at::kLong));
  };
  const Tensor ids = call_lookup(up_to(value_count), queries, kAbsent);
  Tensor example = up_to(call.size());
  while (example.dim() < ids.dim()) example = example.unsqueeze(1);
  return {.indptr = up_to(call.size() + 1).mul(value_count),
          .indices = up_to(value_count).repeat_symint({call.size()}),
          .rows = example,
          .cols = ids,
          .sorted_indices = true};
}

bool batch_queries(BatchedCall& call) {
  if (!call.varies_only_in({"rows", "cols"})) return false;
  const Cells queries = stacked_queries(call);
  call.pass("rows", queries.rows);
  call.pass("cols", queries.cols);
  return call.finish(0);
}

bool batch_lookup(BatchedCall& call) {
  if (call.varies_only_in({"values"})) return call.stack({"values"}, -1).finish(-1);
  if (batch_queries(call)) return true;
  if (!call.varies_only_in({"values", "rows", "cols"})) return false;
  const Cells cells = in_own_rows(call, call.tensor("values").sym_size(0));
  const Tensor values = call.stacked("values", 0).flatten(0, 1);
  return call.finish_with(call_lookup(values, cells, call.argument("fill_value").toScalar()), 0);
}

bool batch_lookup_backward(BatchedCall& call) {
  if (call.varies_only_in({"grad"})) return call.stack({"grad"}, -1).finish(-1);
  if (!call.varies_only_in({"grad", "rows", "cols"})) return false;
  const c10::SymInt count = call.argument("value_count").toSymInt();
  const Tensor sums =
      call_lookup_backward(call.stacked("grad", 0), in_own_rows(call, count), call.size() * count);
  return call.finish_with(sums.unflatten_symint(0, {call.size(), count}), 0);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<csr_hash_index>(
      library, "csr_hash_index(Tensor indptr, Tensor indices, Tensor? edge_ids=None) -> Tensor")
      .no_autograd();
  define_op<csr_find>(
      library,
      "csr_find(Tensor indptr, Tensor indices, Tensor rows, Tensor cols, "
      "Tensor? edge_ids=None, *, bool sorted_indices=False, Tensor? hash_index=None) -> Tensor",
      batch_queries)
      .no_autograd();
  define_op<csr_lookup>(
      library,
      "csr_lookup(Tensor indptr, Tensor indices, Tensor values, Tensor rows, Tensor cols, "
      "Tensor? edge_ids=None, *, Scalar fill_value=0, bool sorted_indices=False, Tensor? "
      "hash_index=None) -> Tensor",
      batch_lookup)
      .autograd<with_schema<const at::Scalar&, record_lookup>>();
  define_op<csr_lookup_backward>(
      library,
      "_csr_lookup_backward(Tensor indptr, Tensor indices, Tensor grad, Tensor rows, Tensor cols, "
      "Tensor? edge_ids, SymInt value_count, bool sorted_indices, Tensor? hash_index=None) -> "
      "Tensor",
      batch_lookup_backward)
      .autograd<with_schema<c10::SymInt, record_lookup_backward>>();
}

}  // namespace torch_ext::ops
