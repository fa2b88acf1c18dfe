// How a warp goes through a span, for .cu files.
//
// It first marks in shared memory where the span's rows end. It then stages a tile of entries at a
// time, with coalesced loads and one check, so that a kernel's inner loop is little but loads of
// features. The lanes form groups, each as wide as a row of features needs, which share out a tile.
#pragma once

#include "core/bits.h"
#include "core/layout.h"
#include "core/warp.h"
#include "engine/entries.h"
#include "engine/staging.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {

// Which of a row's packs of features a lane has. A row of more than `most_lanes` packs takes
// several passes, each of which is a warp's work of its own.
struct Groups {
  int lane_bits;
  int64_t passes;

  explicit Groups(int64_t packs, int most_lanes = kLanes)
      : lane_bits(index_bits(lesser<int64_t>(packs, most_lanes))),
        passes(ceil_div(packs, most_lanes)) {}

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int lanes() const { return 1 << lane_bits; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int count() const { return kLanes >> lane_bits; }
  [[nodiscard]] __device__ int own() const { return lane_id() >> lane_bits; }
  [[nodiscard]] __device__ int64_t pack(int64_t pass) const {
    return (pass << lane_bits) + (lane_id() & (lanes() - 1));
  }
};

// Calls visit(i, j) on this warp's share of the work, which is `inner` values of i for each of
// `outer` of j. The loop is over blocks, which keeps it in uniform registers.
template <typename Visit>
__device__ void for_each_item(const Divisor& inner, int64_t outer, const Visit& visit) {
  const int64_t items = inner.value() * outer;
  for (unsigned block = blockIdx.x; int64_t{block} * kWarpsPerBlock < items; block += gridDim.x) {
    const int64_t item = int64_t{block} * kWarpsPerBlock + threadIdx.x / kLanes;
    if (item >= items) continue;
    const int64_t j = inner.divide(item);
    visit(item - j * inner.value(), j);
  }
}

// Where a point of the line is, found by the lanes of a warp.
__device__ inline Cursor cursor_together(const Entries& entries, int64_t point) {
  const auto is_finished = [&](int64_t row) { return entries.finish_of(row) <= point; };
  return entries.cursor(partition_together(entries.rows_near(point), is_finished), point);
}

// The rows and entries from a span's beginning on, counted from there in 32 bits. Counts stop at
// Far, which is past the end of any span.
template <int Far>
class FromCursor {
 public:
  __device__ FromCursor(const Offsets& offsets, const Cursor& begin)
      : offsets_(offsets), begin_(begin) {}

  [[nodiscard]] __device__ int rows_left() const { return clamped(offsets_.rows - begin_.row); }
  [[nodiscard]] __device__ int entries_left() const {
    return clamped(offsets_.entries - begin_.entry);
  }
  [[nodiscard]] __device__ int steps_to(int64_t point) const {
    return clamped(point - begin_.row - begin_.entry);
  }

  // Negative if the row began earlier.
  [[nodiscard]] __device__ int start_of(int row) const {
    const IndexArray& indptr = offsets_.indptr;
    if (indptr.is_int64)
      return clamped(greater<int64_t>(indptr[begin_.row + row], 0) - begin_.entry);
    const int start = load_read_only(static_cast<const int*>(indptr.data) + begin_.row + row);
    return lesser(greater(start, 0) - static_cast<int>(begin_.entry), Far);
  }

 private:
  __device__ static int clamped(int64_t value) {
    return static_cast<int>(lesser<int64_t>(greater<int64_t>(value, -1), Far));
  }

  const Offsets& offsets_;
  Cursor begin_;
};

// An entry's mark is its row, counted from the span's first, and these flags.
struct Mark {
  static constexpr unsigned kIsLast = 0x8000;  // of its row's entries in this span
  static constexpr unsigned kIsCut = 0x4000;   // and the row has entries in another span too

  __device__ static unsigned row(unsigned mark) { return mark & (kIsCut - 1); }
};

template <int Length = kRun, typename Word>
__device__ Pack<Word, Length> load_run(const Word* staged) {
  return load_mutable_pack<Word, Length>(staged);
}

// A lane's share of a tile is every kLanes-th entry.
using Share = Pack<uint32_t, kRun>;

template <typename Word>
__device__ void stage(Word* staged, const Pack<Word, kRun>& share) {
  TORCH_EXT_UNROLL
  for (int k = 0; k < kRun; ++k) staged[k * kLanes + lane_id()] = share.at[k];
}

// The slots after `count` hold entries that are harmless to load.
struct Tile {
  const uint32_t* sources;  // from first_source
  const uint32_t* ids;      // from first_id
  const uint16_t* marks;
  int count;
  int64_t first_source;
  int64_t first_id;
};

class Walk {
 public:
  // Calls on_empty_rows(row, bits) on the empty ones among the 32 rows from `row`.
  template <typename OnEmptyRows>
  __device__ Walk(const Entries& entries, int64_t index, const OnEmptyRows& on_empty_rows)
      : entries_(entries), shared_(of_this_warp(entries)) {
    const int64_t point = index * entries.span_length;
    begin_ = cursor_together(entries, point);
    mark_rows(point + entries.span_length, on_empty_rows);
  }

