// Facts about a real kernel on the current device, asked of the runtime once.
#pragma once

#include <cstdint>

#include "torch_ext/launch/config.h"
#include "torch_ext/launch/device.h"

namespace torch_ext {

// The address of a __global__ function of any signature.
class Kernel {
 public:
  template <typename... Params>
  Kernel(void (*function)(Params...)) : address_(reinterpret_cast<const void*>(function)) {}

  [[nodiscard]] const void* address() const { return address_; }
  [[nodiscard]] int64_t id() const { return reinterpret_cast<intptr_t>(address_); }

 private:
  const void* address_;
};

TORCH_EXT_LIBRARY_LOCAL inline const KernelLimits& kernel_limits(Kernel kernel) {
  static detail::Memo<2, KernelLimits> known;
  return known.get({kernel.id(), current_device()}, [kernel] {
    cudaFuncAttributes attributes{};
    TORCH_EXT_CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel.address()));
    return KernelLimits{attributes.maxThreadsPerBlock, attributes.numRegs,
                        static_cast<int64_t>(attributes.sharedSizeBytes)};
  });
}

namespace detail {

// Lets the kernel use `bytes` of dynamic shared memory, opting in if that is past the default.
TORCH_EXT_LIBRARY_LOCAL inline void allow_shared(Kernel kernel, int64_t bytes) {
  if (bytes == 0) return;
  const int device = current_device();
  const DeviceLimits& limits = device_limits(device);
  const int64_t static_shared = kernel_limits(kernel).static_shared;
  const int64_t most = limits.shared_per_block_opt_in - static_shared;
  require_range("dynamic shared memory", bytes, 0, most);
  if (static_shared + bytes <= limits.shared_per_block) return;

  // Always the most, so that threads which ask for different sizes cannot undo each other.
  static Memo<2, bool> opted_in;
  opted_in.get({kernel.id(), device}, [&] {
    TORCH_EXT_CUDA_CHECK(cudaFuncSetAttribute(
        kernel.address(), cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(most)));
    return true;
  });
}

}  // namespace detail

// How many such blocks one SM runs at a time; 0 if none fits.
TORCH_EXT_LIBRARY_LOCAL inline int resident_blocks(Kernel kernel, int block,
                                                   int64_t shared_bytes = 0) {
  static detail::Memo<4, int> known;
  return known.get({kernel.id(), current_device(), block, shared_bytes}, [&] {
    detail::allow_shared(kernel, shared_bytes);
    int blocks = 0;
    TORCH_EXT_CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel.address(),
                                                                       block, shared_bytes));
    return blocks;
  });
}

}  // namespace torch_ext
