// Several items a thread, with every access of a warp coalesced: a warp takes a tile of
// kLanes * PerLane consecutive items, and a lane takes every kLanes-th of them. Private.
#pragma once

#include <cstdint>

#include "torch_ext/kernel/grid_stride.h"
#include "torch_ext/launch/policy.h"

namespace torch_ext::detail {

inline constexpr int kLanes = 32;

__device__ inline int lane_id() { return static_cast<int>(threadIdx.x % kLanes); }

// The first item of each of this warp's stretches of `per_warp`. All of its lanes loop together, so
// a block must be whole warps.
__device__ inline StridedRange warp_stride(int64_t items, int per_warp) {
  const int64_t warps_per_block = blockDim.x / kLanes;
  const int64_t warp = blockIdx.x * warps_per_block + threadIdx.x / kLanes;
  return {warp * per_warp, items, gridDim.x * warps_per_block * per_warp};
}

template <int PerLane>
struct Tiles {
  static constexpr int kItems = kLanes * PerLane;

  static int64_t threads(int64_t items) { return ceil_div(items, kItems) * kLanes; }
  static Vectorized policy(int64_t items) { return Vectorized(threads(items)); }

  // The first item of each of this warp's tiles.
  __device__ static StridedRange of_warp(int64_t items) { return warp_stride(items, kItems); }

  // Calls visit(item) on this thread's items.
  template <typename Visit>
  __device__ static void for_each(int64_t items, const Visit& visit) {
    for (const int64_t tile : of_warp(items)) {
      TORCH_EXT_UNROLL
      for (int64_t i = 0; i < PerLane; ++i) {
        const int64_t item = tile + i * kLanes + lane_id();
        if (item < items) visit(item);
      }
    }
  }
};

}  // namespace torch_ext::detail
