// The ops that rearrange a pattern. They never sync, so they can be traced and captured.
#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros_like.h>

#include <tuple>

#include "binding/hand_over.h"
#include "binding/registration.h"
#include "ops/common/bits.h"
#include "ops/csr/coo.h"
#include "ops/csr/cpu.h"
#include "ops/offsets/calls.h"

namespace torch_ext::ops {

using at::Tensor;

namespace {

Tensor sort_on_cpu(const SortArgs& args, at::ScalarType order_dtype) {
  Tensor keys = at::empty({args.cells.count}, at::kLong);
  auto* unsorted = keys.mutable_data_ptr<int64_t>();
  at::parallel_for(0, args.cells.count, kStreamingGrain,
                   [&](int64_t begin, int64_t end) { cpu::make_keys(args, unsorted, begin, end); });
  Tensor order;
  std::tie(keys, order) = keys.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const auto* sorted = keys.const_data_ptr<int64_t>();
  at::parallel_for(0, args.cells.count, kStreamingGrain,
                   [&](int64_t begin, int64_t end) { cpu::split_keys(args, sorted, begin, end); });
  return order.to(order_dtype);
}

Tensor sort_on_gpu(const SortArgs& args, const at::TensorOptions& of_order, auto stream) {
  const int64_t count = args.cells.count;
  const DType dtype = dtype_of(of_order.dtype().toScalarType());
  const size_t bytes = sort_scratch_bytes(args, dtype, stream);
  const Tensor scratch = at::empty({static_cast<int64_t>(bytes)}, of_order.dtype(at::kByte));
  const Tensor keys = at::empty({2, count}, of_order.dtype(at::kLong));
  const Tensor order[] = {at::empty({count}, of_order), at::empty({count}, of_order)};
  auto* first_keys = keys.mutable_data_ptr<int64_t>();
  const SortBuffers buffers{.order_dtype = dtype,
                            .keys = {first_keys, first_keys + count},
                            .order = {order[0].mutable_data_ptr(), order[1].mutable_data_ptr()},
                            .scratch = scratch.mutable_data_ptr(),
                            .scratch_bytes = bytes};
  return order[launch_sort(args, buffers, stream)];
}

}  // namespace

void Coo::check(const OpChecks& check) const {
  check.index_list("row", row);
  check.index_list("col", col);
  check.same_device("col", col, "row", row);
  check.same_shape("col", col, "row", row);
  check.matrix_shape(num_rows, num_cols);
}

Coo Coo::from_csr(const Tensor& indptr, const Tensor& indices, const c10::SymInt& num_cols) {
  return {call_ptr_to_index(indptr, indices.numel()), indices, indptr.sym_numel() - 1, num_cols};
}

Coo Coo::contiguous() const { return {row.contiguous(), col.contiguous(), num_rows, num_cols}; }

CellList Coo::list() const {
  return {index_array(row), index_array(col), row.numel(), num_rows.expect_int(),
          num_cols.expect_int()};
}

at::ScalarType Coo::position_dtype() const { return dtype_to_count(row.sym_numel()); }

at::ScalarType Coo::col_dtype() const { return dtype_to_count(num_cols); }

Tensor Coo::indptr() const {
  return call_index_to_ptr(row, num_rows.expect_int()).to(position_dtype());
}

std::pair<Coo, Tensor> Coo::sorted() const {
  const auto one_each = [&](at::ScalarType dtype) {
    return at::empty_symint(row.sym_sizes(), row.options().dtype(dtype));
  };
  const Coo result{one_each(dtype_to_count(num_rows)), one_each(col_dtype()), num_rows, num_cols};
  if (row.is_meta() || row.numel() == 0) return {result, one_each(position_dtype())};

  const Coo cells = contiguous();
  const int col_bits = index_bits(num_cols.expect_int());
  const SortArgs args{.cells = cells.list(),
                      .col_bits = col_bits,
                      .key_bits = std::max(col_bits + index_bits(num_rows.expect_int()), 1),
                      .sorted_row = mutable_index_array(result.row),
                      .sorted_col = mutable_index_array(result.col)};
  Tensor order;
  on_device_of(
      row, [&] { order = sort_on_cpu(args, position_dtype()); },
      [&](auto stream) {
        order = sort_on_gpu(args, row.options().dtype(position_dtype()), stream);
      });
  return {result, order};
}

namespace {

std::tuple<Tensor, Tensor, Tensor> csr_sort(const Tensor& row, const Tensor& col,
                                            c10::SymInt num_rows, c10::SymInt num_cols) {
  const Coo cells{row, col, num_rows, num_cols};
  cells.check(OpChecks("csr_sort"));
  const auto [sorted, order] = cells.sorted();
  if (!row.is_meta()) return {sorted.indptr(), sorted.col, order};
  return {at::empty_symint({num_rows + 1}, order.options()), sorted.col, order};
}

// The entries that lie in no row are put in one more, at column 0.
Coo with_row_for_strays(const Tensor& indptr, const Tensor& indices, const c10::SymInt& num_cols) {
  const Coo cells = Coo::from_csr(indptr, indices, num_cols);
  const Tensor position = at::arange(indices.numel(), cells.row.options());
  const Tensor is_stray = position.lt(indptr[0]).logical_or_(position.ge(indptr[-1]));
  return {cells.row.masked_fill_(is_stray, cells.num_rows.expect_int()),
          cells.col.masked_fill(is_stray, 0), cells.num_rows + 1, num_cols};
}

Coo with_diagonal(const Coo& cells, int64_t length) {
  const Tensor diagonal = at::arange(length, cells.row.options());
  const Coo all{at::cat({cells.row, diagonal}), at::cat({cells.col, diagonal}), cells.num_rows,
                cells.num_cols};
  return all.sorted().first;
}

// How many cells are distinct is known only on the device, so `indices` has room for all.
std::tuple<Tensor, Tensor> csr_distinct(const Tensor& indptr, const Tensor& indices,
                                        c10::SymInt num_cols, bool add_diagonal) {
  constexpr OpChecks kCheck("csr_distinct");
  kCheck.pattern(indptr, indices);
  const c10::SymInt num_rows = indptr.sym_numel() - 1;
  kCheck.matrix_shape(num_rows, num_cols);
  const c10::SymInt added = add_diagonal ? num_rows.min(num_cols) : 0;
  const c10::SymInt room = indices.sym_numel() + added;
  const at::TensorOptions of_positions = indptr.options().dtype(dtype_to_count(room));
  const at::TensorOptions of_cols = indptr.options().dtype(dtype_to_count(num_cols));
  if (indptr.is_meta()) {
    return {at::empty_symint(indptr.sym_sizes(), of_positions), at::empty_symint({room}, of_cols)};
  }

  Coo cells = with_row_for_strays(indptr, indices, num_cols);
  if (add_diagonal) cells = with_diagonal(cells, added.expect_int());
  // Bad offsets have been reported, and must not trip torch's own assert too.
  const Tensor starts = add_diagonal ? cells.indptr().slice(0, 0, -1)
                                     : indptr.to(at::kLong).clamp(0, room.expect_int());
  const Tensor is_stray = cells.row.eq(num_rows.expect_int());
  const auto changes = [](const Tensor& ids) { return ids.slice(0, 1).ne(ids.slice(0, 0, -1)); };
  // before[i] is the number of distinct cells among the first i.
  Tensor before = at::ones({room.expect_int() + 1}, of_positions);
  before.slice(0, 0, 1).zero_();
  before.slice(0, 2).copy_(changes(cells.row).logical_or_(changes(cells.col)));
  before.slice(0, 1).masked_fill_(is_stray, 0);
  before.cumsum_(0, before.scalar_type());
  // If there are strays, the last slot is padding.
  const Tensor slots = before.slice(0, 1).sub(1).masked_fill_(is_stray, room.expect_int() - 1);
  const Tensor cols = cells.col.to(of_cols);
  return {before.index_select(0, starts),
          at::zeros_like(cols, at::MemoryFormat::Contiguous).index_put_({slots}, cols)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<csr_sort>(library,
                      "csr_sort(Tensor row, Tensor col, SymInt num_rows, SymInt num_cols) -> "
                      "(Tensor indptr, Tensor indices, Tensor order)");
  define_op<csr_distinct>(library,
                          "csr_distinct(Tensor indptr, Tensor indices, SymInt num_cols, "
                          "bool add_diagonal=False) -> (Tensor indptr, Tensor indices)");
}

}  // namespace torch_ext::ops
