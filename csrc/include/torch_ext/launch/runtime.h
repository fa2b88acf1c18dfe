// The GPU runtime under CUDA's names. With hipcc, or with __HIP_PLATFORM_AMD__ defined, those names
// stand for HIP's inside namespace torch_ext.
#pragma once

#include "torch_ext/platform.h"

#ifndef TORCH_EXT_HIP

#include <cuda_runtime_api.h>

#else

#include <hip/hip_runtime_api.h>

#define TORCH_EXT_DETAIL_FROM_HIP(name)     \
  template <typename... Arguments>          \
  auto cuda##name(Arguments... arguments) { \
    return hip##name(arguments...);         \
  }

// NOLINTBEGIN(readability-identifier-naming)
namespace torch_ext {

using cudaDeviceAttr = hipDeviceAttribute_t;
using cudaError_t = hipError_t;
using cudaFuncAttributes = hipFuncAttributes;

inline constexpr auto cudaSuccess = hipSuccess;
inline constexpr auto cudaMemcpyDeviceToHost = hipMemcpyDeviceToHost;
inline constexpr unsigned cudaStreamNonBlocking = hipStreamNonBlocking;
inline constexpr auto cudaFuncAttributeMaxDynamicSharedMemorySize =
    hipFuncAttributeMaxDynamicSharedMemorySize;

inline constexpr auto cudaDevAttrComputeCapabilityMajor = hipDeviceAttributeComputeCapabilityMajor;
inline constexpr auto cudaDevAttrComputeCapabilityMinor = hipDeviceAttributeComputeCapabilityMinor;
inline constexpr auto cudaDevAttrL2CacheSize = hipDeviceAttributeL2CacheSize;
inline constexpr auto cudaDevAttrMaxBlockDimZ = hipDeviceAttributeMaxBlockDimZ;
inline constexpr auto cudaDevAttrMaxGridDimX = hipDeviceAttributeMaxGridDimX;
inline constexpr auto cudaDevAttrMaxGridDimY = hipDeviceAttributeMaxGridDimY;
inline constexpr auto cudaDevAttrMaxGridDimZ = hipDeviceAttributeMaxGridDimZ;
inline constexpr auto cudaDevAttrMaxSharedMemoryPerBlock =
    hipDeviceAttributeMaxSharedMemoryPerBlock;
inline constexpr auto cudaDevAttrMaxThreadsPerBlock = hipDeviceAttributeMaxThreadsPerBlock;
inline constexpr auto cudaDevAttrMaxThreadsPerMultiProcessor =
    hipDeviceAttributeMaxThreadsPerMultiProcessor;
inline constexpr auto cudaDevAttrMultiProcessorCount = hipDeviceAttributeMultiprocessorCount;
inline constexpr auto cudaDevAttrWarpSize = hipDeviceAttributeWarpSize;

TORCH_EXT_DETAIL_FROM_HIP(DeviceGetAttribute)
TORCH_EXT_DETAIL_FROM_HIP(FuncGetAttributes)
TORCH_EXT_DETAIL_FROM_HIP(FuncSetAttribute)
TORCH_EXT_DETAIL_FROM_HIP(GetDevice)
TORCH_EXT_DETAIL_FROM_HIP(GetErrorName)
TORCH_EXT_DETAIL_FROM_HIP(GetErrorString)
TORCH_EXT_DETAIL_FROM_HIP(GetLastError)
TORCH_EXT_DETAIL_FROM_HIP(LaunchKernel)
TORCH_EXT_DETAIL_FROM_HIP(MemcpyAsync)
TORCH_EXT_DETAIL_FROM_HIP(MemsetAsync)
TORCH_EXT_DETAIL_FROM_HIP(OccupancyMaxActiveBlocksPerMultiprocessor)
TORCH_EXT_DETAIL_FROM_HIP(RuntimeGetVersion)
TORCH_EXT_DETAIL_FROM_HIP(StreamCreateWithFlags)
TORCH_EXT_DETAIL_FROM_HIP(StreamDestroy)
TORCH_EXT_DETAIL_FROM_HIP(StreamSynchronize)

}  // namespace torch_ext
// NOLINTEND(readability-identifier-naming)

#undef TORCH_EXT_DETAIL_FROM_HIP

#endif
