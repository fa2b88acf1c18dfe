// For .cu files.
#pragma once

#include "torch_ext/kernel/tiles.h"

namespace torch_ext::ops {

using detail::kLanes;
using detail::lane_id;
using detail::Tiles;

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

}  // namespace torch_ext::ops
