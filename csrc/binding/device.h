// Running a kernel on the device of a tensor.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include "binding/launchers.h"
#include "core/workspace.h"

#ifdef TORCH_EXT_WITH_CUDA
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace torch_ext::ops {

#ifdef TORCH_EXT_WITH_CUDA
inline constexpr bool kBuiltWithCuda = true;
#else
inline constexpr bool kBuiltWithCuda = false;
#endif

// Runs on_cpu(arguments...), or on_gpu(arguments..., stream) with the tensor's device current.
template <typename OnCpu, typename OnGpu, typename... Arguments>
void on_device_of(const at::Tensor& tensor, const OnCpu& on_cpu,
                  [[maybe_unused]] const OnGpu& on_gpu, Arguments&&... arguments) {
  if (tensor.is_cpu()) {
    on_cpu(arguments...);
    return;
  }
#ifdef TORCH_EXT_WITH_CUDA
  const c10::cuda::CUDAGuard guard(tensor.device());
  on_gpu(arguments..., c10::cuda::getCurrentCUDAStream(tensor.device().index()).stream());
#else
  TORCH_CHECK(false, "torch_ext was built without CUDA, but got a tensor on ", tensor.device(),
              ". `python -m torch_ext` says why");
#endif
}

// Scratch from PyTorch's allocator, which reuses it only after the work that is on the stream.
class WorkspaceBeside final : public Workspace {
 public:
  explicit WorkspaceBeside(const at::Tensor& tensor) : device_(tensor.device()) {}

 private:
  void* allocate(int64_t bytes) override {
    const auto options = at::TensorOptions(device_).dtype(at::kByte);
    return taken_.emplace_back(at::empty({bytes}, options)).mutable_data_ptr();
  }

  at::Device device_;
  c10::SmallVector<at::Tensor, 2> taken_;
};

}  // namespace torch_ext::ops
