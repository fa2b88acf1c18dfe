// The randomness comes in as a seed tensor, which torch draws. So these ops are pure, and follow
// generators, torch.compile and graph replays without knowing of them.
#include <ATen/ops/empty.h>

#include <tuple>

#include "binding/checks.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "ops/negatives/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// The arguments that both samplers share.
struct Source {
  Tensor indptr;
  Tensor indices;
  c10::SymInt num_cols;
  Tensor seed;
  bool is_upper = false;

  void check(const OpChecks& check) const {
    check.pattern(indptr, indices);
    check.matrix_shape(indptr.sym_numel() - 1, num_cols);
    check.seed(seed, indptr);
  }

  // Adds the pattern and the seed to `draws`, and makes them.
  template <typename Draws, typename OnGpu>
  void run(Draws draws, const OnGpu& on_gpu) const {
    const Tensor dense_indptr = indptr.contiguous();
    const Tensor dense_indices = indices.contiguous();
    const Tensor dense_seed = seed.contiguous();
    draws.pattern = {offsets_of(dense_indptr, indices.numel()), index_array(dense_indices),
                     num_cols.expect_int(), is_upper};
    draws.seed = dense_seed.const_data_ptr<int64_t>();
    on_device_of(indptr, cpu::draw<Draws>, on_gpu, draws);
  }
};

std::tuple<Tensor, Tensor> cells(const OpChecks& check, const Source& source,
                                 const c10::SymInt& count, bool replace) {
  source.check(check);
  check.not_negative("count", count);
  Tensor row = at::empty_symint({count}, source.seed.options());
  Tensor col = at::empty_symint({count}, source.seed.options());
  if (row.is_meta()) return {row, col};
  source.run(CellDraws{.count = row.numel(),
                       .replace = replace,
                       .row = row.mutable_data_ptr<int64_t>(),
                       .col = col.mutable_data_ptr<int64_t>()},
             TORCH_EXT_ON_GPU(launch_cell_draws));
  return {row, col};
}

Tensor cols(const OpChecks& check, const Source& source, const Tensor& rows, const c10::SymInt& k,
            const c10::SymInt& col_begin, const c10::SymInt& col_end) {
  const c10::SymInt& num_cols = source.num_cols;
  source.check(check);
  check.dtype("rows", rows, kIndexDtypes);
  check.same_device("rows", rows, "indptr", source.indptr);
  check.not_negative("k", k);
  TORCH_EXT_REQUIRE(
      check, holds(col_begin.sym_ge(0) & col_begin.sym_le(col_end) & col_end.sym_le(num_cols)),
      "the range of columns must lie within 0 to ", num_cols, ", got ", col_begin, " to ", col_end);
  c10::SymDimVector shape(rows.sym_sizes());
  shape.push_back(k);
  Tensor col = at::empty_symint(shape, source.seed.options());
  if (col.is_meta() || col.numel() == 0) return col;
  const InOrder each_row = in_order(rows.unsqueeze(-1), col.sizes());
  source.run(ColDraws{.count = col.numel(),
                      .rows = index_array(each_row.tensor),
                      .row_layout = each_row.layout,
                      .among = {col_begin.expect_int(), col_end.expect_int()},
                      .col = col.mutable_data_ptr<int64_t>()},
             TORCH_EXT_ON_GPU(launch_col_draws));
  return col;
}

std::tuple<Tensor, Tensor> csr_sample_negatives(const Tensor& indptr, const Tensor& indices,
                                                c10::SymInt num_cols, c10::SymInt count,
                                                const Tensor& seed, bool replace) {
  return cells(OpChecks("csr_sample_negatives"), {indptr, indices, num_cols, seed}, count, replace);
}

// Of a square matrix that has nothing below its diagonal, from the cells on and above it.
std::tuple<Tensor, Tensor> upper_negatives(const Tensor& indptr, const Tensor& indices,
                                           c10::SymInt count, const Tensor& seed, bool replace) {
  return cells(OpChecks("_upper_negatives"), {indptr, indices, indptr.sym_numel() - 1, seed, true},
               count, replace);
}

Tensor csr_sample_negative_cols(const Tensor& indptr, const Tensor& indices, c10::SymInt num_cols,
                                const Tensor& rows, c10::SymInt k, const Tensor& seed) {
  return cols(OpChecks("csr_sample_negative_cols"), {indptr, indices, num_cols, seed}, rows, k, 0,
              num_cols);
}

Tensor negative_cols_within(const Tensor& indptr, const Tensor& indices, c10::SymInt num_cols,
                            const Tensor& rows, c10::SymInt k, const Tensor& seed,
                            c10::SymInt begin, c10::SymInt end) {
  return cols(OpChecks("_negative_cols_within"), {indptr, indices, num_cols, seed}, rows, k, begin,
              end);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<csr_sample_negatives>(
      library,
      "csr_sample_negatives(Tensor indptr, Tensor indices, SymInt num_cols, SymInt count, "
      "Tensor seed, *, bool replace=True) -> (Tensor row, Tensor col)")
      .no_autograd();
  define_op<csr_sample_negative_cols>(
      library,
      "csr_sample_negative_cols(Tensor indptr, Tensor indices, SymInt num_cols, Tensor rows, "
      "SymInt k, Tensor seed) -> Tensor")
      .no_autograd();
  define_op<upper_negatives>(library,
                             "_upper_negatives(Tensor indptr, Tensor indices, SymInt count, Tensor "
                             "seed, bool replace) -> (Tensor row, Tensor col)")
      .no_autograd();
  define_op<negative_cols_within>(
      library,
      "_negative_cols_within(Tensor indptr, Tensor indices, SymInt num_cols, Tensor rows, SymInt "
      "k, Tensor seed, SymInt begin, SymInt end) -> Tensor")
      .no_autograd();
}

}  // namespace torch_ext::ops
