#include <algorithm>
#include <cstdint>
#include <numeric>

#include "core/offsets.h"
#include "core/parallel.h"
#include "core/simd.h"
#include "ops/offsets/kernel.h"

namespace torch_ext::ops::cpu {
namespace {

constexpr int64_t kRowsAtOnce = 512;
// Up to this many entries a row, going through them all is quicker than a search or a branch.
constexpr int64_t kShortRow = 32;

// Keys [begin, end).
template <typename Index>
void check_keys(const CountArgs& args, int64_t begin, int64_t end) {
  const auto* keys = static_cast<const Index*>(args.keys);
  if (begin == end) return;
  // If they ascend, the two ends vouch for the rest. This loop has no exit, so it vectorises.
  Index descents = 0;
  for (int64_t i = begin + 1; i < end; ++i) descents |= static_cast<Index>(keys[i] < keys[i - 1]);
  if (descents == 0 && args.is_in_range(keys[end - 1])) end = begin + 1;
  for (int64_t i = begin; i < end; ++i) args.check_key<Index>(i);
}

// The first key from `first` on that is not below `limit`. It is usually near, so this looks at a
// stretch without a branch, and doubles the distance from there.
template <typename Index>
int64_t skip_below(const Index* keys, int64_t first, int64_t count, int64_t limit) {
  constexpr int kStretch = 32;
  int64_t reach = kStretch;
  if (first + kStretch <= count) {
    int below = 0;
    for (int i = 0; i < kStretch; ++i) below += keys[first + i] < static_cast<Index>(limit);
    if (below < kStretch) return first + below;
  }
  while (first + reach < count && keys[first + reach] < limit) reach *= 2;
  return std::lower_bound(keys + first, keys + std::min(first + reach, count), limit) - keys;
}

// The rows of entries [begin, end), where `below` offsets are not after the first. They have been
// checked. A short row writes past its end, with no branch on its length, and the next writes over
// it.
template <typename Index>
void spread_rows(const CountArgs& args, int64_t begin, int64_t end, int64_t below) {
  const auto* offsets = static_cast<const Index*>(args.keys);
  auto* out = static_cast<Index*>(args.out);
  for (; begin < end; ++below) {
    if (below + kShortRow < args.key_count && offsets[below + kShortRow] <= begin)
      below = skip_below(offsets, below, args.key_count, begin + 1);
    const int64_t row_end = below == args.key_count ? end : std::min<int64_t>(offsets[below], end);
    const Index row = args.result(static_cast<Index>(below));
    for (; begin + kShortRow <= end; begin += kShortRow) {
      std::fill_n(out + begin, kShortRow, row);
      if (begin + kShortRow >= row_end) break;
    }
    if (begin + kShortRow > end) std::fill(out + begin, out + row_end, row);
    begin = row_end;
  }
}

// The offsets of rows [begin, end), a run of equal ones at a time. Whatever the ids, a run is one
// offset or more.
template <typename Index>
void count_by_runs(const CountArgs& args, int64_t begin, int64_t end, int64_t below) {
  const auto* ids = static_cast<const Index*>(args.keys);
  auto* out = static_cast<Index*>(args.out);
  while (begin < end) {
    below = skip_below(ids, below, args.key_count, begin);
    const int64_t next_id = below == args.key_count ? INT64_MAX : ids[below];
    const int64_t run_end = std::clamp(next_id, begin, end - 1) + 1;
    std::fill(out + begin, out + run_end, static_cast<Index>(below));
    begin = run_end;
  }
}

// The offsets of rows [begin, end), whose ids are `entries`. Each id marks where its row ends, and
// an empty row takes the mark before it. No step waits for the one before, as a search's would.
template <typename Index>
void count_by_marks(const CountArgs& args, int64_t begin, int64_t end, const Range& entries) {
  const auto* ids = static_cast<const Index*>(args.keys);
  const auto rows = static_cast<uint64_t>(end - begin);
  Index ends[kRowsAtOnce];
  std::fill_n(ends, rows, 0);
#pragma GCC unroll 4
  for (int64_t i = entries.begin; i < entries.end; ++i)
    ends[(static_cast<uint64_t>(ids[i]) - begin) % kRowsAtOnce] = static_cast<Index>(i + 1);
  std::exclusive_scan(ends, ends + rows, static_cast<Index*>(args.out) + begin,
                      static_cast<Index>(entries.begin), greater<Index>);
}

template <typename Index>
void count(const CountArgs& args, int64_t begin, int64_t end) {
  const auto* keys = static_cast<const Index*>(args.keys);
  int64_t below = std::lower_bound(keys, keys + args.key_count, args.limit(begin)) - keys;
  if (args.kind == CountArgs::Keys::kOffsets) return spread_rows<Index>(args, begin, end, below);
  for (; begin < end; begin += kRowsAtOnce) {
    const int64_t until = std::min(begin + kRowsAtOnce, end);
    const Range entries{below, skip_below(keys, below, args.key_count, until)};
    if (entries.size() > 0 && entries.size() <= kShortRow * (until - begin)) {
      count_by_marks<Index>(args, begin, until, entries);
    } else {
      count_by_runs<Index>(args, begin, until, below);
    }
    below = entries.end;
  }
}

}  // namespace

void count_keys(const CountArgs& args) {
  parallel_for(args.keys_to_check(), kStreamingGrain, [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_INDEX(args.dtype, Index,
                             with_wide_vectors([&] { check_keys<Index>(args, begin, end); }));
  });
  // Among many keys, an output may take a search.
  constexpr int64_t kSearchGrain = 256;
  const int64_t grain = args.key_count < kStreamingGrain ? kStreamingGrain : kSearchGrain;
  parallel_for(args.out_count, grain, [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_INDEX(args.dtype, Index,
                             with_wide_vectors([&] { count<Index>(args, begin, end); }));
  });
}

}  // namespace torch_ext::ops::cpu
