// One element of a dtype that is known only at run time.
#pragma once

#include <cstdint>
#include <cstring>

#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

class ElementBits {
 public:
  ElementBits() = default;

  template <typename T>
  explicit ElementBits(T element) {
    static_assert(sizeof(T) <= sizeof(bits_));
    std::memcpy(&bits_, &element, sizeof(T));
  }

  template <typename T>
  [[nodiscard]] T as() const {
    T element;
    std::memcpy(static_cast<void*>(&element), &bits_, sizeof(T));
    return element;
  }

 private:
  uint64_t bits_ = 0;
};

// The unsigned integer of the same size.
constexpr DType word_of(DType dtype) {
  const int size = dtype_size(dtype);
  if (size <= 2) return size == 1 ? DType::kUInt8 : DType::kUInt16;
  return size == 4 ? DType::kUInt32 : DType::kUInt64;
}

}  // namespace torch_ext::ops

#define TORCH_EXT_DETAIL_WORD_CASES(...)                \
  TORCH_EXT_DETAIL_CASE(kUInt8, uint8_t, __VA_ARGS__)   \
  TORCH_EXT_DETAIL_CASE(kUInt16, uint16_t, __VA_ARGS__) \
  TORCH_EXT_DETAIL_CASE(kUInt32, uint32_t, __VA_ARGS__) \
  TORCH_EXT_DETAIL_CASE(kUInt64, uint64_t, __VA_ARGS__)

// For kernels that only move elements: one for each size serves every dtype.
#define TORCH_EXT_DISPATCH_WORD(dtype, ...)                               \
  TORCH_EXT_DETAIL_DISPATCH(TORCH_EXT_DETAIL_WORD_CASES, "a known dtype", \
                            ::torch_ext::ops::word_of(dtype), __VA_ARGS__)
