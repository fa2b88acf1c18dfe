// Whether every element of some tensors passes a test.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "ops/common/layout.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// A test gives 0 for an element that passes, so that many results combine with one OR each.
struct NonZero {
  static uint8_t fault(uint8_t flag) { return flag == 0 ? 1 : 0; }
};

struct Finite {
  // Only an exponent of all ones carries into the sign bit.
  template <typename T>
  TORCH_EXT_HOST_DEVICE static auto fault(T value) {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t,
                                    std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
    constexpr int kFractionBits = std::is_same_v<T, Float16>    ? 10
                                  : std::is_same_v<T, BFloat16> ? 7
                                  : std::is_same_v<T, float>    ? 23
                                                                : 52;
    constexpr auto kSign = static_cast<Bits>(Bits{1} << (8 * sizeof(T) - 1));
    constexpr auto kUnit = static_cast<Bits>(Bits{1} << kFractionBits);
    return static_cast<Bits>(((bit_cast<Bits>(value) & (kSign - kUnit)) + kUnit) & kSign);
  }
};

struct Region {
  const void* data;
  DType dtype;
  Layout layout;
};

// Regions of bytes.
void launch_all_true(std::span<const Region> regions, bool* result, StreamHandle stream);

// Regions of any floats.
void launch_all_finite(std::span<const Region> regions, bool* result, StreamHandle stream);

}  // namespace torch_ext::ops
