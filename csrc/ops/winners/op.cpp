// The derivative of a maximum or minimum goes through the entries that won it. They are found
// afresh when one is wanted, so that the forward pass need neither track nor keep them.
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/winners/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// With indices those of csr_spmm, and otherwise those of segment_reduce.
Tensor winners(const Tensor& indptr, const OptionalTensor& indices, const OptionalTensor& edge_ids,
               const Tensor& x, const OptionalTensor& any_values, bool of_min) {
  constexpr OpChecks kCheck("_winners");
  const Pattern pattern{indptr, tensor_of(indices), tensor_of(edge_ids)};
  const Tensor values = tensor_of(any_values);
  kCheck.features("x", x, indptr);
  if (pattern.indices.defined()) {
    pattern.check_matrix(kCheck);
  } else {
    pattern.check_segments(kCheck, x.sym_size(0));
  }
  const c10::SymInt count = pattern.indices.defined() ? pattern.nnz() : x.sym_size(0);
  pattern.check_values(kCheck, values, x, count);
  Tensor out = empty_rows(pattern.rows(), x, at::kInt);
  if (out.is_meta() || out.numel() == 0) return out;

  TensorPass pass(kCheck, pattern, count, x, TensorPass::heads_of(values));
  const WinnerSearch job{of_min, pass.dtype(), pass.features(x), pass.per_head(values),
                         static_cast<uint32_t*>(out.mutable_data_ptr())};
  pass.comparing_ids().with_distinct_ids().run(job, cpu::find_winners,
                                               TORCH_EXT_ON_GPU(launch_find_winners));
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<winners>(library,
                     "_winners(Tensor indptr, Tensor? indices, Tensor? edge_ids, Tensor x, "
                     "Tensor? values, bool of_min) -> Tensor",
                     batch_weighted_reduction)
      .no_autograd();
}

}  // namespace torch_ext::ops
