// All of an unweighted layer after its linear map: the sum over neighbours, its scaling by degrees,
// and the bias. Its gradient is the same op on the transpose.
#include <string>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/hand_over.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/propagate/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using Power = DegreeScale::Power;

// `norm` divides each term by the degree of its row ("rows") or its column ("cols"), by the roots
// of "both", or by "none". Degrees are the lengths of the rows, or of the ranges of `degree_ptr`.
Tensor propagate(const Tensor& indptr, const Tensor& indices, const OptionalTensor& t_indptr,
                 const OptionalTensor& t_indices, const Tensor& x, const OptionalTensor& any_bias,
                 std::string_view norm, const OptionalTensor& degree_ptr) {
  constexpr OpChecks kCheck("_propagate");
  const Pattern own{indptr, indices, Tensor()};
  own.check_matrix(kCheck);
  kCheck.features("x", x, indptr);
  Pattern{tensor_of(t_indptr), tensor_of(t_indices), Tensor()}.check_transpose(kCheck, own, "x", x);
  const Tensor bias = tensor_of(any_bias);
  if (bias.defined()) kCheck.one_row("bias", bias, "x", x);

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
                        by_row ? scale : DegreeScale{},
                        by_col ? scale : DegreeScale{},
                        out.mutable_data_ptr()};
  pass.run(job, cpu::propagate, TORCH_EXT_ON_GPU(launch_propagate));
  return out;
}

Tensor call_propagate(const Groupings& matrix, const Tensor& x, const Tensor& bias,
                      std::string_view norm, const Tensor& degrees) {
  static const auto op = find_op<decltype(propagate)>("torch_ext::_propagate");
  return op.call(matrix.own.indptr, matrix.own.indices, optional_of(matrix.transpose.indptr),
                 optional_of(matrix.transpose.indices), x, optional_of(bias), norm,
                 optional_of(degrees));
}

Tensors propagate_backward(const Tensors& grads, const Saved& saved) {
  const Tensors& all = saved.tensors;
  const Tensor grad = grads[0].contiguous();
  Tensor of_x;
  if (saved.is_wanted[0]) {
    const std::string_view norm = saved.constants[0].toStringView();
    const Groupings matrix{{all[0], all[1], Tensor()}, {all[2], all[3], Tensor()}};
    of_x = call_propagate(flipped(matrix, saved.constants[1].toSymInt()), grad, Tensor(),
                          norm == "rows"   ? "cols"
                          : norm == "cols" ? "rows"
                                           : norm,
                          all[4].defined() ? all[4] : all[0]);
  }
  return {of_x, saved.is_wanted[1] ? grad.sum(0) : Tensor()};
}

Tensor record_propagate(const Tensor& indptr, const Tensor& indices, const OptionalTensor& t_indptr,
                        const OptionalTensor& t_indices, const Tensor& x,
                        const OptionalTensor& any_bias, std::string_view norm,
                        const OptionalTensor& degree_ptr) {
  static constexpr Backward kBackward{"PropagateBackward", propagate_backward};
  const Groupings matrix{{indptr, indices, Tensor()},
                         {tensor_of(t_indptr), tensor_of(t_indices), Tensor()}};
  const Tensor bias = tensor_of(any_bias);
  const Tensor degrees = tensor_of(degree_ptr);
  Recording recording(kBackward, {x, bias});
  Tensor out = recording.outputs_of([&] { return call_propagate(matrix, x, bias, norm, degrees); });
  if (recording.has_tangent()) {
    set_tangent(out, call_propagate(matrix, tangent_or_zeros(x), tangent_of(bias), norm, degrees));
  }
  if (recording.needs_backward()) {
    recording.save({indptr, indices, matrix.transpose.indptr, matrix.transpose.indices, degrees},
                   {norm, x.sym_size(0)});
  }
  return out;
}

bool batch_propagate(BatchedCall& call) {
  return call.varies_only_in({"x", "bias"}) && call.stack({"x", "bias"}, -1).finish(-1);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<propagate>(
      library,
      "_propagate(Tensor indptr, Tensor indices, Tensor? t_indptr, Tensor? t_indices, "
      "Tensor x, Tensor? bias, str norm, Tensor? degree_ptr=None) -> Tensor",
      batch_propagate)
      .autograd<record_propagate>();
}

}  // namespace torch_ext::ops
