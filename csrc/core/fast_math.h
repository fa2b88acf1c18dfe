// The functions that a softmax and a normalisation spend their time in. Double takes the library's.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>

#include "core/bits.h"

namespace torch_ext::ops {

TORCH_EXT_HOST_DEVICE inline double exp_up_to_0(double x) { return std::exp(x); }
TORCH_EXT_HOST_DEVICE inline double reciprocal(double x) { return 1 / x; }
TORCH_EXT_HOST_DEVICE inline double reciprocal_root(double x) { return 1 / std::sqrt(x); }

// For x <= 0 or NaN. The error is within 2 + 1.2 |x| ulp, so it grows only as the result stops
// mattering, and a result near or below the smallest normal float is 0.
TORCH_EXT_HOST_DEVICE inline float exp_up_to_0(float x) {
  x *= 1.44269504F;  // log2(e)
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  // Without a branch or a call, so that loops vectorise. Adding kRounder leaves the nearest whole
  // number in the low bits, and a Taylor series gives 2 to the power of the rest.
  constexpr float kRounder = 0x1.8p23F;
  const float rounded = x + kRounder;
  const float rest = (x - (rounded - kRounder)) * 0.693147181F;  // ln(2)
  float series = 1.0F / 5040;
  for (const float term : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * rest + term;
  }
  const auto power = bit_cast<float>((bit_cast<uint32_t>(rounded) + 127) << 23);
  return pick(x < -126, 0.0F, series * power);
#endif
}

TORCH_EXT_HOST_DEVICE inline float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

TORCH_EXT_HOST_DEVICE inline float reciprocal_root(float x) {
#ifdef __CUDA_ARCH__
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / std::sqrt(x);
#endif
}

}  // namespace torch_ext::ops
