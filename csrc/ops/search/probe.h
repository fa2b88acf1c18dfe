// One comparison for all three searches and every mix of dtypes. A value becomes a limit in the
// keys' own type, and a search counts the keys that are <= it. NaN keys never are: they sort last.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/bits.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// The register type in which keys are compared.
template <typename Key>
using Comparable = decltype(+Accumulator<Key>{});

// A double that has as many floats below it as the value, or as many up to it unless `strict`. Only
// a 64-bit integer has to be rounded for that.
template <typename Value>
TORCH_EXT_HOST_DEVICE double as_double(Value value, [[maybe_unused]] bool strict) {
  if constexpr (!std::is_integral_v<Value> || sizeof(Value) < 8) {
    return static_cast<double>(value);
  } else {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_signed_v<Value>) {
      return strict ? __ll2double_ru(value) : __ll2double_rd(value);
    } else {
      return strict ? __ull2double_ru(value) : __ull2double_rd(value);
    }
#else
    const auto nearest = static_cast<double>(value);
    if (std::abs(nearest) < 0x1p53) return nearest;
    const auto error = static_cast<__int128_t>(nearest) - value;
    if (strict ? error >= 0 : error <= 0) return nearest;
    return std::nextafter(nearest, strict ? HUGE_VAL : -HUGE_VAL);
#endif
  }
}

template <typename T>
struct Probe {
  T limit;
  // Two answers have no limit that gives them: before the lowest integer, and after the NaNs.
  bool off_scale;

  // Counts the keys below `value`, and those equal to it unless `strict`.
  TORCH_EXT_HOST_DEVICE static Probe of(T value, bool strict) {
    if constexpr (kIsFloat) {
      return {strict ? predecessor(value) : value, !strict && is_nan(value)};
    } else {
      const auto limit = static_cast<T>(static_cast<std::make_unsigned_t<T>>(value) - strict);
      return {limit, limit > value};
    }
  }

  // The same for a value that T may not hold. Converting the keys instead would read them all.
  TORCH_EXT_HOST_DEVICE static Probe of_any(double value, bool strict) {
    if constexpr (!kIsFloat) {
      constexpr double kPastHighest = 2.0 * static_cast<double>((kHighest >> 1) + 1);
      if (value < static_cast<double>(kLowest)) return {kLowest, true};
      if (!(value < kPastHighest)) return {kHighest, false};
    }
    // No T lies between the value and its conversion.
    const auto converted = static_cast<T>(value);
    const auto back = static_cast<double>(converted);
    return of(converted, back > value || (strict && !(back < value)));
  }

  // For 64-bit keys, and a 64-bit value that is signed where they are not, or the other way round.
  TORCH_EXT_HOST_DEVICE static Probe of_other_sign(T bits, bool strict) {
    if (bits >> 63 == 0) return of(bits, strict);
    return std::is_signed_v<T> ? Probe{kHighest, false} : Probe{kLowest, true};
  }

  TORCH_EXT_HOST_DEVICE static int64_t off_scale_answer(int64_t length) {
    return kIsFloat ? length : 0;
  }

 private:
  static constexpr bool kIsFloat = std::is_floating_point_v<T>;
  static constexpr T kLowest = std::numeric_limits<T>::lowest();
  static constexpr T kHighest = std::numeric_limits<T>::max();
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();
  static constexpr T kLeastNormal = std::numeric_limits<T>::min();

  // The float just before in sort order: +inf for NaN, and for -inf a NaN, which no key is <=.
  TORCH_EXT_HOST_DEVICE static T predecessor(T value) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    const auto bits = bit_cast<Bits>(value);
    const T before = bit_cast<T>(value > 0 ? bits - 1 : (bits | kSign) + 1);
#ifndef TORCH_EXT_DEVICE_PASS
    // Under torch.set_flush_denormal, the value just before 0 compares equal to it.
    if (before == value) return -kLeastNormal;
#endif
    return is_nan(value) ? kInfinity : before;
  }
};

}  // namespace torch_ext::ops
