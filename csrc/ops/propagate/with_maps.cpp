// A whole SAGE layer: a linear map of the neighbours' sum, plus one of the node's own row. In plain
// eager code it is one node of the backward graph in place of six, and the second product of each
// pass adds into the first.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/linear.h>

#include "binding/registration.h"
#include "ops/propagate/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

Tensors maps_backward(const Tensors& grads, const Saved& saved) {
  const c10::impl::ExcludeDispatchKeyGuard as_in_forward(c10::autocast_dispatch_keyset);
  const Tensors& all = saved.tensors;
  const Groupings matrix{{all[0], all[1], Tensor()}, {all[2], all[3], Tensor()}};
  const Tensor& x = all[4];
  const std::string_view norm = saved.constants[0].toStringView();
  const Tensor grad = grads[0].contiguous();
  const Tensor transposed = grad.t();
  Tensors of(saved.is_wanted.size());
  if (saved.is_wanted[0]) {
    const Tensor of_x = propagate_back(matrix, grad.mm(all[5]), grad.sym_size(0), norm);
    of[0] = at::isTensorSubclassLike(grad) ? of_x.addmm(grad, all[6]) : of_x.addmm_(grad, all[6]);
  }
  if (saved.is_wanted[1]) {
    // The saved sum has no history.
    of[1] = transposed.mm(c10::GradMode::is_enabled() ? call_propagate(matrix, x, norm) : all[7]);
  }
  if (saved.is_wanted[2]) of[2] = grad.sum(0);
  if (saved.is_wanted[3]) of[3] = transposed.mm(x);
  return of;
}

Tensor propagate_with_maps(const Tensor& indptr, const Tensor& indices,
                           const OptionalTensor& t_indptr, const OptionalTensor& t_indices,
                           const Tensor& x, std::string_view norm, const Tensor& weight,
                           const OptionalTensor& any_bias, const Tensor& own_weight) {
  const Groupings matrix{{indptr, indices, Tensor()},
                         {tensor_of(t_indptr), tensor_of(t_indices), Tensor()}};
  const Tensor bias = tensor_of(any_bias);
  if (x.dim() != 2 || is_autocasting() ||
      !are_plain({indptr, indices, x, weight, bias, own_weight})) {
    return at::linear(call_propagate(matrix, x, norm), weight, any_bias)
        .add(at::linear(x, own_weight));
  }
  static constexpr Backward kBackward{"PropagateWithMapsBackward", maps_backward};
  Recording recording(kBackward, {x, weight, bias, own_weight});
  Tensor sums;
  Tensor out = recording.outputs_of([&] {
    sums = call_propagate(matrix, x, norm);
    Tensor mapped = bias.defined() ? bias.addmm(sums, weight.t()) : sums.mm(weight.t());
    return mapped.addmm_(x, own_weight.t());
  });
  if (recording.needs_backward()) {
    // No more than is needed, since the caller may change the rest in place.
    const Tensor none;
    const bool trains_a_map = weight.requires_grad() || own_weight.requires_grad();
    recording.save({indptr, indices, matrix.transpose.indptr, matrix.transpose.indices,
                    trains_a_map ? x : none, x.requires_grad() ? weight : none,
                    x.requires_grad() ? own_weight : none, weight.requires_grad() ? sums : none},
                   {norm});
  }
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_composite<propagate_with_maps>(
      library,
      "_propagate_with_maps(Tensor indptr, Tensor indices, Tensor? t_indptr, Tensor? t_indices, "
      "Tensor x, str norm, Tensor weight, Tensor? bias, Tensor own_weight) -> Tensor");
}

}  // namespace torch_ext::ops
