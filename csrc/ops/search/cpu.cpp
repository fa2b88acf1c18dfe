// Sorted search on the CPU: the GPU's plan and indexes, with a table for each thread.
#include <algorithm>
#include <cstdint>
#include <memory>

#include "core/parallel.h"
#include "ops/search/index.h"
#include "ops/search/kernel.h"
#include "ops/search/queries.h"

namespace torch_ext::ops::cpu {
namespace {

// Queries side by side: enough to keep the memory system busy.
constexpr int64_t kGroup = 16;

SearchMachine search_machine(int threads) {
  return {.workers = threads,
          .table_bytes = 128 << 10,
          .free_slots = 1,
          .cache_bytes = 32 << 20,
          .tree_queries = 4096,
          .aims = false};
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

// Sorted queries fall just after the last answer. Where a whole group does, it skips the tree.
template <typename Key>
class TreeWithFinger : public Tree<Key> {
 public:
  TreeWithFinger(const SearchArgs& args, const SearchPlan& plan, void* scratch, int64_t row)
      : Tree<Key>(args, plan, scratch, row), keys_(args.row<Key>(row)), length_(args.length) {
    while (window_ < 2 * kGroup * (args.length / args.per_row.value())) window_ *= 2;
  }

  template <typename Probe, int N>
  void count(const Comparable<Key>* table, const Probe (&probes)[N], int64_t (&counts)[N]) {
    const auto in_window = [&](const Probe& probe) {
      return keys_[finger_ - 1] <= probe.limit && !(keys_[finger_ + window_ - 1] <= probe.limit);
    };
    if (finger_ > 0 && finger_ + window_ <= length_ && std::ranges::all_of(probes, in_window)) {
      const Key* starts[N];
      std::ranges::fill(starts, keys_);
      std::ranges::fill(counts, finger_);
      for (int64_t step = window_ / 2; step > 0; step /= 2)
        bisect_step(starts, probes, step, counts);
    } else {
      Tree<Key>::count(table, probes, counts);
    }
    finger_ = counts[N - 1];
  }

 private:
  const Key* keys_;
  int64_t length_;
  int64_t window_ = 4 * kGroup;
  int64_t finger_ = 0;
};

// Calls answer(queries) on each group of [begin, end), and then on each query left over.
template <typename Key, typename Answer>
void in_groups(const SearchArgs& args, int64_t begin, int64_t end, const Answer& answer) {
  for (; begin + kGroup <= end; begin += kGroup) answer(Queries<Key, kGroup, 1>(args, begin));
  for (; begin < end; ++begin) answer(Queries<Key, 1, 1>(args, begin));
}

template <typename Key, typename Index>
void search_by_index(const SearchArgs& args, const SearchPlan& plan, void* scratch, int64_t begin,
                     int64_t end) {
  const auto owner = std::make_unique_for_overwrite<Comparable<Key>[]>(plan.table.slots());
  Comparable<Key>* table = owner.get();
  const int64_t per_row = args.per_row.value();
  for (int64_t row = begin / per_row; row * per_row < end; ++row) {
    Index index(args, plan, scratch, row);
    index.fill_table(table, 0, 1);
    in_groups<Key>(args, greater(begin, row * per_row), lesser(end, (row + 1) * per_row),
                   [&](auto queries) { queries.answer_by_index(row, index, table); });
  }
}

// Queries [begin, end) of all rows, after build().
template <typename Key>
void answer(const SearchArgs& args, const SearchPlan& plan, void* scratch, int64_t begin,
            int64_t end) {
  switch (plan.method) {
    case SearchMethod::kBisection:
      in_groups<Key>(args, begin, end, [&](auto queries) {
        if (args.sorter.data != nullptr) return queries.answer_through_sorter();
        queries.template answer_by_bisection<int64_t>();
      });
      return;
    case SearchMethod::kWholeTable:
      search_by_index<Key, WholeTable<Key>>(args, plan, scratch, begin, end);
      return;
    case SearchMethod::kTree:
      search_by_index<Key, TreeWithFinger<Key>>(args, plan, scratch, begin, end);
      return;
  }
}

}  // namespace

void search(const SearchArgs& args, Workspace& workspace) {
  const SearchPlan plan = plan_search(args, search_machine(thread_count()));
  void* scratch = take_scratch(args, plan, workspace);
  parallel_for(args.rows * plan.scratch_size(), 4096, [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_KEY(args.key_dtype, Key, build<Key>(args, plan, scratch, begin, end));
  });
  parallel_for(args.queries(), 256, [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_KEY(args.key_dtype, Key, answer<Key>(args, plan, scratch, begin, end));
  });
}

}  // namespace torch_ext::ops::cpu
