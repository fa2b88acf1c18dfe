// Checks on values that only the kernel sees, kept in release builds:
//
//   if (!TORCH_EXT_EXPECT(row < rows, "row %lld is out of range", row)) return;
//
// The arguments are integers, each printed with %lld. On the host a failure throws
// std::out_of_range. On the device the first thread to fail prints the message and trips a device
// assert; the others get `false`, and must step around the bad access.
#pragma once

#include <cassert>
#include <cstdio>
#include <stdexcept>

#include "torch_ext/platform.h"

#if defined(__CUDACC__) && !defined(__HIP__) && defined(NDEBUG)
// NDEBUG hides the declaration, but the device runtime still has the function.
extern "C" __host__ __device__ void __assert_fail(  // NOLINT(bugprone-reserved-identifier)
    const char* condition, const char* file, unsigned line, const char* function) noexcept;
#endif

namespace torch_ext::detail {

#ifdef TORCH_EXT_GPU_COMPILER
__device__ inline bool first_to_fail() {
  static unsigned failed = 0;
  return atomicExch(&failed, 1) == 0;
}
#endif

template <typename... Integers>
TORCH_EXT_HOST_DEVICE
    __attribute__((noinline, cold)) void report([[maybe_unused]] const char* condition,
                                                [[maybe_unused]] const char* file,
                                                [[maybe_unused]] unsigned line, const char* format,
                                                Integers... values) {
#ifdef TORCH_EXT_DEVICE_PASS
  if (!first_to_fail()) return;
  printf(format, static_cast<long long>(values)..., 0);
  printf("\n");
#if defined(TORCH_EXT_DETAIL_SURVIVE_FAILURES)
  // For a sanitizer, which checks the stepping around on many bad inputs in one process.
#elif defined(__HIP__)
  __builtin_trap();
#else
  __assert_fail(condition, file, line, "");
#endif
#else
  char message[256];
  // The spare 0 keeps compilers from warning about a format without arguments.
  std::snprintf(message, sizeof(message), format, static_cast<long long>(values)..., 0);
  throw std::out_of_range(message);
#endif
}

}  // namespace torch_ext::detail

#define TORCH_EXT_EXPECT(condition, ...) \
  ((condition) || (::torch_ext::detail::report(#condition, __FILE__, __LINE__, __VA_ARGS__), false))
