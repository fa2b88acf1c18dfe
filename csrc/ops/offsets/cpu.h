#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/offsets/kernel.h"

namespace torch_ext::ops::cpu {

// Keys [begin, end).
template <typename Index>
void check_keys(const CountArgs& args, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) args.check_key<Index>(i);
}

// Outputs [begin, end), a run of equal ones at a time. The keys have been checked.
template <typename Index>
void count(const CountArgs& args, int64_t begin, int64_t end) {
  const auto* keys = static_cast<const Index*>(args.keys);
  auto* out = static_cast<Index*>(args.out);
  int64_t below = std::lower_bound(keys, keys + args.key_count, args.limit(begin)) - keys;
  while (begin < end) {
    while (below < args.key_count && keys[below] < args.limit(begin)) ++below;
    const int64_t run_end =
        below == args.key_count ? end : std::min(end, keys[below] + 1 - args.limit(0));
    std::fill(out + begin, out + run_end, static_cast<Index>(args.result(below)));
    begin = run_end;
  }
}

}  // namespace torch_ext::ops::cpu
