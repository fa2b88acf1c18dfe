// Facts about a real GPU, asked of the runtime once.
#pragma once

#include <algorithm>
#include <cstdint>

#include "torch_ext/launch/error.h"
#include "torch_ext/launch/limits.h"
#include "torch_ext/launch/memo.h"
#include "torch_ext/platform.h"

namespace torch_ext {
namespace detail {

inline DeviceLimits query_device(int device) {
  const auto get = [device](cudaDeviceAttr attribute) {
    int value = 0;
    TORCH_EXT_CUDA_CHECK(cudaDeviceGetAttribute(&value, attribute, device));
    return value;
  };
  DeviceLimits limits;
  limits.sm_count = get(cudaDevAttrMultiProcessorCount);
  limits.compute_major = get(cudaDevAttrComputeCapabilityMajor);
  limits.compute_minor = get(cudaDevAttrComputeCapabilityMinor);
  limits.warp_size = get(cudaDevAttrWarpSize);
  limits.max_threads_per_block = get(cudaDevAttrMaxThreadsPerBlock);
  limits.max_block_z = get(cudaDevAttrMaxBlockDimZ);
  limits.max_threads_per_sm = get(cudaDevAttrMaxThreadsPerMultiProcessor);
  limits.max_grid = {get(cudaDevAttrMaxGridDimX), get(cudaDevAttrMaxGridDimY),
                     get(cudaDevAttrMaxGridDimZ)};
  limits.shared_per_block = get(cudaDevAttrMaxSharedMemoryPerBlock);
  limits.l2_bytes = get(cudaDevAttrL2CacheSize);
#ifdef TORCH_EXT_HIP
  // A block may have all of a compute unit's shared memory, with no opting in. ROCm reports no
  // limit on blocks or registers, so those stay 0. It counts a launch's threads in 32 bits.
  limits.shared_per_sm = limits.shared_per_block_opt_in = limits.shared_per_block;
  limits.max_grid[0] =
      std::min<int64_t>(limits.max_grid[0], UINT32_MAX / limits.max_threads_per_block);
#else
  limits.max_blocks_per_sm = get(cudaDevAttrMaxBlocksPerMultiprocessor);
  limits.registers_per_sm = get(cudaDevAttrMaxRegistersPerMultiprocessor);
  limits.shared_per_sm = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  limits.shared_per_block_opt_in = get(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  limits.shared_reserved_per_block = get(cudaDevAttrReservedSharedMemoryPerBlock);
  limits.shared_granule = limits.compute_major < 8 ? 256 : 128;
#endif
  return limits;
}

}  // namespace detail

#ifdef TORCH_EXT_HIP
inline constexpr const char* kBackend = "hip";
#else
inline constexpr const char* kBackend = "cuda";
#endif

// As the runtime encodes it: 13000 is CUDA 13.0.
TORCH_EXT_LIBRARY_LOCAL inline int runtime_version() {
  static const int version = [] {
    int value = 0;
    TORCH_EXT_CUDA_CHECK(cudaRuntimeGetVersion(&value));
    return value;
  }();
  return version;
}

inline int current_device() {
  int device = 0;
  TORCH_EXT_CUDA_CHECK(cudaGetDevice(&device));
  return device;
}

TORCH_EXT_LIBRARY_LOCAL inline const DeviceLimits& device_limits(int device = current_device()) {
  static detail::Memo<1, DeviceLimits> known;
  return known.get({device}, [device] { return detail::query_device(device); });
}

}  // namespace torch_ext
