#include <algorithm>
#include <cstdint>

#include "core/parallel.h"
#include "core/simd.h"
#include "ops/offsets/kernel.h"

namespace torch_ext::ops::cpu {
namespace {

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

// Outputs [begin, end), a run of equal ones at a time. Whatever the keys, a run is one output
// or more.
template <typename Index>
void count(const CountArgs& args, int64_t begin, int64_t end) {
  const auto* keys = static_cast<const Index*>(args.keys);
  auto* out = static_cast<Index*>(args.out);
  int64_t below = std::lower_bound(keys, keys + args.key_count, args.limit(begin)) - keys;
  while (begin < end) {
    below = skip_below(keys, below, args.key_count, args.limit(begin));
    const int64_t next_key = below == args.key_count ? INT64_MAX : keys[below];
    const int64_t run_end =
        std::clamp(next_key, args.limit(begin), args.limit(end - 1)) + 1 - args.limit(0);
    std::fill(out + begin, out + run_end, static_cast<Index>(args.result(below)));
    begin = run_end;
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
