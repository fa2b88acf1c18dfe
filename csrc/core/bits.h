// Arithmetic on bits, and small things that steer code generation.
#pragma once

#include <cstdint>
#include <type_traits>

#include "torch_ext/platform.h"

namespace torch_ext::ops {

using detail::is_nan;
using detail::trailing_zeros;

// The upper half of the 128-bit product.
TORCH_EXT_HOST_DEVICE inline uint64_t multiply_high(uint64_t a, uint64_t b) {
#ifdef TORCH_EXT_DEVICE_PASS
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>((static_cast<__uint128_t>(a) * b) >> 64);
#endif
}

// The place of the highest bit of a word that is not 0.
template <typename Word>
TORCH_EXT_HOST_DEVICE int highest_bit(Word word) {
#ifdef TORCH_EXT_DEVICE_PASS
  return sizeof(Word) == 4 ? 31 - __clz(static_cast<int>(word)) : 63 - __clzll(word);
#else
  return 63 - __builtin_clzll(word);
#endif
}

// The number of bits that hold every index below `count`.
TORCH_EXT_HOST_DEVICE inline int index_bits(int64_t count) {
  return count <= 1 ? 0 : highest_bit(count - 1) + 1;
}

// A bijection on Bits-bit words in which every bit of the input stirs every bit of the output. The
// constants are those of SplitMix64 (Steele, Lea and Flood, 2014).
template <int Bits = 64>
TORCH_EXT_HOST_DEVICE uint64_t scramble(uint64_t word) {
  constexpr uint64_t kMask = ~uint64_t{0} >> (64 - Bits);
  word = ((word ^ (word >> 30)) * 0xBF58476D1CE4E5B9) & kMask;
  word = ((word ^ (word >> 27)) * 0x94D049BB133111EB) & kMask;
  return word ^ (word >> 31);
}

// Never a branch, which a search would mispredict every second time.
template <typename Position>
TORCH_EXT_HOST_DEVICE Position advance_if(bool condition, Position position, Position step) {
#ifdef TORCH_EXT_DEVICE_PASS
  if (condition) position += step;
  return position;
#else
  return position + (step & -static_cast<Position>(condition));
#endif
}

// `condition ? a : b` on the bits. A host compiler would branch between floats, which costs a
// misprediction and keeps the loop from vectorising.
template <typename Float>
TORCH_EXT_HOST_DEVICE Float pick(bool condition, Float a, Float b) {
#ifdef TORCH_EXT_DEVICE_PASS
  return condition ? a : b;
#else
  using Bits = std::conditional_t<sizeof(Float) == sizeof(uint32_t), uint32_t, uint64_t>;
  const Bits mask = -static_cast<Bits>(condition);
  return bit_cast<Float>((bit_cast<Bits>(a) & mask) | (bit_cast<Bits>(b) & ~mask));
#endif
}

// Keeps nvcc from folding a pointer's own arithmetic into every address that is derived from it,
// which doubles the instructions of a search step.
template <typename T>
TORCH_EXT_HOST_DEVICE T* computed_once(T* pointer) {
#ifdef TORCH_EXT_DEVICE_PASS
  asm("" : "+l"(pointer));
#endif
  return pointer;
}

TORCH_EXT_HOST_DEVICE inline uint32_t computed_once(uint32_t offset) {
#ifdef TORCH_EXT_DEVICE_PASS
  asm("" : "+r"(offset));
#endif
  return offset;
}

}  // namespace torch_ext::ops
