// How a warp goes through a span, for .cu files.
//
// It stages a tile of entries in shared memory: each one's source, id and row. That is done with
// coalesced loads and checked once, so a kernel's inner loop is nothing but loads of features. The
// lanes then form groups, each as wide as a row of features needs, which share out the tile.
#pragma once

#include "ops/balanced/entries.h"
#include "ops/common/bits.h"
#include "ops/common/layout.h"
#include "ops/common/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {

// The entries whose loads a lane has in flight.
inline constexpr int kRun = 8;
inline constexpr int kTileSize = kLanes * kRun;
inline constexpr int kWalkBlock = 128;

// Which of a row's packs of features a lane has. A row of more than kLanes packs takes several
// passes, each of which is a warp's work of its own.
struct Groups {
  int lane_bits;
  int64_t passes;

  explicit Groups(int64_t packs)
      : lane_bits(index_bits(lesser<int64_t>(packs, kLanes))), passes(ceil_div(packs, kLanes)) {}

  [[nodiscard]] __device__ int lanes() const { return 1 << lane_bits; }
  [[nodiscard]] __device__ int count() const { return kLanes >> lane_bits; }
  [[nodiscard]] __device__ int own() const { return lane_id() >> lane_bits; }
  [[nodiscard]] __device__ int64_t pack(int64_t pass) const {
    return pass * kLanes + (lane_id() & (lanes() - 1));
  }
};

inline Vectorized walk_policy(const Entries& entries, const Groups& groups) {
  return Vectorized(entries.spans() * groups.passes * kLanes).block_range(kWalkBlock, kWalkBlock);
}

// Whether every row of these tensors is whole aligned packs.
template <typename T, typename... Pointers>
bool are_in_packs(int64_t width, const Pointers*... tensors) {
  return width % kPackSize<T> == 0 &&
         ((reinterpret_cast<uintptr_t>(tensors) % kPackBytes == 0) && ...);
}

struct Tile {
  static constexpr unsigned kEndsRow = 0x8000;

  struct alignas(kPackBytes) Staged {
    uint32_t source[kTileSize];  // from first_source
    uint32_t id[kTileSize];      // from first_id
    uint16_t mark[kTileSize];    // the row from the span's first, and kEndsRow on its last entry
  };

  const Staged& staged;
  int count;  // the slots after these are harmless to load from
  int64_t first_source;
  int64_t first_id;

  __device__ static unsigned row_of(unsigned mark) { return mark & ~kEndsRow; }
};

template <typename Word>
__device__ Pack<Word, kRun> load_run(const Word* staged) {
  return load_mutable_pack<Word, kRun>(staged);
}

// Each half of the warp finds one end, 16 probes at a time.
__device__ inline Span find_span(const Entries& entries, int64_t index) {
  constexpr int kHalf = kLanes / 2;
  const int half = lane_id() / kHalf;
  const int64_t point = (index + half) * entries.span_length;
  Range rows = entries.rows_near(point);
  while (__any_sync(kAllLanes, rows.size() > 0)) {
    const int64_t step = (rows.size() + kHalf - 1) / kHalf;
    const int64_t probe = rows.begin + (lane_id() % kHalf + 1) * step - 1;
    const bool is_finished = step > 0 && probe < rows.end && entries.is_finished(probe, point);
    const int finished = __popc((__ballot_sync(kAllLanes, is_finished) >> (half * kHalf)) & 0xFFFF);
    rows.begin += finished * step;
    rows.end = lesser(rows.begin + greater<int64_t>(step - 1, 0), rows.end);
  }
  const Cursor own = entries.cursor(rows.begin, point);
  return {shuffle(own, 0), shuffle(own, kHalf)};
}

// Stages array[first + i], or i itself if there is no array. False if one is out of range.
__device__ inline bool stage_indices(const IndexArray& array, int64_t limit, int64_t first,
                                     int count, uint32_t* staged) {
  int64_t values[kRun];
  TORCH_EXT_UNROLL
  for (int k = 0; k < kRun; ++k) values[k] = lesser(k * kLanes + lane_id(), count - 1);
  bool all_valid = true;
  if (array.data != nullptr) {
    TORCH_EXT_UNROLL
    for (int64_t& value : values) value = array.stream(first + value);
    TORCH_EXT_UNROLL
    for (int64_t& value : values) {
      const bool is_valid = static_cast<uint64_t>(value) < static_cast<uint64_t>(limit);
      all_valid &= is_valid;
      value = is_valid ? value : 0;
    }
  }
  TORCH_EXT_UNROLL
  for (int k = 0; k < kRun; ++k) staged[k * kLanes + lane_id()] = static_cast<uint32_t>(values[k]);
  return all_valid;
}

