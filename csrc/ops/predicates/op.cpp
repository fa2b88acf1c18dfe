#include <ATen/ops/empty.h>

#include <string>

#include "binding/checks.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "ops/predicates/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using Regions = c10::SmallVector<Region, 1>;

void add_regions(Regions& regions, const Tensor& tensor, DType dtype) {
  for_each_region(tensor, [&](int64_t offset, const Layout& layout) {
    regions.push_back({static_cast<const char*>(tensor.const_data_ptr()) + offset, dtype, layout});
  });
}

Tensor all_true(const Tensor& flags) {
  OpChecks("all_true").dtype("flags", flags, kFlagDtypes);
  Tensor result = at::empty({}, flags.options().dtype(at::kBool));
  if (result.is_meta()) return result;

  Regions regions;
  add_regions(regions, flags, DType::kUInt8);
  on_device_of(result, cpu::all_true, TORCH_EXT_ON_GPU(launch_all_true), regions,
               result.mutable_data_ptr<bool>());
  return result;
}

void check_float_list(at::TensorList tensors) {
  constexpr OpChecks kCheck("all_finite");
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string name = "tensors[" + std::to_string(i) + "]";
    kCheck.dtype(name.c_str(), tensors[i], kFloatDtypes);
    kCheck.same_device(name.c_str(), tensors[i], "tensors[0]", tensors[0]);
    TORCH_EXT_REQUIRE(kCheck, tensors[i].layout() == at::kStrided && !tensors[i].is_nested(), name,
                      " must be a dense tensor; of a sparse or nested one, pass its values");
    TORCH_EXT_REQUIRE(kCheck, tensors[i].is_cpu() || tensors[i].is_cuda() || tensors[i].is_meta(),
                      name, " must be on the CPU or a CUDA device, got ", tensors[i].device());
  }
}

Tensor all_finite(at::TensorList tensors) {
  check_float_list(tensors);
  const at::Device device = tensors.empty() ? at::kCPU : tensors[0].device();
  Tensor result = at::empty({}, at::TensorOptions(device).dtype(at::kBool));
  if (result.is_meta()) return result;

  Regions regions;
  regions.reserve(tensors.size());
  for (const Tensor& tensor : tensors) add_regions(regions, tensor, dtype_of(tensor.scalar_type()));
  on_device_of(result, cpu::all_finite, TORCH_EXT_ON_GPU(launch_all_finite), regions,
               result.mutable_data_ptr<bool>());
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<all_true>(library, "all_true(Tensor flags) -> Tensor").no_autograd();
  define_op<all_finite>(library, "all_finite(Tensor[] tensors) -> Tensor")
      .no_autograd()
      // An empty list has no device to dispatch on.
      .kernel<all_finite>({c10::DispatchKey::CompositeExplicitAutograd});
}

}  // namespace torch_ext::ops
