// A whole SAGE layer: a linear map of the neighbours' sum, plus one of the node's own row. In plain
// eager code it is one node of the backward graph in place of six, and the second product of each
// pass adds into the first. The own rows are the first of x, unless they are given apart.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/linear.h>

#include "binding/calls.h"
#include "binding/registration.h"
#include "ops/propagate/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

Tensor own_rows(const Tensor& x, const Groupings& matrix) {
  const c10::SymInt rows = matrix.own.rows();
  return TORCH_GUARD_OR_FALSE(x.sym_size(0).sym_eq(rows)) ? x : x.narrow_symint(0, 0, rows);
}

Tensor plus_product_in_first_rows(const Tensor& sums, const Tensor& a, const Tensor& b) {
  const Tensor first = sums.narrow_symint(0, 0, a.sym_size(0));
  if (at::isTensorSubclassLike(a)) {
    return sums.slice_scatter_symint(first.addmm(a, b), 0, 0, a.sym_size(0));
  }
  first.addmm_(a, b);
  return sums;
}

Tensors maps_backward(const Tensors& grads, const Saved& saved) {
  const c10::impl::ExcludeDispatchKeyGuard as_in_forward(c10::autocast_dispatch_keyset);
  const Tensors& all = saved.tensors;
  const Groupings matrix{{all[0], all[1], Tensor()}, {all[2], all[3], Tensor()}};
  const Tensor& x = all[4];
  const std::string_view norm = saved.constants[0].toStringView();
  const bool is_own_apart = saved.constants[2].toBool();
  const Tensor grad = grads[0].contiguous();
  const Tensor transposed = grad.t();
  Tensors of(saved.is_wanted.size());
  if (saved.is_wanted[0]) {
    of[0] = propagate_back(matrix, grad.mm(all[5]), saved.constants[1].toSymInt(), norm);
    if (!is_own_apart) of[0] = plus_product_in_first_rows(of[0], grad, all[6]);
  }
  if (saved.is_wanted[1]) {
    // The saved sum has no history.
    of[1] = transposed.mm(c10::GradMode::is_enabled() ? call_propagate(matrix, x, norm) : all[7]);
  }
  if (saved.is_wanted[2]) of[2] = sum_of_rows(grad);
  if (saved.is_wanted[3]) of[3] = transposed.mm(is_own_apart ? all[8] : own_rows(x, matrix));
  if (saved.is_wanted[4]) of[4] = grad.mm(all[6]);
  return of;
}

Tensor propagate_with_maps(const Tensor& indptr, const Tensor& indices,
                           const OptionalTensor& t_indptr, const OptionalTensor& t_indices,
                           const Tensor& x, std::string_view norm, const Tensor& weight,
                           const OptionalTensor& any_bias, const Tensor& own_weight,
                           const OptionalTensor& any_own) {
  const Groupings matrix{{indptr, indices, Tensor()},
                         {tensor_of(t_indptr), tensor_of(t_indices), Tensor()}};
  const Tensor bias = tensor_of(any_bias);
  const Tensor own = tensor_of(any_own);
  const auto rows_to_map = [&] { return own.defined() ? own : own_rows(x, matrix); };
  if (x.dim() != 2 || (own.defined() && own.dim() != 2) || is_autocasting() ||
      !are_plain({indptr, indices, x, weight, bias, own_weight, own})) {
    return at::linear(call_propagate(matrix, x, norm), weight, any_bias)
        .add(at::linear(rows_to_map(), own_weight));
  }
  static constexpr Backward kBackward{"PropagateWithMapsBackward", maps_backward};
  Recording recording(kBackward, {x, weight, bias, own_weight, own});
  Tensor sums;
  Tensor out = recording.outputs_of([&] {
    sums = call_propagate(matrix, x, norm);
    Tensor mapped = bias.defined() ? bias.addmm(sums, weight.t()) : sums.mm(weight.t());
    return mapped.addmm_(rows_to_map(), own_weight.t());
  });
  if (recording.needs_backward()) {
    // No more than is needed, since the caller may change the rest in place.
    const Tensor none;
    const bool needs_x = weight.requires_grad() || (own_weight.requires_grad() && !own.defined());
    const bool trains_own_rows = (own.defined() ? own : x).requires_grad();
    recording.save(
        {indptr, indices, matrix.transpose.indptr, matrix.transpose.indices, needs_x ? x : none,
         x.requires_grad() ? weight : none, trains_own_rows ? own_weight : none,
         weight.requires_grad() ? sums : none, own_weight.requires_grad() ? own : none},
        {norm, x.sym_size(0), own.defined()});
  }
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_composite<propagate_with_maps>(
      library,
      "_propagate_with_maps(Tensor indptr, Tensor indices, Tensor? t_indptr, Tensor? t_indices, "
      "Tensor x, str norm, Tensor weight, Tensor? bias, Tensor own_weight, Tensor? own=None) -> "
      "Tensor");
}

}  // namespace torch_ext::ops
