// Sorted search on the CPU: the GPU's plan and indexes, with a table for each thread.
#pragma once

#include <cstdint>

#include "ops/search/index.h"
#include "ops/search/queries.h"

namespace torch_ext::ops::cpu {

inline constexpr int64_t kTableBytes = 16 << 10;

inline SearchMachine search_machine(int threads) {
  return {threads, kTableBytes, /*cache_bytes=*/int64_t{64} << 20, /*tree_queries=*/4096};
}

// Entries [begin, end) of the scratch of all rows.
template <typename Key>
void build(const SearchArgs& args, const SearchPlan& plan, void* scratch, int64_t begin,
           int64_t end) {
  const int64_t size = plan.scratch_size();
  for (int64_t row = begin / size; row * size < end; ++row) {
    const Tree<Key> tree(args, plan, scratch, row);
    const int64_t until = lesser(end - row * size, size);
    for (int64_t i = greater<int64_t>(begin - row * size, 0); i < until; ++i) {
      tree.build(static_cast<uint32_t>(i));
    }
  }
}

// Calls answer(queries) on groups that are large enough to keep the memory system busy.
template <typename Key, typename Answer>
void in_groups(const SearchArgs& args, int64_t begin, int64_t end, const Answer& answer) {
  constexpr int kGroup = 16;
  for (; begin + kGroup <= end; begin += kGroup) answer(Queries<Key, kGroup, 1>(args, begin));
  for (; begin < end; ++begin) answer(Queries<Key, 1, 1>(args, begin));
}

template <typename Key, typename Index>
void search_by_index(const SearchArgs& args, const SearchPlan& plan, void* scratch, int64_t begin,
                     int64_t end) {
  Key table[kTableBytes / sizeof(Key)];
  const int64_t per_row = args.per_row.value();
  for (int64_t row = begin / per_row; row * per_row < end; ++row) {
    const Index index(args, plan, scratch, row);
    index.fill_table(table, 0, 1);
    in_groups<Key>(args, greater(begin, row * per_row), lesser(end, (row + 1) * per_row),
                   [&](auto queries) { queries.answer_by_index(row, index, table); });
  }
}

// Queries [begin, end) of all rows, after build().
template <typename Key>
void search(const SearchArgs& args, const SearchPlan& plan, void* scratch, int64_t begin,
            int64_t end) {
  switch (plan.method) {
    case SearchMethod::kBisection:
      in_groups<Key>(args, begin, end,
                     [](auto queries) { queries.template answer_by_bisection<int64_t>(); });
      return;
    case SearchMethod::kWholeTable:
      search_by_index<Key, WholeTable<Key>>(args, plan, scratch, begin, end);
      return;
    case SearchMethod::kTree:
      search_by_index<Key, Tree<Key>>(args, plan, scratch, begin, end);
      return;
  }
}

}  // namespace torch_ext::ops::cpu