  [[nodiscard]] __device__ Span span() const {
    return {begin_, {begin_.row + finished_rows_, begin_.entry + count_}};
  }

  // Whether it ends inside a row.
  [[nodiscard]] __device__ bool has_tail() const { return has_tail_; }

  // Until this is called, only last entries have a mark.
  __device__ void mark_every_entry() {
    unsigned next = 0;
    for (int tile = (count_ - 1) & -kTileSize; tile >= 0; tile -= kTileSize) {
      uint16_t* own = &shared_.marks()[tile + lane_id() * kRun];
      auto run = load_run(own);
      unsigned first = 0;
      TORCH_EXT_UNROLL
      for (int k = kRun - 1; k >= 0; --k) first = run.at[k] != 0 ? run.at[k] : first;
      const unsigned later = __ballot_sync(kAllLanes, first != 0) >> lane_id() >> 1;
      const unsigned of_later = shuffle(first, lane_id() + __ffs(static_cast<int>(later)));
      unsigned row = Mark::row(later != 0 ? of_later : next);
      TORCH_EXT_UNROLL
      for (int k = kRun - 1; k >= 0; --k) {
        row = run.at[k] != 0 ? Mark::row(run.at[k]) : row;
        run.at[k] |= row;
      }
      store_pack(own, run);
      next = shuffle(row, 0);
    }
    __syncwarp();
  }

  // Calls on_tile(tile) on the entries in order. Before that, on_share(first_id, this lane's ids,
  // its sources) may stage more: for the first tile, and for all if `needs_ids`.
  template <typename OnShare, typename OnTile>
  __device__ void for_each_tile(bool needs_ids, const OnShare& on_share,
                                const OnTile& on_tile) const {
    const bool has_sources = entries_.sources.data != nullptr;
    const bool has_ids = entries_.ids.data != nullptr;
    for (int done = 0; done < count_; done += kTileSize) {
      const int64_t first = begin_.entry + done;
      const int count = lesser(count_ - done, kTileSize);
      const Tile tile{shared_.sources,         shared_.ids,        shared_.marks() + done, count,
                      has_sources ? 0 : first, has_ids ? 0 : first};
      // Positions within a tile are the same for every full one.
      if (has_sources || has_ids || needs_ids || done == 0 || count < kTileSize) {
        Share sources = share_of(entries_.sources, first, count);
        Share ids = share_of(entries_.ids, first, count);
        if (has_ids && !keep_below(ids, entries_.offsets.entries)) report(first, count);
        if (has_sources && !keep_below(sources, entries_.source_count)) report(first, count);
        on_share(tile.first_id, ids, sources);
        stage(shared_.sources, sources);
        stage(shared_.ids, ids);
        __syncwarp();
      }
      on_tile(tile);
      __syncwarp();
    }
  }

 private:
  __device__ static Staging& of_this_warp(const Entries& entries) {
    const unsigned bytes = Staging::bytes_for(static_cast<unsigned>(entries.span_length));
    // Left open to nvcc, this product costs the row gather seven registers and a block.
    const unsigned offset = computed_once(threadIdx.x / kLanes * bytes);
    return *reinterpret_cast<Staging*>(dynamic_shared<char>() + offset);
  }

  // Bad offsets give wrong marks, but none outside the span or the rows.
  template <typename OnEmptyRows>
  __device__ void mark_rows(int64_t end_point, const OnEmptyRows& on_empty_rows) {
    // Whole tiles, since the slots after the span's end are read too.
    for (int tile = 0; tile < static_cast<int>(entries_.span_length); tile += kTileSize) {
      store_pack(&shared_.marks()[tile + lane_id() * kRun], Pack<uint16_t, kRun>::of(0));
    }
    __syncwarp();
    const FromCursor<2 * kLongestSpan> here(entries_.offsets, begin_);
    const int rows_left = here.rows_left();
    const int entries_left = lesser(here.entries_left(), static_cast<int>(entries_.span_length));
    const int length = here.steps_to(end_point);
    int last_end = here.start_of(0);
    finished_rows_ = 0;
    for (int finished = kLanes; finished == kLanes; finished_rows_ += finished) {
      const int row = finished_rows_ + lane_id();
      const int end = here.start_of(lesser(row + 1, rows_left));
      const int of_previous = shuffle(end, lane_id() - 1);
      const int begin = lane_id() == 0 ? last_end : of_previous;
      const bool is_finished = row < rows_left && end + row <= length && end <= entries_left;
      const unsigned open = ~__ballot_sync(kAllLanes, is_finished);
      finished = open == 0 ? kLanes : trailing_zeros(open);
      const bool is_own = lane_id() < finished;
      if (is_own && end > greater(begin, 0)) {
        shared_.marks()[end - 1] = Mark::kIsLast | (begin < 0 ? Mark::kIsCut : 0) | row;
      }
      const unsigned empty = __ballot_sync(kAllLanes, is_own && end == begin);
      if (empty != 0) on_empty_rows(begin_.row + finished_rows_, empty);
      if (finished > 0) last_end = shuffle(end, finished - 1);
    }
    last_end = greater(last_end, 0);
    count_ = finished_rows_ < rows_left
                 ? greater(last_end, lesser(length - finished_rows_, entries_left))
                 : last_end;
    count_ = lesser(count_, entries_left);
    has_tail_ = count_ > last_end;
    __syncwarp();
    if (has_tail_ && lane_id() == 0)
      shared_.marks()[count_ - 1] = Mark::kIsLast | Mark::kIsCut | finished_rows_;
    __syncwarp();
  }

