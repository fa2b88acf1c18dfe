#include <atomic>
#include <cstdint>

#include "core/compact.h"
#include "core/parallel.h"
#include "core/permutation.h"
#include "core/simd.h"

namespace torch_ext::ops::cpu {

void compact(const CompactArgs& args, Workspace& /*workspace*/) {
  int64_t kept = 0;
  for (int64_t i = 0; i < args.count; ++i) {
    args.kept_before.store(i, kept);
    if (args.keep[i]) args.kept.store(kept++, args.values[i]);
  }
  args.kept_before.store(args.count, kept);
  for (int64_t i = kept; i < args.count; ++i) args.kept.store(i, 0);
}

void check_permutation(const Permutation& ids, Workspace& /*workspace*/) {
  std::atomic<uint64_t> total = 0;
  parallel_for(ids.count, kStreamingGrain, [&](int64_t begin, int64_t end) {
    const auto sum_of = [&](const auto* all) {
      // Without an exit, so that it vectorises.
      uint64_t sum = 0;
      uint32_t is_outside = 0;
      const auto count = static_cast<uint32_t>(ids.count);
      for (int64_t i = begin; i < end; ++i) {
        sum += Permutation::term(all[i], i);
        is_outside |= all[i] >= count ? 1 : 0;
      }
      for (int64_t i = begin; is_outside != 0 && i < end; ++i) static_cast<void>(ids[i]);
      return sum;
    };
    total += with_wide_vectors([&] {
      return ids.ids.is_int64 ? sum_of(static_cast<const uint64_t*>(ids.ids.data))
                              : sum_of(static_cast<const uint32_t*>(ids.ids.data));
    });
  });
  ids.expect_sum(total);
}

}  // namespace torch_ext::ops::cpu
