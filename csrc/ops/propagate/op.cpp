// All of an unweighted layer after its linear map: the sum over neighbours, its scaling by degrees,
// and the bias. Its gradient is the same op on the transpose.
#include <string>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/hand_over.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/propagate/kernel.h"
#include "ops/propagate/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using Power = DegreeScale::Power;

// `norm` divides each term by the degree of its row ("rows") or its column ("cols"), by the roots
// of "both", or by "none". Degrees are the lengths of the rows, or of the ranges of `degree_ptr`.
// With `eps`, each row also gets (1 + eps) times its own row of x.
Tensor propagate(const Tensor& indptr, const Tensor& indices, const OptionalTensor& t_indptr,
                 const OptionalTensor& t_indices, const Tensor& x, const OptionalTensor& any_bias,
                 std::string_view norm, const OptionalTensor& degree_ptr,
                 const OptionalTensor& eps) {
  constexpr OpChecks kCheck("_propagate");
  const Pattern own{indptr, indices, Tensor()};
  own.check_matrix(kCheck);
  kCheck.features("x", x, indptr);
  Pattern{tensor_of(t_indptr), tensor_of(t_indices), Tensor()}.check_transpose(kCheck, own, "x", x);
  const Tensor bias = tensor_of(any_bias);
  if (bias.defined()) kCheck.one_row("bias", bias, "x", x);
  check_eps(kCheck, tensor_of(eps), x, own);

  const bool by_row = norm == "rows" || norm == "both";
  const bool by_col = norm == "cols" || norm == "both";
  TORCH_EXT_REQUIRE(kCheck, by_row || by_col || norm == "none",
                    "norm must be 'none', 'rows', 'cols' or 'both', got '", norm, "'");
  const Tensor& any_degrees = degree_ptr ? *degree_ptr : indptr;
  kCheck.index_list("degree_ptr", any_degrees);
  kCheck.same_device("degree_ptr", any_degrees, "indptr", indptr);
  if (by_row) kCheck.row_count("degree_ptr", any_degrees, own.rows() + 1, "offsets");
  if (by_col) kCheck.row_count("x", x, any_degrees.sym_size(0) - 1, "degrees");
  Tensor out = empty_rows(own.rows(), x, x.scalar_type());
  if (out.is_meta() || out.numel() == 0) return out;

  const Tensor degrees = any_degrees.contiguous();
  const DegreeScale scale{by_row && by_col ? Power::kMinusHalf : Power::kMinusOne,
                          index_array(degrees), degrees.numel() - 1};
  TensorPass pass(kCheck, own, own.nnz(), x);
  const Propagation job{pass.dtype(),
                        pass.features(x),
                        pass.per_head(bias),
                        pass.per_head(tensor_of(eps)),
                        by_row ? scale : DegreeScale{},
                        by_col ? scale : DegreeScale{},
                        out.mutable_data_ptr()};
  pass.run(job, cpu::propagate, TORCH_EXT_ON_GPU(launch_propagate));
  return out;
}

Tensors propagate_backward(const Tensors& grads, const Saved& saved) {
  const Tensors& all = saved.tensors;
  const Tensor grad = grads[0].contiguous();
  Tensor of_x;
  if (saved.is_wanted[0]) {
    const Groupings matrix{{all[0], all[1], Tensor()}, {all[2], all[3], Tensor()}};
    of_x = propagate_back(matrix, grad, saved.constants[1].toSymInt(),
                          saved.constants[0].toStringView(), all[4], all[5]);
  }
  return {of_x, saved.is_wanted[1] ? sum_of_rows(grad) : Tensor(),
          saved.is_wanted[2] ? gradient_of_eps(grad, all[6]) : Tensor()};
}

Tensor record_propagate(const Tensor& indptr, const Tensor& indices, const OptionalTensor& t_indptr,
                        const OptionalTensor& t_indices, const Tensor& x,
                        const OptionalTensor& any_bias, std::string_view norm,
                        const OptionalTensor& degree_ptr, const OptionalTensor& any_eps) {
  static constexpr Backward kBackward{"PropagateBackward", propagate_backward};
  const Groupings matrix{{indptr, indices, Tensor()},
                         {tensor_of(t_indptr), tensor_of(t_indices), Tensor()}};
  const Tensor bias = tensor_of(any_bias);
  const Tensor degrees = tensor_of(degree_ptr);
  const Tensor eps = tensor_of(any_eps);
  Recording recording(kBackward, {x, bias, eps});
  Tensor out =
      recording.outputs_of([&] { return call_propagate(matrix, x, norm, bias, degrees, eps); });
  if (recording.has_tangent()) {
    const Tensor of_rest = call_propagate(matrix, tangent_or_zeros(x), norm, tangent_of(bias),
                                          degrees, primal_of(eps));
    set_tangent(out, sum_of_terms(of_rest, tangent_from_eps(eps, x)));
  }
  if (recording.needs_backward()) {
    const Tensor saved_eps = copy_to_save(eps);
    const Tensor for_eps = eps.defined() && eps.requires_grad() ? x : Tensor();
    recording.save({indptr, indices, matrix.transpose.indptr, matrix.transpose.indices, degrees,
                    saved_eps, for_eps},
                   {norm, x.sym_size(0)});
  }
  return out;
}

}  // namespace

Tensor call_propagate(const Groupings& matrix, const Tensor& x, std::string_view norm,
                      const Tensor& bias, const Tensor& degrees, const Tensor& eps) {
  static const auto op = find_op<decltype(propagate)>("torch_ext::_propagate");
  return op.call(matrix.own.indptr, matrix.own.indices, optional_of(matrix.transpose.indptr),
                 optional_of(matrix.transpose.indices), x, optional_of(bias), norm,
                 optional_of(degrees), optional_of(eps));
}

Tensor propagate_back(const Groupings& matrix, const Tensor& grad, const c10::SymInt& sources,
                      std::string_view norm, const Tensor& degrees, const Tensor& eps) {
  const std::string_view swapped = norm == "rows" ? "cols" : norm == "cols" ? "rows" : norm;
  return call_propagate(flipped(matrix, sources), grad, swapped, Tensor(),
                        degrees.defined() ? degrees : matrix.own.indptr, eps);
}

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<propagate>(
      library,
      "_propagate(Tensor indptr, Tensor indices, Tensor? t_indptr, Tensor? t_indices, "
      "Tensor x, Tensor? bias, str norm, Tensor? degree_ptr=None, Tensor? eps=None) -> Tensor",
      batch_with_eps)
      .autograd<record_propagate>();
}

}  // namespace torch_ext::ops
