#include <atomic>
#include <cstdint>

#include "core/compact.h"
#include "core/parallel.h"
#include "core/permutation.h"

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
    uint64_t sum = 0;
    for (int64_t i = begin; i < end; ++i) sum += ids.term(i);
    total += sum;
  });
  ids.expect_sum(total);
}

}  // namespace torch_ext::ops::cpu
