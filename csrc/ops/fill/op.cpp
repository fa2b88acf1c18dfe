#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "binding/autograd.h"
#include "binding/checks.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "ops/fill/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

constexpr OpChecks kCheck("fill_");

// What to store under a negated view, such as z.conj().imag.
at::Scalar negated(const at::Scalar& value, const Tensor& tensor) {
  if (value.isSymbolic()) return value;
  return tensor.is_floating_point() ? at::Scalar(-value.toDouble()) : -value;
}

void fill(Tensor& tensor, const at::Scalar& value) {
  kCheck.dtype("tensor", tensor, kRealDtypes);
  const ElementBits element =
      kCheck.element("value", tensor.is_neg() ? negated(value, tensor) : value, tensor);
  if (tensor.is_meta()) return;
  for_each_region(tensor, [&](int64_t offset, const Layout& layout) {
    const FillArgs args{.data = static_cast<char*>(tensor.mutable_data_ptr()) + offset,
                        .dtype = dtype_of(tensor.scalar_type()),
                        .layout = layout,
                        .value = element};
    on_device_of(tensor, cpu::fill, TORCH_EXT_ON_GPU(launch_fill), args);
  });
}

void redispatch(c10::DispatchKeySet keys, Tensor& tensor, const at::Scalar& value) {
  static const auto op = find_op<decltype(fill)>("torch_ext::fill_");
  op.redispatch(keys, tensor, value);
}

void fill_autograd(c10::DispatchKeySet keys, Tensor& tensor, const at::Scalar& value) {
  TORCH_EXT_REQUIRE(kCheck, !(c10::GradMode::is_enabled() && tensor.requires_grad()),
                    "tensor requires grad, and fill_ has none; call it under torch.no_grad()");
  TORCH_CHECK_NOT_IMPLEMENTED(!tangent_of(tensor).defined(),
                              "torch_ext.fill_: tensor has a tangent, and fill_ has no "
                              "forward-mode derivative");
  redispatch(keys & c10::after_autograd_keyset, tensor, value);
}

// The schema's (a!) does not bump the version, and autograd would use a saved tensor's new values.
void fill_and_bump_version(c10::DispatchKeySet keys, Tensor& tensor, const at::Scalar& value) {
  TORCH_EXT_REQUIRE(kCheck, !tensor.is_inference() || c10::InferenceMode::is_enabled(),
                    "tensor was made in inference mode, and cannot be changed outside it");
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    redispatch(keys & c10::after_ADInplaceOrView_keyset, tensor, value);
  }
  tensor.unsafeGetTensorImpl()->bump_version();
}

bool batch_fill(BatchedCall& call) { return call.stack({"tensor"}, 0).finish(0); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<fill>(library, "fill_(Tensor(a!) tensor, Scalar value) -> ()", batch_fill)
      .autograd<fill_autograd>()
      .kernel<fill_and_bump_version>({c10::DispatchKey::ADInplaceOrView})
      // PyTorch's fallback for negated views reads a result from an in-place op, and this has none.
      .fall_through(c10::DispatchKey::Negative);
}

}  // namespace torch_ext::ops
