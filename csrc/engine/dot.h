// The dot pass on a GPU.
#pragma once

#include "engine/lane_entry.h"
#include "engine/messages.h"
#include "engine/walk.h"

namespace torch_ext::ops {

// The sum of a lane's N terms, for each entry of a run.
template <int N, typename Message, typename T = typename Message::Element>
__device__ void multiply_run(const Message& message, const LanePlace& place, const Tile& tile,
                             int first, Accumulator<T> (&sums)[kRun]) {
  const auto sources = load_run(tile.sources + first);
  const auto marks = load_run(tile.marks + first);
  const auto row = [&](int k) { return Mark::row(marks.at[k]); };
  const auto entry = [&](int k) {
    return LaneEntry<T, N>(place, row(k), sources.at[k], tile.ids[first + k]);
  };

  decltype(message.load(entry(0))) loaded[kRun];
  TORCH_EXT_UNROLL
  for (int k = 0; k < kRun; ++k) loaded[k] = message.load(entry(k));
  using OfRow = decltype(message.load_row(entry(0)));
  const OfRow of_first_row = message.load_row(entry(0));
  const auto multiply = [&](int k, const OfRow& of_row) {
    const auto terms = message.terms(entry(k), loaded[k], of_row);
    sums[k] = 0;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) sums[k] += terms(f);
  };

  if (__all_sync(kAllLanes, row(0) == row(kRun - 1) && first + kRun <= tile.count)) {
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) multiply(k, of_first_row);
    return;
  }
  // There are registers for the rows of half a run. The other half's wait in the cache.
  constexpr int kHalf = kRun / 2;
  TORCH_EXT_UNROLL
  for (int k = kHalf; k < kRun; ++k) {
    if (row(k) == row(k - 1)) continue;
    message.load_row(LaneEntry<T, N, Access::kPrefetch>(place, row(k), 0, 0));
  }
  TORCH_EXT_UNROLL
  for (int half = 0; half < kRun; half += kHalf) {
    if (half > 0) __syncwarp();  // keeps the compiler from starting these loads early
    OfRow of_row[kHalf];
    TORCH_EXT_UNROLL
    for (int k = 0; k < kHalf; ++k)
      of_row[k] = half + k == 0 ? of_first_row : message.load_row(entry(half + k));
    TORCH_EXT_UNROLL
    for (int k = 0; k < kHalf; ++k) multiply(half + k, of_row[k]);
  }
}

// Sums each of a run's values over `lanes` neighbours. At each step two lanes trade halves of what
// they hold, which takes 7 shuffles for 8 lanes where one value at a time would take 24. Returns
// the part of the run that this lane ends up with, at the front of `sums`.
template <typename Float>
__device__ Range sum_over_lanes(Float (&sums)[kRun], int lanes) {
  int first = 0;
  TORCH_EXT_UNROLL
  for (int distance = 1; distance < kRun; distance *= 2) {
    if (distance >= lanes) break;
    const int half = kRun / 2 / distance;
    const bool keeps_upper = (lane_id() & distance) != 0;
    TORCH_EXT_UNROLL
    for (int k = 0; k < half; ++k) {
      const Float traded = keeps_upper ? sums[k] : sums[half + k];
      sums[k] =
          (keeps_upper ? sums[half + k] : sums[k]) + __shfl_xor_sync(kAllLanes, traded, distance);
    }
    first += keeps_upper ? half : 0;
  }
  for (int distance = kRun; distance < lanes; distance *= 2) {
    sums[0] += __shfl_xor_sync(kAllLanes, sums[0], distance);
  }
  const bool is_spare = (lane_id() & (lanes - 1)) >= kRun;
  return {first, first + (is_spare ? 0 : greater(kRun >> trailing_zeros(lanes), 1))};
}

// Each head has 2^head_bits lanes of a group.
template <int N, typename Message, typename T = typename Message::Element>
__global__ void __launch_bounds__(kWalkBlock, tuning::blocks_per_sm<T, N>(IsLean<Message>))
    dot_kernel(TORCH_EXT_GRID_CONSTANT const Pass pass,
               TORCH_EXT_GRID_CONSTANT const Message message, T* all_out, const Groups groups,
               const Divisor spans, int head_bits) {
  const int head_lanes = 1 << head_bits;
  const auto heads = static_cast<uint32_t>(pass.heads);
  const auto head_width = static_cast<int>(pass.head_width);
  for_each_tile(pass.entries, groups, spans,
                [&](const Tile& tile, int64_t first_row, int64_t part) {
                  const auto head = static_cast<uint32_t>(groups.pack(part) >> head_bits);
                  const RowsFrom out(all_out + tile.first_id * heads + head, heads);
                  for (int step = 0; step < tile.count; step += groups.count() * kRun) {
                    const int first = step + groups.own() * kRun;
                    Accumulator<T> sums[kRun];
                    Range own;
                    // Only a head that has the whole warp takes several rounds, and a lane then has
                    // one sum.
                    Accumulator<T> of_earlier_rounds = 0;
                    int round = 0;
                    do {
                      const int feature = round + (lane_id() & (head_lanes - 1)) * N;
                      const bool is_live = head < heads && feature < head_width;
                      // This pass always has sources, so they count from 0.
                      const LanePlace place{pass,
                                            is_live ? head * head_width + feature : 0,
                                            is_live ? head : 0,
                                            first_row,
                                            0,
                                            tile.first_id};
                      multiply_run<N>(message, place, tile, first, sums);
                      TORCH_EXT_UNROLL
                      for (Accumulator<T>& sum : sums) sum = is_live ? sum : 0;
                      own = sum_over_lanes(sums, head_lanes);
                      of_earlier_rounds = sums[0] += of_earlier_rounds;
                    } while ((round += head_lanes * N) < head_width);
                    const int slot = first + static_cast<int>(own.begin);
                    const int count =
                        head < heads ? lesser(static_cast<int>(own.size()), tile.count - slot) : 0;
                    TORCH_EXT_UNROLL
                    for (int k = 0; k < kRun; ++k) {
                      if (k >= count) break;
                      store_streaming(out[tile.ids[slot + k]], static_cast<T>(sums[k]));
                    }
                  }
                });
  check_offsets(pass.entries.offsets);
  zero_strays(pass.entries, pass.heads, all_out);
}

}  // namespace torch_ext::ops
