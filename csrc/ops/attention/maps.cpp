// Several linear maps of one matrix, as an attention layer starts with. In plain eager code they
// are one node of the backward graph, in place of four for each.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/checks.h"
#include "binding/registration.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// Up to so many elements, joining the gradients costs a GPU less than more products cost its host.
constexpr int64_t kMostToJoin = 1 << 25;

// The inputs are x, and then each map's weight and bias. What is saved is x and the weights.
constexpr size_t weight_of(size_t map) { return 1 + 2 * map; }
constexpr size_t bias_of(size_t map) { return 2 + 2 * map; }

// Not by flatten, which the vmap of torch.autograd.functional lacks.
Tensor as_matrix(const Tensor& grad) {
  if (grad.dim() == 2) return grad;
  return grad.reshape_symint({grad.sym_size(0), grad.sym_size(1) * grad.sym_size(2)});
}

Tensors gradients_joined(const Tensors& grads, const Saved& saved) {
  const Tensor grad = at::cat(grads, 1);
  const Tensor of_weights = grad.t().mm(saved.tensors[0]);
  const Tensor of_biases = sum_of_rows(grad);
  Tensors of(saved.is_wanted.size());
  if (saved.is_wanted[0]) of[0] = grad.mm(at::cat(c10::ArrayRef(saved.tensors).slice(1)));
  int64_t first = 0;
  for (size_t map = 0; map < grads.size(); first += grads[map++].size(1)) {
    of[weight_of(map)] = of_weights.narrow(0, first, grads[map].size(1));
    if (saved.is_wanted[bias_of(map)])
      of[bias_of(map)] = of_biases.narrow(0, first, grads[map].size(1));
  }
  return of;
}

Tensors gradients_one_by_one(const Tensors& grads, const Saved& saved) {
  Tensors of(saved.is_wanted.size());
  for (size_t map = 0; map < grads.size(); ++map) {
    const Tensor& grad = grads[map];
    if (!grad.defined()) continue;
    if (saved.is_wanted[0]) {
      const Tensor& weight = saved.tensors[1 + map];
      of[0] = !of[0].defined()                 ? grad.mm(weight)
              : at::isTensorSubclassLike(grad) ? of[0].addmm(grad, weight)
                                               : of[0].addmm_(grad, weight);
    }
    if (saved.is_wanted[weight_of(map)]) of[weight_of(map)] = grad.t().mm(saved.tensors[0]);
    if (saved.is_wanted[bias_of(map)]) of[bias_of(map)] = sum_of_rows(grad);
  }
  return of;
}

Tensors maps_backward(const Tensors& by_head, const Saved& saved) {
  const c10::impl::ExcludeDispatchKeyGuard as_in_forward(c10::autocast_dispatch_keyset);
  Tensors grads;
  bool joins = true;
  int64_t elements = 0;
  for (const Tensor& grad : by_head) {
    joins &= grad.defined() && !at::isTensorSubclassLike(grad) &&
             saved.is_wanted[weight_of(grads.size())];
    if (joins) elements += grad.numel();
    grads.push_back(grad.defined() ? as_matrix(grad) : grad);
  }
  return joins && elements <= kMostToJoin ? gradients_joined(grads, saved)
                                          : gradients_one_by_one(grads, saved);
}

// A result is [rows, heads, features], or a matrix where its number of heads is 0.
Tensors linear_maps(const Tensor& x, at::TensorList weights,
                    const c10::List<OptionalTensor>& biases, at::IntArrayRef heads) {
  constexpr OpChecks kCheck("_linear_maps");
  kCheck.rank("x", x, 2);
  TORCH_EXT_REQUIRE(kCheck, biases.size() == weights.size() && heads.size() == weights.size(),
                    "each weight needs a bias or None, and a number of heads");
  Tensors inputs{x};
  for (size_t map = 0; map < weights.size(); ++map) {
    inputs.insert(inputs.end(), {weights[map], tensor_of(biases[map])});
  }
  const auto apply = [&] {
    Tensors outs;
    for (size_t map = 0; map < weights.size(); ++map) {
      const Tensor out = at::linear(x, weights[map], biases[map]);
      outs.push_back(heads[map] == 0 ? out : out.unflatten(1, {heads[map], -1}));
    }
    return outs;
  };
  const std::vector<Recording::TensorRef> all(inputs.begin(), inputs.end());
  if (is_autocasting() || !are_plain(all)) return apply();

  static constexpr Backward kBackward{"LinearMapsBackward", maps_backward};
  Recording recording(kBackward, all);
  Tensors outs = recording.outputs_of(apply);
  if (recording.needs_backward()) {
    // No more than is needed, since the caller may change the rest in place.
    const Tensor none;
    const bool trains = std::ranges::any_of(weights, &Tensor::requires_grad);
    std::vector<Recording::TensorRef> kept{trains ? x : none};
    for (const Tensor& weight : weights) kept.emplace_back(x.requires_grad() ? weight : none);
    recording.save(kept);
  }
  return outs;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_composite<linear_maps>(
      library,
      "_linear_maps(Tensor x, Tensor[] weights, Tensor?[] biases, int[] heads) -> Tensor[]");
}

}  // namespace torch_ext::ops
