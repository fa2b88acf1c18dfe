// An op with two float outputs and an integer one between them.
#include "binding/autograd.h"
#include "binding/registration.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using Outputs = std::tuple<Tensor, Tensor, Tensor>;

Outputs sin_and_cos(const Tensor& x) { return {x.sin(), x.to(at::kLong), x.cos()}; }

Outputs call_sin_and_cos(const Tensor& x) {
  static const auto op = find_op<decltype(sin_and_cos)>("torch_ext_test::sin_and_cos");
  return op.call(x);
}

Tensors backward(const Tensors& grads, const Saved& saved) {
  const Tensor& sin = saved.tensors[0];
  const Tensor& cos = saved.tensors[1];
  return {sum_of_terms(grads[0].defined() ? grads[0].mul(cos) : Tensor(),
                       grads[2].defined() ? grads[2].mul(sin).neg() : Tensor())};
}

Outputs record(const Tensor& x) {
  static constexpr Backward kBackward{"SinAndCosBackward", backward};
  Recording recording(kBackward, {x});
  Outputs outputs = recording.outputs_of([&] { return call_sin_and_cos(x); });
  const auto& [sin, whole, cos] = outputs;
  if (recording.has_tangent()) {
    const Tensor of_sin = tangent_of(x).mul(cos);
    const Tensor of_cos = tangent_of(x).mul(sin).neg();
    set_tangent(sin, of_sin);
    set_tangent(cos, of_cos);
  }
  if (recording.needs_backward()) recording.save({sin, cos});
  return outputs;
}

}  // namespace

TORCH_LIBRARY(torch_ext_test, library) {
  library.def("sin_and_cos(Tensor x) -> (Tensor, Tensor, Tensor)");
  library.impl("sin_and_cos", c10::DispatchKey::CompositeExplicitAutograd, sin_and_cos);
  library.impl("sin_and_cos", c10::DispatchKey::Autograd, record);
}

}  // namespace torch_ext::ops
