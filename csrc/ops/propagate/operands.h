// What the glue of this family shares.
#pragma once

#include <string_view>

#include "binding/autograd.h"
#include "binding/batching.h"
#include "binding/pattern.h"

namespace torch_ext::ops {

at::Tensor call_propagate(const Groupings& matrix, const at::Tensor& x, std::string_view norm,
                          const at::Tensor& bias = {}, const at::Tensor& degrees = {},
                          const at::Tensor& eps = {});

// The gradient of its x, which has this many rows.
at::Tensor propagate_back(const Groupings& matrix, const at::Tensor& grad,
                          const c10::SymInt& sources, std::string_view norm,
                          const at::Tensor& degrees = {}, const at::Tensor& eps = {});

// The rest are for the term (1 + eps) * x. Without it, `eps` is undefined.

inline void check_eps(const OpChecks& check, const at::Tensor& eps, const at::Tensor& x,
                      const Pattern& matrix) {
  if (!eps.defined()) return;
  TORCH_EXT_REQUIRE(check, eps.dim() == 1 && holds(eps.sym_size(0).sym_eq(1)),
                    "eps must have shape [1], got ", eps.sym_sizes());
  check.same_dtype("eps", eps, "x", x);
  check.same_device("eps", eps, "x", x);
  check.row_count("x", x, matrix.rows(), "rows");
}

// PyG saves 1 + eps, so an optimizer may change eps before the backward pass.
inline at::Tensor copy_to_save(const at::Tensor& eps) { return eps.defined() ? eps.clone() : eps; }

inline at::Tensor gradient_of_eps(const at::Tensor& grad, const at::Tensor& x) {
  return grad.mul(x).sum().unsqueeze(0);
}

inline at::Tensor tangent_from_eps(const at::Tensor& eps, const at::Tensor& x) {
  const at::Tensor tangent = tangent_of(eps);
  return tangent.defined() ? primal_of(x).mul(tangent) : tangent;
}

// The batch becomes the last dimension. A kernel takes one eps, so a batch of them is added after.
inline bool batch_with_eps(BatchedCall& call) {
  if (!call.varies_only_in({"x", "bias", "values", "eps"})) return false;
  call.stack({"x", "bias", "values"}, -1);
  if (call.varies_only_in({"x", "bias", "values"})) return call.finish(-1);
  call.pass_none("eps");
  const at::Tensor own = call.stacked("x", -1).mul(call.stacked("eps", -1).add(1));
  return call.finish_with(call.result().add(own), own.dim() - 1);
}

}  // namespace torch_ext::ops
