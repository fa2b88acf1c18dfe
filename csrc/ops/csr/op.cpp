// The ops that rearrange a pattern. They never sync, so they can be traced and captured.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <tuple>

#include "binding/calls.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "binding/sorting.h"
#include "core/bits.h"
#include "ops/csr/coo.h"

namespace torch_ext::ops {

using at::Tensor;

namespace {

// What is to be sorted. Its keys may also be in one spare row after the last.
struct Sorting {
  const Tensor& beside;
  c10::SymInt count;
  c10::SymInt num_rows;
  c10::SymInt num_cols;
  bool has_spare_row = false;
  bool columns_ascend = false;

  [[nodiscard]] Tensor empty(const c10::SymInt& size, at::ScalarType dtype) const {
    return at::empty_symint({size}, beside.options().dtype(dtype));
  }

  // The cells, with the spare row among their rows, and where each was. keys_of() is not called on
  // Meta.
  template <typename KeysOf, typename OnGpu>
  [[nodiscard]] std::pair<Coo, Tensor> sort(const KeysOf& keys_of, const OnGpu& on_gpu) const {
    const c10::SymInt rows = has_spare_row ? num_rows + 1 : num_rows;
    const Coo cells{empty(count, dtype_to_count(rows)), empty(count, dtype_to_count(num_cols)),
                    rows, num_cols};
    if (beside.is_meta()) return {cells, empty(count, cells.position_dtype())};

    const Tensor keys = empty(count, at::kLong);
    const int col_bits = index_bits(num_cols.expect_int());
    KeyArray array{{col_bits}, keys.numel(), keys.mutable_data_ptr<int64_t>()};
    on_device_of(keys, cpu::make_keys<decltype(keys_of())>, on_gpu, keys_of(), array);
    const auto [sorted, order] =
        sort_keys(keys, columns_ascend ? col_bits : 0, col_bits + index_bits(rows.expect_int()),
                  cells.position_dtype());
    array.keys = static_cast<int64_t*>(sorted.mutable_data_ptr());
    on_device_of(keys, cpu::split_keys, TORCH_EXT_ON_GPU(launch_split_keys),
                 SplitArgs{array, mutable_index_array(cells.row), mutable_index_array(cells.col)});
    return {cells, order};
  }