// Marks the last entry of each row that ends among `tile`. Returns the first row that does not.
template <typename OnEmptyRows>
__device__ int64_t mark_row_ends(const Entries& entries, const Span& span, int64_t row,
                                 const Range& tile, uint16_t* marks,
                                 const OnEmptyRows& on_empty_rows) {
  store_pack(marks + lane_id() * kRun, Pack<uint16_t, kRun>::of(0));
  __syncwarp();
  for (int ended = kLanes; ended == kLanes; row += ended) {
    const int64_t own = row + lane_id();
    const Range range = own < span.end.row ? entries.offsets.of(own) : Range{};
    const bool ends = own < span.end.row && (range.end <= tile.end || tile.end >= span.end.entry);
    const unsigned open = ~__ballot_sync(kAllLanes, ends);
    ended = open == 0 ? kLanes : trailing_zeros(open);
    const bool is_ended = lane_id() < ended;
    if (is_ended && range.size() > 0 && range.end > tile.begin && range.end <= tile.end) {
      marks[range.end - 1 - tile.begin] = Tile::kEndsRow | (own - span.begin.row);
    }
    const unsigned empty = __ballot_sync(kAllLanes, is_ended && range.size() == 0);
    if (empty != 0) on_empty_rows(row, empty);
  }
  __syncwarp();
  return row;
}

// Gives each unmarked entry the row of the next marked one, or else `open_row`.
__device__ inline void spread_rows(uint16_t* marks, unsigned open_row) {
  auto run = load_run(marks + lane_id() * kRun);
  unsigned first_mark = 0;
  TORCH_EXT_UNROLL
  for (int k = kRun - 1; k >= 0; --k) first_mark = run.at[k] != 0 ? run.at[k] : first_mark;
  const unsigned later = __ballot_sync(kAllLanes, first_mark != 0) >> lane_id() >> 1;
  const unsigned next_mark =
      __shfl_sync(kAllLanes, first_mark, lane_id() + __ffs(static_cast<int>(later)));
  unsigned row = Tile::row_of(later != 0 ? next_mark : open_row);
  TORCH_EXT_UNROLL
  for (int k = kRun - 1; k >= 0; --k) {
    row = run.at[k] != 0 ? Tile::row_of(run.at[k]) : row;
    run.at[k] |= row;
  }
  store_pack(marks + lane_id() * kRun, run);
}

// Calls on_tile(tile) on the span's entries in order, and on_empty_rows(row, bits) on the empty
// ones among the 32 rows from `row`. Unless EveryRow, only the last entry of a row has a mark.
template <bool EveryRow, typename OnTile, typename OnEmptyRows>
__device__ void walk(const Entries& entries, const Span& span, const OnTile& on_tile,
                     const OnEmptyRows& on_empty_rows) {
  __shared__ Tile::Staged of_each_warp[kWalkBlock / kLanes];
  Tile::Staged& staged = of_each_warp[threadIdx.x / kLanes];
  int64_t row = span.begin.row;
  int64_t first = span.begin.entry;
  do {
    const auto count =
        static_cast<int>(lesser<int64_t>(greater<int64_t>(span.end.entry - first, 0), kTileSize));
    if (count > 0) {
      const bool has_valid_sources =
          stage_indices(entries.sources, entries.source_count, first, count, staged.source);
      const bool has_valid_ids =
          stage_indices(entries.ids, entries.offsets.entries, first, count, staged.id);
      // Read again, to say which it was.
      TORCH_EXT_UNROLL_BY(1)
      for (int i = lane_id(); !(has_valid_sources && has_valid_ids) && i < count; i += kLanes) {
        static_cast<void>(entries.source(first + i) + entries.id(first + i));
      }
    }
    row = mark_row_ends(entries, span, row, {first, first + count}, staged.mark, on_empty_rows);
    // With bad offsets, entries may be left when the rows have run out.
    if (count == 0 || span.begin.row == entries.offsets.rows) continue;
    if constexpr (EveryRow) {
      spread_rows(staged.mark, lesser(row, entries.offsets.rows - 1) - span.begin.row);
      __syncwarp();
    }
    on_tile(Tile{staged, count, entries.sources.data == nullptr ? first : 0,
                 entries.ids.data == nullptr ? first : 0});
    __syncwarp();
  } while ((first += kTileSize) < span.end.entry);
}

// For passes that write a row of `out` for each entry.
template <typename T>
__device__ void zero_strays(const Entries& entries, int64_t width, T* out) {
  TORCH_EXT_UNROLL_BY(1)
  for (const int64_t i : grid_stride(entries.stray_count() * width)) {
    out[entries.id(entries.stray(i / width)) * width + i % width] = static_cast<T>(0.0F);
  }
}

}  // namespace torch_ext::ops
