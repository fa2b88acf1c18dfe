// What all_true and all_finite ask of each element, the same on the host and the device. Private.
//
// A test's fault() takes one Element, or the Packed that a GPU loads at once. It gives 0 if all
// pass, so that many results combine with one OR each. For an element the result is no wider than
// the element, which lets a CPU's vectors hold as many of one as of the other.
#pragma once

#include <cstdint>
#include <type_traits>

#include "torch_ext/kernel/half.h"
#include "torch_ext/kernel/pack.h"

namespace torch_ext::detail {

struct NonZero {
  using Element = uint8_t;
  using Packed = Pack<uint32_t>;

  TORCH_EXT_HOST_DEVICE static uint8_t fault(uint8_t flag) { return flag == 0 ? 1 : 0; }

  // Only a zero byte borrows into a top bit that was clear.
  TORCH_EXT_HOST_DEVICE static uint32_t fault(const Packed& flags) {
    uint32_t faults = 0;
    TORCH_EXT_UNROLL
    for (const uint32_t word : flags.at) faults |= (word - 0x01010101) & ~word;
    return faults & 0x80808080;
  }
};

template <typename T>
struct Finite {
  using Element = T;
  using Packed = Pack<T>;

  // Only an exponent of all ones carries into the sign bit.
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

  TORCH_EXT_HOST_DEVICE static auto fault(const Packed& values) {
    decltype(+fault(T{})) faults = 0;
    TORCH_EXT_UNROLL
    for (const T value : values.at) faults |= fault(value);
    return faults;
  }
};

}  // namespace torch_ext::detail