  // Without an array, the positions in the tile. An index that needs over 32 bits is kNoEntry.
  __device__ static Share share_of(const IndexArray& array, int64_t first, int count) {
    const auto share = [count](const auto& index) {
      Share indices;
      TORCH_EXT_UNROLL
      for (int k = 0; k < kRun; ++k)
        indices.at[k] = k * kLanes < count - lane_id() ? index(k * kLanes) : 0;
      return indices;
    };
    if (array.data == nullptr) return share([](int i) { return i + lane_id(); });
    if (!array.is_int64) {
      const int32_t* own = static_cast<const int32_t*>(array.data) + first + lane_id();
      return share([own](int i) { return load_streaming(own + i); });
    }
    const uint64_t* own = static_cast<const uint64_t*>(array.data) + first + lane_id();
    return share([own](int i) {
      return static_cast<uint32_t>(lesser<uint64_t>(load_streaming(own + i), kNoEntry));
    });
  }

  // False if an index was not below the limit, in which case they all become 0.
  __device__ static bool keep_below(Share& indices, int64_t limit) {
    uint32_t largest = 0;
    TORCH_EXT_UNROLL
    for (const uint32_t index : indices.at) largest = greater(largest, index);
    if (largest < limit) return true;
    indices = Share::of(0);
    return false;
  }

  // Reads this lane's share again, to say what was wrong with it.
  __device__ void report(int64_t first, int count) const {
    TORCH_EXT_UNROLL_BY(1)
    for (int i = lane_id(); i < count; i += kLanes) {
      static_cast<void>(entries_.source(first + i) + entries_.id(first + i));
    }
  }

  const Entries& entries_;
  Staging& shared_;
  Cursor begin_{};
  int finished_rows_ = 0;
  int count_ = 0;
  bool has_tail_ = false;
};

// A walk only steps around bad offsets. This reports them. A warp takes a tile of rows, so that few
// warps wait for these loads, and only once.
__device__ inline void check_offsets(const Offsets& offsets) {
  for (const int64_t tile : Tiles<kRun>::of_warp(offsets.rows)) {
    const auto row = [&](int k) {
      return lesser(tile + (k * kLanes + lane_id()), offsets.rows - 1);
    };
    bool are_valid = true;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) are_valid &= offsets.is_valid(offsets.unchecked(row(k)));
    TORCH_EXT_UNROLL_BY(1)
    for (int k = 0; k < kRun && !are_valid; ++k) static_cast<void>(offsets.of(row(k)));
  }
}

// For passes that compute something for each entry: calls on_tile(tile, the span's first row, pass)
// on this warp's share of the work.
template <typename OnTile>
__device__ void for_each_tile(const Entries& entries, const Groups& groups, const Divisor& spans,
                              const OnTile& on_tile) {
  for_each_item(spans, groups.passes, [&](int64_t span, int64_t pass) {
    // Backwards, to start on what the pass before this one left in the cache.
    Walk walk(entries, spans.value() - 1 - span, [](int64_t /*row*/, unsigned /*empty*/) {});
    walk.mark_every_entry();
    walk.for_each_tile(
        false, [](const auto&... /*share*/) {},
        [&](const Tile& tile) { on_tile(tile, walk.span().begin.row, pass); });
  });
}

// For passes that write a row of `out` for each entry.
template <typename T>
__device__ void zero_strays(const Entries& entries, int64_t width, T* out) {
  // There are seldom any, so most blocks do not wait to find out.
  const int64_t threads = int64_t{lesser(gridDim.x, tuning::kStrayBlocks)} * kWalkBlock;
  const int64_t thread = int64_t{blockIdx.x} * kWalkBlock + threadIdx.x;
  if (thread >= threads) return;
  TORCH_EXT_UNROLL_BY(1)
  for (const int64_t i : StridedRange(thread, entries.stray_count() * width, threads)) {
    out[entries.id(entries.stray(i / width)) * width + i % width] = static_cast<T>(0.0F);
  }
}

}  // namespace torch_ext::ops
