// Offsets from many row ids, for .cu files. Every id has to be read to be checked, so this takes
// the offsets from the same sweep: where the ids step from one row to a later one, the rows between
// start. A long run of empty rows would hold up the warp that finds it, so other warps fill that.
#pragma once

#include "core/warp.h"
#include "ops/offsets/kernel.h"

namespace torch_ext::ops {

// A lane has 64 bytes in flight.
template <typename Index>
using SweepTiles = Tiles<64 / sizeof(Index)>;

// An aligned block of this many rows that all start at one place is a gap.
inline constexpr int kGapRows = 1024;
// A step over more rows than this is written by the whole warp.
inline constexpr int kRowsForOneLane = 4;

template <typename Index>
__device__ void start_rows_together(Index* out, int64_t first_row, int64_t end_row, int64_t start) {
  TORCH_EXT_UNROLL_BY(1)
  for (const int64_t row : StridedRange(first_row + lane_id(), end_row, kLanes)) {
    out[row] = static_cast<Index>(start);
  }
}

template <typename Index>
__device__ void fill_gaps(const CountArgs& args) {
  const auto* ids = static_cast<const Index*>(args.keys);
  for (const int64_t first : detail::warp_stride(args.out_count - kGapRows + 1, kGapRows)) {
    const int64_t start = partition_together(
        {0, args.key_count}, [&](int64_t i) { return load_read_only(ids + i) < first; });
    if (start == args.key_count || load_read_only(ids + start) >= first + kGapRows - 1) {
      start_rows_together(static_cast<Index*>(args.out), first, first + kGapRows, start);
    }
  }
}

// The rows after `previous` and up to `id` start at entry `start`. The whole warp comes here.
template <typename Index>
__device__ __noinline__ void start_many_rows(Index* out, Index previous, Index id, int64_t start,
                                             unsigned owners) {
  for (; owners != 0; owners &= owners - 1) {
    const int owner = trailing_zeros(owners);
    const int64_t first = int64_t{shuffle(previous, owner)} + 1;
    const int64_t end = int64_t{shuffle(id, owner)} + 1;
    const int64_t gaps_begin = lesser(ceil_div(first, kGapRows) * kGapRows, end);
    const int64_t gaps_end = greater(end / kGapRows * kGapRows, gaps_begin);
    start_rows_together(out, first, gaps_begin, shuffle(start, owner));
    start_rows_together(out, gaps_end, end, shuffle(start, owner));
  }
}

template <typename Index>
__global__ void sweep_kernel(TORCH_EXT_GRID_CONSTANT const CountArgs args) {
  constexpr int kPerLane = SweepTiles<Index>::kItems / kLanes;
  auto* out = static_cast<Index*>(args.out);
  const auto rows = static_cast<Index>(args.out_count - 1);
  fill_gaps<Index>(args);
  // There is a step from row -1 to the first id, and one from the last to the number of rows.
  for (const int64_t tile : SweepTiles<Index>::of_warp(args.key_count + 1)) {
    const Index* own = static_cast<const Index*>(args.keys) + tile + lane_id();
    const auto left = static_cast<int>(lesser<int64_t>(args.key_count - tile, kPerLane * kLanes));
    Index ids[kPerLane + 1];
    ids[0] = tile == 0 ? -1 : load_read_only(own - lane_id() - 1);
    TORCH_EXT_UNROLL
    for (int k = 0; k < kPerLane; ++k) {
      ids[k + 1] = k * kLanes < left - lane_id() ? load_streaming(own + k * kLanes) : rows;
    }
    bool is_suspect = false;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kPerLane; ++k) {
      const Index id = ids[k + 1];
      const Index previous = shuffle(lane_id() == kLanes - 1 ? ids[k] : id, lane_id() - 1);
      if (!__any_sync(kAllLanes, id != previous)) continue;
      const bool is_safe = previous >= -1 && previous <= id && id <= rows;
      is_suspect |= !is_safe;
      const Index step = is_safe ? id - previous : 0;
      const int64_t start = tile + (k * kLanes + lane_id());
      if (step > 0) out[id] = static_cast<Index>(start);
      if (!__any_sync(kAllLanes, step > 1)) continue;
      TORCH_EXT_UNROLL
      for (int back = 1; back < kRowsForOneLane; ++back) {
        if (back < step) out[id - back] = static_cast<Index>(start);
      }
      const unsigned owners = __ballot_sync(kAllLanes, step > kRowsForOneLane);
      if (owners != 0) start_many_rows(out, previous, id, start, owners);
    }
    // If the ids ascend, the two ends vouch for the range of the rest.
    if (__any_sync(kAllLanes, is_suspect) || tile == 0 || left < kPerLane * kLanes) {
      TORCH_EXT_UNROLL_BY(1)
      for (int i = lane_id() - (tile > 0 ? 1 : 0); i < left; i += kLanes) {
        args.check_key<Index>(tile + i);
      }
    }
  }
}

}  // namespace torch_ext::ops
