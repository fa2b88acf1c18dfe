// For .cu files.
#pragma once

#include "ops/common/offsets.h"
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

// This warp's share of [0, count).
__device__ inline StridedRange grid_stride_of_warp(int64_t count) {
  return detail::warp_stride(count, 1);
}

// The value of another lane, counted modulo kLanes, for a type made of 4-byte words.
template <typename T>
__device__ T shuffle(const T& value, int lane) {
  auto words = bit_cast<Pack<uint32_t, sizeof(T) / 4>>(value);
  TORCH_EXT_UNROLL
  for (uint32_t& word : words.at) word = __shfl_sync(kAllLanes, word, lane & (kLanes - 1));
  return bit_cast<T>(words);
}

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// A range of the ascending keys, with all before it below `low` and none after it below `high`. The
// lanes of a warp probe together, for as long as that cuts it short.
template <typename KeyAt>
__device__ Range narrow_together(const KeyAt& key_at, int64_t count, int64_t low, int64_t high) {
  Range range{0, count};
  while (range.size() > 0) {
    const int64_t step = (range.size() + kLanes - 1) / kLanes;
    const int64_t probe = range.begin + (lane_id() + 1) * step - 1;
    const int64_t key = probe < range.end ? key_at(probe) : high;
    const int below_low = __popc(__ballot_sync(kAllLanes, key < low));
    const int below_high = __popc(__ballot_sync(kAllLanes, key < high));
    range = {range.begin + below_low * step,
             lesser(range.begin + (below_high + 1) * step - 1, range.end)};
    if (step == 1 || below_high - below_low >= kLanes / 8) break;
  }
  return range;
}

}  // namespace torch_ext::ops
