// What lets one function compile for the host and the device. Needs no GPU toolkit.
#pragma once

#include <cstdint>

#if defined(__HIP__) || defined(__HIP_PLATFORM_AMD__)
#define TORCH_EXT_HIP 1
#endif

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#if defined(__CUDACC__) || defined(__HIP__)
#define TORCH_EXT_GPU_COMPILER 1
#define TORCH_EXT_HOST_DEVICE __host__ __device__
#else
#define TORCH_EXT_HOST_DEVICE
#endif

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define TORCH_EXT_DEVICE_PASS 1
#define TORCH_EXT_DETAIL_PRAGMA(text) _Pragma(#text)
#define TORCH_EXT_UNROLL _Pragma("unroll")
#define TORCH_EXT_UNROLL_BY(factor) TORCH_EXT_DETAIL_PRAGMA(unroll factor)
#else
#define TORCH_EXT_UNROLL
#define TORCH_EXT_UNROLL_BY(factor)
#endif

// On a const kernel parameter: it may be indexed or passed by reference without a local copy.
#ifdef __NVCC__
#define TORCH_EXT_GRID_CONSTANT __grid_constant__
#else
#define TORCH_EXT_GRID_CONSTANT
#endif

// For functions that own a cache: two libraries built on different releases must not share one.
#define TORCH_EXT_LIBRARY_LOCAL __attribute__((visibility("hidden")))

#ifdef TORCH_EXT_HIP
struct ihipStream_t;
#else
struct CUstream_st;
#endif

namespace torch_ext {

// cudaStream_t, for headers that also compile without the toolkit.
#ifdef TORCH_EXT_HIP
using StreamHandle = ihipStream_t*;
#else
using StreamHandle = CUstream_st*;
#endif

// For count >= 0 and divisor > 0. Cannot overflow, unlike (count + divisor - 1) / divisor.
TORCH_EXT_HOST_DEVICE constexpr int64_t ceil_div(int64_t count, int64_t divisor) {
  return count / divisor + (count % divisor != 0 ? 1 : 0);
}

// std::min and std::max are host functions.
template <typename T>
TORCH_EXT_HOST_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
TORCH_EXT_HOST_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <typename To, typename From>
TORCH_EXT_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  // A union, so that To needs no default constructor.
  union Result {
    TORCH_EXT_HOST_DEVICE Result() {}
    To to;
  } result;
  __builtin_memcpy(static_cast<void*>(&result.to), &from, sizeof(To));
  return result.to;
}

namespace detail {

// nvcc 12.6 has no __builtin_isnan in device code.
template <typename Float>
TORCH_EXT_HOST_DEVICE bool is_nan(Float value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// For a word that is not 0.
TORCH_EXT_HOST_DEVICE inline int trailing_zeros(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __ffs(static_cast<int>(word)) - 1;
#else
  return __builtin_ctz(word);
#endif
}

}  // namespace detail

}  // namespace torch_ext
