// For .cu files.
#pragma once

#include "core/offsets.h"
#include "torch_ext/kernel/pack.h"
#include "torch_ext/kernel/tiles.h"

namespace torch_ext::ops {

using detail::kLanes;
using detail::lane_id;
using detail::Tiles;

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

// How many warps the current device holds at once.
inline int64_t resident_warps() {
  const DeviceLimits& device = device_limits();
  return int64_t{device.sm_count} * device.max_threads_per_sm / kLanes;
}

template <typename T>
__device__ T* dynamic_shared() {
  extern __shared__ Pack<char> shared[];
  return reinterpret_cast<T*>(shared);
}

template <typename T>
struct WordsOf {
  uint32_t at[sizeof(T) / 4];
};

// The value of another lane, counted modulo kLanes, for a type made of 4-byte words.
// A `?:` between an array's elements, as the value, would put the array in local memory.
template <typename T>
__device__ T shuffle(const T& value, int lane) {
  auto words = bit_cast<WordsOf<T>>(value);
  TORCH_EXT_UNROLL
  for (uint32_t& word : words.at) word = __shfl_sync(kAllLanes, word, lane & (kLanes - 1));
  return bit_cast<T>(words);
}

// The same for the lane whose number differs in these bits.
template <typename T>
__device__ T shuffle_xor(const T& value, int bits) {
  auto words = bit_cast<WordsOf<T>>(value);
  TORCH_EXT_UNROLL
  for (uint32_t& word : words.at) word = __shfl_xor_sync(kAllLanes, word, bits);
  return bit_cast<T>(words);
}

// A bit for each lane before this one.
__device__ inline unsigned lanes_before() { return (1U << lane_id()) - 1; }

// Over the lanes up to and including this one.
template <typename Integer>
__device__ Integer sum_up_to_lane(Integer value) {
  TORCH_EXT_UNROLL
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const Integer earlier = shuffle(value, lane_id() - distance);
    if (lane_id() >= distance) value += earlier;
  }
  return value;
}

__device__ inline uint32_t least_in_warp(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kAllLanes, value);
#else
  for (int bit = 1; bit < kLanes; bit *= 2) value = lesser(value, shuffle_xor(value, bit));
  return value;
#endif
}

// Leaves the largest of the block's values in `top`, which is in shared memory, once the block has
// synchronised.
__device__ inline void raise_together(uint32_t& top, uint32_t value) {
  const uint32_t largest = ~least_in_warp(~value);
  if (lane_id() == 0) atomicMax(&top, largest);
}

// Makes the compiler have the value by this point.
template <typename T>
__device__ void keep_in_registers(const T& value) {
  const auto words = bit_cast<WordsOf<T>>(value);
  TORCH_EXT_UNROLL
  for (const uint32_t word : words.at) asm volatile("" : : "r"(word));
}

// Keeps what is worked out from the value in its place, such as a rare path. Moved earlier, it
// would take registers from a loop.
__device__ inline uint32_t only_here(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

__device__ inline void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" : : "l"(address));
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// partition_point() with the lanes of a warp probing together. All get the answer.
template <typename IsBefore>
__device__ int64_t partition_together(Range range, const IsBefore& is_before) {
  while (range.size() > 0) {
    const int64_t step = ceil_div(range.size(), kLanes);
    const int64_t probe = range.begin + (lane_id() + 1) * step - 1;
    range.begin += step * __popc(__ballot_sync(kAllLanes, probe < range.end && is_before(probe)));
    range.end = lesser(range.begin + step - 1, range.end);
  }
  return range.begin;
}

}  // namespace torch_ext::ops
