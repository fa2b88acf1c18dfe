#include <numeric>
#include <vector>

#include "core/parallel.h"
#include "ops/grouping/kernel.h"

namespace torch_ext::ops::cpu {
namespace {

template <typename Items>
void group(const Grouping<Items>& shared) {
  // A copy, which stores cannot alias.
  const Grouping<Items> grouping = shared;
  const auto item = [&](int32_t i) { return grouping.items.item(grouping.items.load(i), i); };
  std::vector<int32_t> next(size_t{1} + grouping.groups);
  for (int32_t i = 0; i < grouping.count; ++i) ++next[item(i).key];
  std::exclusive_scan(next.begin(), next.end(), grouping.indptr, 0);
  next.assign(grouping.indptr, grouping.indptr + next.size());
  for (int32_t i = 0; i < grouping.count; ++i) {
    const Item own = item(i);
    grouping.put(next[own.key]++, own, i);
  }
}

}  // namespace

template <typename Items>
void count_sort(const CountingSort<Items>& sort) {
  parallel_for(sort.count, sort.of[0].count < kStreamingGrain ? 2 : 1,
               [&](int64_t begin, int64_t end) {
                 for (int64_t which = begin; which < end; ++which) group(sort.of[which]);
               });
}

template void count_sort(const CountingSort<IndexItems>&);
template void count_sort(const CountingSort<EdgeItems>&);

}  // namespace torch_ext::ops::cpu
