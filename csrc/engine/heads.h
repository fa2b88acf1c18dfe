// for_each_head on a GPU.
#pragma once

#include "core/layout.h"
#include "core/warp.h"

namespace torch_ext::ops {

// Some neighbouring lanes of a warp, a power of two of them.
struct HeadLanes {
  int count;
  int width;  // 0 for lanes that have no head, and only take part in the shuffles

  [[nodiscard]] __device__ int own() const { return lane_id() & (count - 1); }
  [[nodiscard]] __device__ bool is_first() const { return own() == 0 && width > 0; }

  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
    TORCH_EXT_UNROLL_BY(4)
    for (int f = own(); f < width; f += count) visit(f);
  }

  template <typename Term>
  [[nodiscard]] __device__ auto sum(const Term& term) const {
    decltype(term(0)) total{};
    for_each([&](int f) { total = total + term(f); });
    for (int distance = 1; distance < count; distance *= 2) {
      total = total + shuffle(total, lane_id() ^ distance);
    }
    return total;
  }
};

template <typename Step>
__global__ void head_kernel(TORCH_EXT_GRID_CONSTANT const Step step, int64_t items,
                            const Divisor heads, int width, int lane_bits) {
  for (const int64_t first : Tiles<1>::of_warp(items << lane_bits)) {
    const int64_t own = (first + lane_id()) >> lane_bits;
    const int64_t item = lesser(own, items - 1);
    step(item, item - heads.divide(item) * heads.value(),
         HeadLanes{1 << lane_bits, own < items ? width : 0});
  }
}

}  // namespace torch_ext::ops
