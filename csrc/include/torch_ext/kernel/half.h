// 16-bit floats that are the same types on the host and the device, with or without a toolkit.
// They convert to float for arithmetic, and round to nearest even on the way back.
#pragma once

#include <cstdint>

#include "torch_ext/platform.h"

#if defined(__HIP__)
#include <hip/hip_fp16.h>
#elif defined(__CUDACC__)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace torch_ext {

struct Float16 {
  uint16_t bits;

  Float16() = default;

  TORCH_EXT_HOST_DEVICE explicit Float16(float value) {
#ifdef TORCH_EXT_DEVICE_PASS
    bits = __half_as_ushort(__float2half_rn(value));
#else
    const auto word = bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7FFFFFFF;
    // Floats next to 0.5 are 2^-24 apart, so the addition does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5F) & 0x7FF;
    const uint32_t odd = (magnitude >> 13) & 1;
    const auto normal = lesser<uint32_t>((magnitude - kRebias + 0xFFF + odd) >> 13, 0x7C00);
    const uint32_t rounded =
        select(magnitude < 0x38800000, subnormal, select(magnitude > 0x7F800000, kNan, normal));
    bits = static_cast<uint16_t>(((word >> 16) & 0x8000) | rounded);
#endif
  }

  TORCH_EXT_HOST_DEVICE operator float() const {
#ifdef TORCH_EXT_DEVICE_PASS
    return __half2float(__ushort_as_half(bits));
#else
    const int32_t magnitude = bits & 0x7FFF;
    const auto subnormal = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    // An infinity or a NaN keeps the largest exponent.
    const uint32_t rebias = select(magnitude >= 0x7C00, 2 * kRebias, kRebias);
    const uint32_t word = select(magnitude < 0x400, subnormal, (magnitude << 13) + rebias);
    return bit_cast<float>(word | (static_cast<uint32_t>(bits & 0x8000) << 16));
#endif
  }

 private:
  static constexpr uint32_t kRebias = (127 - 15) << 23;
  static constexpr uint32_t kNan = 0x7E00;

  // With a mask, since a branch around a float operation keeps a CPU's loop from vectorising.
  static constexpr uint32_t select(bool is_first, uint32_t first, uint32_t second) {
    return second ^ ((first ^ second) & -static_cast<uint32_t>(is_first));
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  TORCH_EXT_HOST_DEVICE explicit BFloat16(float value) {
#ifdef __CUDA_ARCH__
    bits = __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
    const auto word = bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>(is_nan ? 0x7FC0 : (word + 0x7FFF + ((word >> 16) & 1)) >> 16);
#endif
  }

  TORCH_EXT_HOST_DEVICE operator float() const {
#ifdef __CUDA_ARCH__
    // One instruction for either half of a word. As a shift, the upper half takes two.
    float value = 0;
    asm("mov.b32 %0, {0, %1};" : "=f"(value) : "h"(bits));
    return value;
#else
    return bit_cast<float>(static_cast<uint32_t>(bits) << 16);
#endif
  }
};

}  // namespace torch_ext
