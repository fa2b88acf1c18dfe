// From a dtype known at run time to a C++ type:
//
//   TORCH_EXT_DISPATCH_FLOAT(dtype, T, launch(kernel<T>, Vectorized(n), stream, ...));
//
// The macros are plain switches, not generic lambdas, inside which nvcc allows no device lambda.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "torch_ext/kernel/half.h"

namespace torch_ext {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

constexpr const char* dtype_name(DType dtype) {
  constexpr const char* kNames[] = {"bool",     "uint8",   "uint16", "uint32", "uint64",
                                    "int8",     "int16",   "int32",  "int64",  "float16",
                                    "bfloat16", "float32", "float64"};
  return kNames[static_cast<int>(dtype)];
}

// The inverse of dtype_name(). The names are those of NumPy and PyTorch.
inline DType parse_dtype(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(DType::kFloat64); ++i) {
    if (name == dtype_name(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  throw std::invalid_argument("unsupported dtype " + std::string(name));
}

constexpr int dtype_size(DType dtype) {
  constexpr int kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// The type to compute in: float for the 16-bit floats, otherwise T.
template <typename T>
using Accumulator = std::conditional_t<kIsHalf<T>, float, T>;

namespace detail {

[[noreturn]] inline void throw_unsupported(DType dtype, const char* expected) {
  throw std::invalid_argument(std::string("expected ") + expected + ", got " + dtype_name(dtype));
}

}  // namespace detail
}  // namespace torch_ext

#define TORCH_EXT_DETAIL_CASE(name, type, T, ...) \
  case ::torch_ext::DType::name: {                \
    using T = type;                               \
    __VA_ARGS__;                                  \
  } break;

#define TORCH_EXT_DETAIL_FLOAT_CASES(...)                              \
  TORCH_EXT_DETAIL_CASE(kFloat16, ::torch_ext::Float16, __VA_ARGS__)   \
  TORCH_EXT_DETAIL_CASE(kBFloat16, ::torch_ext::BFloat16, __VA_ARGS__) \
  TORCH_EXT_DETAIL_CASE(kFloat32, float, __VA_ARGS__)                  \
  TORCH_EXT_DETAIL_CASE(kFloat64, double, __VA_ARGS__)

#define TORCH_EXT_DETAIL_INDEX_CASES(...)             \
  TORCH_EXT_DETAIL_CASE(kInt32, int32_t, __VA_ARGS__) \
  TORCH_EXT_DETAIL_CASE(kInt64, int64_t, __VA_ARGS__)

#define TORCH_EXT_DETAIL_KEY_CASES(...)                 \
  TORCH_EXT_DETAIL_FLOAT_CASES(__VA_ARGS__)             \
  TORCH_EXT_DETAIL_INDEX_CASES(__VA_ARGS__)             \
  TORCH_EXT_DETAIL_CASE(kInt8, int8_t, __VA_ARGS__)     \
  TORCH_EXT_DETAIL_CASE(kInt16, int16_t, __VA_ARGS__)   \
  TORCH_EXT_DETAIL_CASE(kUInt8, uint8_t, __VA_ARGS__)   \
  TORCH_EXT_DETAIL_CASE(kUInt16, uint16_t, __VA_ARGS__) \
  TORCH_EXT_DETAIL_CASE(kUInt32, uint32_t, __VA_ARGS__) \
  TORCH_EXT_DETAIL_CASE(kUInt64, uint64_t, __VA_ARGS__)

#define TORCH_EXT_DETAIL_ANY_CASES(...)   \
  TORCH_EXT_DETAIL_KEY_CASES(__VA_ARGS__) \
  TORCH_EXT_DETAIL_CASE(kBool, bool, __VA_ARGS__)

#define TORCH_EXT_DETAIL_DISPATCH(CASES, expected, dtype, ...)                  \
  do {                                                                          \
    switch (const ::torch_ext::DType torch_ext_dispatched = (dtype)) {          \
      CASES(__VA_ARGS__)                                                        \
      default:                                                                  \
        ::torch_ext::detail::throw_unsupported(torch_ext_dispatched, expected); \
    }                                                                           \
  } while (false)

// Each takes (dtype, T, statements), and throws std::invalid_argument for a dtype outside its set.
#define TORCH_EXT_DISPATCH_FLOAT(...) \
  TORCH_EXT_DETAIL_DISPATCH(TORCH_EXT_DETAIL_FLOAT_CASES, "a float dtype", __VA_ARGS__)
#define TORCH_EXT_DISPATCH_INDEX(...) \
  TORCH_EXT_DETAIL_DISPATCH(TORCH_EXT_DETAIL_INDEX_CASES, "int32 or int64", __VA_ARGS__)
#define TORCH_EXT_DISPATCH_KEY(...) \
  TORCH_EXT_DETAIL_DISPATCH(TORCH_EXT_DETAIL_KEY_CASES, "an integer or float dtype", __VA_ARGS__)
#define TORCH_EXT_DISPATCH_ANY(...) \
  TORCH_EXT_DETAIL_DISPATCH(TORCH_EXT_DETAIL_ANY_CASES, "a known dtype", __VA_ARGS__)