  // What was in the spare row is then in no row.
  [[nodiscard]] Tensor indptr_of(const Coo& sorted) const {
    if (beside.is_meta()) return empty(num_rows + 1, sorted.position_dtype());
    const Tensor indptr = sorted.indptr();
    return has_spare_row ? indptr.resize_({num_rows.expect_int() + 1}) : indptr;
  }
};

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
  const Coo cells = contiguous();
  return Sorting{row, row.sym_numel(), num_rows, num_cols}.sort(
      [&] { return CellKeys{cells.list()}; }, TORCH_EXT_ON_GPU(launch_cell_keys));
}

namespace {

// indptr, indices and order.
using Arrays = std::tuple<Tensor, Tensor, Tensor>;

Arrays csr_sort(const Tensor& row, const Tensor& col, c10::SymInt num_rows, c10::SymInt num_cols) {
  const Coo cells{row, col, num_rows, num_cols};
  cells.check(OpChecks("csr_sort"));
  const KeptPastInference kept(row);
  const auto [sorted, order] = cells.sorted();
  return {Sorting{row, row.sym_numel(), num_rows, num_cols}.indptr_of(sorted), sorted.col, order};
}

// Self loops are as in core/edges.h.
Arrays csr_of_edges(const Tensor& target, const Tensor& source, c10::SymInt targets,
                    c10::SymInt sources, bool self_loops) {
  const Coo any_edges{target, source, targets, sources};
  any_edges.check(OpChecks("_csr_of_edges"));
  const KeptPastInference kept(target);
  const Coo edges = any_edges.contiguous();
  const c10::SymInt count = target.sym_numel() + (self_loops ? targets.min(sources) : 0);
  const Sorting sorting{target, count, targets, sources, /*has_spare_row=*/self_loops};
  const auto keys_of = [&] {
    return EdgeKeys{{index_array(edges.row), index_array(edges.col), target.numel(),
                     targets.expect_int(), sources.expect_int(), self_loops}};
  };
  const auto [sorted, order] = sorting.sort(keys_of, TORCH_EXT_ON_GPU(launch_edge_keys));
  return {sorting.indptr_of(sorted), sorted.col, order};
}

// The same entries with the same ids. One that was in no row is in none afterwards.
Arrays csr_transpose(const Tensor& any_indptr, const Tensor& indices,
                     const OptionalTensor& edge_ids, c10::SymInt num_cols) {
  constexpr OpChecks kCheck("_csr_transpose");
  const Pattern matrix{any_indptr, indices, tensor_of(edge_ids)};
  matrix.check_matrix(kCheck);
  kCheck.matrix_shape(matrix.rows(), num_cols);
  const KeptPastInference kept(indices);
  const Tensor indptr = any_indptr.contiguous();
  const Sorting sorting{indptr,
                        matrix.nnz(),
                        num_cols,
                        matrix.rows(),
                        /*has_spare_row=*/true,
                        /*columns_ascend=*/true};
  Coo cells;
  const auto keys_of = [&] {
    cells = Coo::from_csr(indptr, indices, num_cols).contiguous();
    return TransposedKeys{cells.list(), index_array(indptr)};
  };
  const auto [sorted, order] = sorting.sort(keys_of, TORCH_EXT_ON_GPU(launch_transposed_keys));
  return {sorting.indptr_of(sorted), sorted.col,
          matrix.ids.defined() ? matrix.ids.index_select(0, order) : order};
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
  const at::ScalarType position_dtype = dtype_to_count(room);
  const at::ScalarType col_dtype = dtype_to_count(num_cols);
  if (indptr.is_meta()) {
    return {at::empty_symint(indptr.sym_sizes(), indptr.options().dtype(position_dtype)),
            at::empty_symint({room}, indptr.options().dtype(col_dtype))};
  }

  Coo cells = with_row_for_strays(indptr, indices, num_cols);
  if (add_diagonal) cells = with_diagonal(cells, added.expect_int());
  // Bad offsets have been reported, and must not trip torch's own assert too.
  const Tensor starts = add_diagonal ? cells.indptr().slice(0, 0, -1)
                                     : indptr.to(at::kLong).clamp(0, room.expect_int());
  const auto changes = [](const Tensor& ids) { return ids.slice(0, 1).ne(ids.slice(0, 0, -1)); };
  const Tensor is_first = cells.row.ne(num_rows.expect_int());
  is_first.slice(0, 1).logical_and_(changes(cells.row).logical_or_(changes(cells.col)));
  const auto [cols, before] = compact(cells.col, is_first, col_dtype, position_dtype);
  return {before.index_select(0, starts), cols};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string arrays = ") -> (Tensor indptr, Tensor indices, Tensor order)";
  define_op<csr_sort>(library,
                      "csr_sort(Tensor row, Tensor col, SymInt num_rows, SymInt num_cols" + arrays)
      .no_autograd();
  define_op<csr_of_edges>(library,
                          "_csr_of_edges(Tensor target, Tensor source, SymInt targets, "
                          "SymInt sources, bool self_loops" +
                              arrays)
      .no_autograd();
  define_op<csr_transpose>(
      library,
      "_csr_transpose(Tensor indptr, Tensor indices, Tensor? edge_ids, SymInt num_cols" + arrays)
      .no_autograd();
  define_op<csr_distinct>(library,
                          "csr_distinct(Tensor indptr, Tensor indices, SymInt num_cols, "
                          "bool add_diagonal=False) -> (Tensor indptr, Tensor indices)")
      .no_autograd();
}

}  // namespace torch_ext::ops
