// Offsets from many row ids, for .cu files. Every id has to be read to be checked, so this takes
// the offsets from the same sweep: where the ids step from one row to a later one, the rows between
// start. A long run of empty rows would hold up the warp that finds it, so other warps fill that.
#pragma once

#include "core/bits.h"
#include "core/warp.h"
#include "ops/offsets/kernel.h"

namespace torch_ext::ops {

// A lane has 64 bytes in flight.
template <typename Index>
using SweepTiles = Tiles<64 / sizeof(Index)>;

// An aligned block of this many rows that all start at one place is a gap.
inline constexpr int kGapRows = 1024;
// A step over more rows than this is written by the whole warp.
inline constexpr int kRowsForOneLane = 8;
inline constexpr int kSweepBlock = 128;
inline constexpr int kSweepBlocksPerSm = 8;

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

// Where in a tile the lane's k-th id is. Lanes take whole packs in turn.
template <typename Index>
__device__ int place_in_tile(int k) {
  constexpr int kPack = kPackSize<Index>;
  return (k / kPack * kLanes + lane_id()) * kPack + k % kPack;
}

// Bit k says that the lane's k-th id of the tile differs from the one before it.
template <typename Index>
__device__ unsigned steps_in_tile(const Index* tile) {
  constexpr int kPack = kPackSize<Index>;
  constexpr int kPacks = SweepTiles<Index>::kItems / kLanes / kPack;
  Index last = load_read_only(tile - 1);
  Pack<Index> packs[kPacks];
  TORCH_EXT_UNROLL
  for (int p = 0; p < kPacks; ++p) packs[p] = load_pack(tile + place_in_tile<Index>(p * kPack));
  unsigned steps = 0;
  TORCH_EXT_UNROLL
  for (int p = 0; p < kPacks; ++p) {
    const Index for_next_lane = lane_id() == kLanes - 1 ? last : packs[p].at[kPack - 1];
    last = shuffle(for_next_lane, lane_id() - 1);
    TORCH_EXT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      steps |= (last != packs[p].at[i] ? 1U : 0U) << (p * kPack + i);
      last = packs[p].at[i];
    }
  }
  return steps;
}

// The rows that start at entry i, if it is in range and ascends. There is a step from row -1 to the
// first id, and one from the last id to the number of rows.
template <typename Index>
__device__ Range rows_starting_at(const CountArgs& args, int64_t i) {
  const auto* ids = static_cast<const Index*>(args.keys);
  const bool is_id = i < args.key_count;
  const int64_t previous = i > 0 ? load_read_only(ids + i - 1) : -1;
  const int64_t id = is_id ? load_read_only(ids + i) : args.out_count - 1;
  if (previous >= -1 && previous <= id && (!is_id || args.is_in_range(id)))
    return {previous + 1, id + 1};
  if (is_id) args.check_key<Index>(i);
  return {};
}

// Each lane has some rows, or none. It writes a few itself, and the warp takes the rest in turn.
template <typename Index>
__device__ void start_rows(Index* out, const Range& rows, int64_t start) {
  const bool are_many = rows.size() > kRowsForOneLane;
  TORCH_EXT_UNROLL_BY(1)
  for (int64_t row = rows.begin; !are_many && row < rows.end; ++row) {
    out[row] = static_cast<Index>(start);
  }
  for (unsigned owners = __ballot_sync(kAllLanes, are_many); owners != 0; owners &= owners - 1) {
    const auto [begin, end] = shuffle(rows, trailing_zeros(owners));
    const int64_t shared_start = shuffle(start, trailing_zeros(owners));
    const int64_t gaps_begin = lesser((begin + kGapRows - 1) & -kGapRows, end);
    start_rows_together(out, begin, gaps_begin, shared_start);
    start_rows_together(out, greater(end & -kGapRows, gaps_begin), end, shared_start);
  }
}

template <typename Index>
__global__ void __launch_bounds__(kSweepBlock, kSweepBlocksPerSm)
    sweep_kernel(TORCH_EXT_GRID_CONSTANT const CountArgs args) {
  constexpr int kItems = SweepTiles<Index>::kItems;
  fill_gaps<Index>(args);
  const auto* ids = static_cast<const Index*>(args.keys);
  // Tiles start this far before the ids, so that their packs are aligned.
  const auto lead =
      static_cast<int>(reinterpret_cast<uintptr_t>(ids) / sizeof(Index) % kPackSize<Index>);
  for (const int64_t aligned : SweepTiles<Index>::of_warp(lead + args.key_count + 1)) {
    const int64_t tile = aligned - lead;
    // At the two ends, every place is looked at.
    unsigned steps = (1U << (kItems / kLanes)) - 1;
    if (tile > 0 && tile + kItems <= args.key_count) steps = steps_in_tile(ids + tile);
    for (; __any_sync(kAllLanes, steps != 0); steps &= steps - 1) {
      const int64_t i = steps != 0 ? tile + place_in_tile<Index>(trailing_zeros(steps)) : -1;
      const Range rows = i >= 0 && i <= args.key_count ? rows_starting_at<Index>(args, i) : Range{};
      start_rows(static_cast<Index*>(args.out), rows, i);
    }
  }
}

}  // namespace torch_ext::ops
