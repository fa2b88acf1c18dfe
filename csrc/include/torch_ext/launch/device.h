// Facts about a real GPU, asked of the runtime once.
#pragma once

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
  limits.max_threads_per_sm = get(cudaDevAttrMaxThreadsPerMultiProcessor);
  limits.max_blocks_per_sm = get(cudaDevAttrMaxBlocksPerMultiprocessor);
  limits.registers_per_sm = get(cudaDevAttrMaxRegistersPerMultiprocessor);
  limits.max_grid = {get(cudaDevAttrMaxGridDimX), get(cudaDevAttrMaxGridDimY),
                     get(cudaDevAttrMaxGridDimZ)};
  limits.shared_per_sm = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  limits.shared_per_block = get(cudaDevAttrMaxSharedMemoryPerBlock);
  limits.shared_per_block_opt_in = get(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  limits.shared_reserved_per_block = get(cudaDevAttrReservedSharedMemoryPerBlock);
  limits.l2_bytes = get(cudaDevAttrL2CacheSize);
  return limits;
}

}  // namespace detail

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
