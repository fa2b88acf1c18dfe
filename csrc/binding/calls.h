// The segment ops through the dispatcher, for backward passes here and in other families.
#pragma once

#include <ATen/OpMathType.h>

#include <optional>
#include <string_view>

#include "binding/checks.h"
#include "binding/registration.h"

namespace torch_ext::ops {

// `ids` may be undefined.
inline at::Tensor call_segment_reduce(const at::Tensor& src, const at::Tensor& indptr,
                                      std::string_view reduce, const at::Tensor& ids) {
  static const auto op = find_op<at::Tensor(const at::Tensor&, const at::Tensor&, std::string_view,
                                            const OptionalTensor&)>("torch_ext::segment_reduce");
  return op.call(src, indptr, reduce, optional_of(ids));
}

// The id of the entry behind each element of a "max" or "min". Only `indptr` and `x` are required.
inline at::Tensor call_winners(const at::Tensor& indptr, const at::Tensor& indices,
                               const at::Tensor& ids, const at::Tensor& x, const at::Tensor& values,
                               std::string_view reduce) {
  static const auto op =
      find_op<at::Tensor(const at::Tensor&, const OptionalTensor&, const OptionalTensor&,
                         const at::Tensor&, const OptionalTensor&, bool)>("torch_ext::_winners");
  return op.call(indptr, optional_of(indices), optional_of(ids), x, optional_of(values),
                 reduce == "min");
}

// The gradient of a sum, from that of a mean. Not in half precision, which cannot hold a length.
inline at::Tensor divided_by_length(const at::Tensor& grad, const at::Tensor& indptr) {
  at::Tensor length = indptr.slice(0, 1).sub(indptr.slice(0, 0, -1)).clamp_min(1);
  while (length.dim() < grad.dim()) length = length.unsqueeze(-1);
  return grad.div(length.to(at::toOpMathType(grad.scalar_type()))).to(grad.scalar_type());
}

}  // namespace torch_ext::ops
