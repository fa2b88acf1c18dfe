// Half precision to floats and back, a vector at a time. A compiler does not find the instructions
// for that, and takes several times as long.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "core/simd.h"
#include "torch_ext/kernel/half.h"

namespace torch_ext::ops::cpu {

// A lone bfloat16 is converted faster without vectors.
template <typename T, int N>
concept GainsByVectors = std::same_as<T, Float16> || (std::same_as<T, BFloat16> && N > 1);

// Something to index for x[0] to x[N - 1]. This one leaves any conversion to its user.
template <int N, typename T>
const T* widen(AnyVectors /*copy*/, const T* x) {
  return x;
}

template <int N, typename Float, typename T>
void narrow(AnyVectors /*copy*/, const Float (&values)[N], T* out) {
  for (int f = 0; f < N; ++f) out[f] = static_cast<T>(values[f]);
}

#ifdef __x86_64__
template <int N, GainsByVectors<N> T>
TORCH_EXT_AVX2 std::array<float, N> widen(Avx2 /*copy*/, const T* x) {
  static_assert(N <= kVector);
  __m128i halves{};
  std::memcpy(&halves, x, N * sizeof(T));
  const __m256 floats =
      std::same_as<T, Float16>
          ? _mm256_cvtph_ps(halves)
          : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  std::array<float, N> features;
  std::memcpy(features.data(), &floats, sizeof(features));
  return features;
}

// As BFloat16's constructor rounds.
TORCH_EXT_AVX2 inline __m128i to_bfloat16(__m256 floats) {
  using Words [[gnu::vector_size(sizeof(floats))]] = uint32_t;
  const auto words = reinterpret_cast<Words>(floats);
  const Words rounded = (words + 0x7FFF + ((words >> 16) & 1)) >> 16;
  const auto is_nan = reinterpret_cast<Words>(_mm256_cmp_ps(floats, floats, _CMP_UNORD_Q));
  const auto bits = reinterpret_cast<__m256i>(is_nan ? 0x7FC0 : rounded);
  return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

template <int N, GainsByVectors<N> T>
TORCH_EXT_AVX2 void narrow(Avx2 /*copy*/, const float (&values)[N], T* out) {
  static_assert(N <= kVector);
  __m256 floats{};
  std::memcpy(&floats, values, sizeof(values));
  const __m128i halves = std::same_as<T, Float16>
                             ? _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT)
                             : to_bfloat16(floats);
  std::memcpy(static_cast<void*>(out), &halves, N * sizeof(T));
}
#endif

}  // namespace torch_ext::ops::cpu
