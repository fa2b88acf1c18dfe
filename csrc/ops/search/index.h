// The indexes that plan.h describes, each as a view of one row of keys. Both fill a table, and
// then count the keys that are <= each probe's limit.
#pragma once

#include <cstdint>

#include "ops/search/steps.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops {

// For keys so few that the table holds them all. The last has the table's unused slot 0.
template <typename Key>
class WholeTable {
 public:
  TORCH_EXT_HOST_DEVICE WholeTable(const SearchArgs& args, const SearchPlan& plan,
                                   void* /*scratch*/, int64_t row)
      : shape_(plan.table),
        keys_(args.row<Key>(row)),
        length_(static_cast<uint32_t>(args.length)) {}

  TORCH_EXT_HOST_DEVICE void fill_table(Comparable<Key>* table, uint32_t first,
                                        uint32_t step) const {
    shape_.fill(table, first, step, [&](uint32_t i) { return load_read_only(keys_ + i); });
    if (first == 0) table[0] = keys_[length_ - 1];
  }

  template <typename Probe, int N>
  TORCH_EXT_HOST_DEVICE void count(const Comparable<Key>* table, const Probe (&probes)[N],
                                   int64_t (&counts)[N]) const {
    uint32_t at[N];
    shape_.count(table, probes, at);
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) counts[q] = table[0] <= probes[q].limit ? length_ : at[q];
  }

 private:
  const TableShape& shape_;
  const Key* keys_;
  uint32_t length_;
};

// What is known of a plan at compile time, so that the code for other plans costs no registers.
enum class Runs : uint8_t { kAny, kNotAimed, kOfTwo };

template <typename Key, Runs Known = Runs::kAny>
class Tree {
 public:
  TORCH_EXT_HOST_DEVICE Tree(const SearchArgs& args, const SearchPlan& plan, void* scratch,
                             int64_t row)
      : plan_(plan),
        length_(args.length),
        head_(static_cast<uint32_t>(elements_until_aligned(args.row<Key>(row), kRunAlignment))),
        body_(args.row<Key>(row) + head_),
        scratch_(static_cast<Key*>(scratch) + row * plan.scratch_size()) {}

  // For each index below plan.scratch_size(), in any order, before anything else.
  TORCH_EXT_HOST_DEVICE void build(uint32_t index) const {
    int level = 0;
    while (index >= plan_.level_start[level + 1]) ++level;
    const int64_t runs = int64_t{index - plan_.level_start[level] + 1} << (level * kFanOutBits);
    // Entries past the end repeat the last key, which keeps the level sorted.
    scratch_[index] = load_read_only(body_ + lesser(runs * run_size(), length_ - head_) - 1);
  }

  TORCH_EXT_HOST_DEVICE void fill_table(Comparable<Key>* table, uint32_t first,
                                        uint32_t step) const {
    const Key* source = depth() > 0 ? level(depth()) : body_ + run_size() - 1;
    const int64_t stride = depth() > 0 ? 1 : run_size();
    plan_.table.fill(table, first, step,
                     [&](uint32_t i) { return load_read_only(source + i * stride); });
  }

  template <typename Probe, int N>
  TORCH_EXT_HOST_DEVICE void count(const Comparable<Key>* table, const Probe (&probes)[N],
                                   int64_t (&counts)[N]) const {
    uint32_t at[N];
    plan_.table.count(table, probes, at);
    // Aiming leaves no registers for searching in pairs.
    const bool are_scattered = Known == Runs::kNotAimed && window_of(at).size() > kCloseEntries;
    TORCH_EXT_UNROLL_BY(1)
    for (int below = depth() - 1; below >= 0; --below) descend(below, probes, are_scattered, at);
    search_run(probes, at, are_scattered, counts);
  }

 private:
  static constexpr int kFanOutBits = fan_out_bits(sizeof(Key));
  // Of the table, among a warp's queries.
  static constexpr uint32_t kCloseEntries = 16;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t run_size() const {
    return Known == Runs::kOfTwo ? 2 : plan_.run_size;
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int depth() const {
    return Known == Runs::kOfTwo ? 0 : plan_.depth;
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t entries(int level) const {
    return plan_.runs >> (level * kFanOutBits);
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE const Key* level(int level) const {
    return scratch_ + plan_.level_start[level];
  }

  template <typename Probe, int N>
  TORCH_EXT_HOST_DEVICE void descend(int to_level, const Probe (&probes)[N], bool are_scattered,
                                     uint32_t (&at)[N]) const {
    const Key* nodes[N];
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) {
      nodes[q] = computed_once(level(to_level));
      at[q] *= kFanOut<Key>;
    }
    search_nodes(nodes, probes, are_scattered, at);
    TORCH_EXT_UNROLL
    for (uint32_t& entry : at) entry = lesser(entry, entries(to_level));
  }

  // `run` is the first run whose last key is above the limit; plan_.runs means the tail.
  template <typename Probe, int N>
  TORCH_EXT_HOST_DEVICE void search_run(const Probe (&probes)[N], const uint32_t (&run)[N],
                                        bool are_scattered, int64_t (&counts)[N]) const {
    const Key* starts[N];
    uint32_t at[N] = {};
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) {
      starts[q] = computed_once(body_ + uint64_t{lesser(run[q], plan_.runs - 1)} * run_size());
    }

    // Queries that lie close together share their runs, and then bisecting is cheaper.
    const bool may_aim = Known == Runs::kAny && plan_.aim;
    const Window window = may_aim ? window_of(run) : Window{};
    if (may_aim && window.size() > plan_.close_runs) {
      // Read now, while the descent's nodes are still in L1.
      Key before[N];
      Key last[N];
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q) {
        before[q] = load_read_only(level(0) + (greater(run[q], 1U) - 1));
        last[q] = load_read_only(level(0) + run[q]);
      }
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q) {
        at[q] = aim_in_run(starts[q], run_size(), before[q], last[q], probes[q].limit);
      }
    } else {
      if (may_aim) {
        const uint32_t runs = lesser(window.last + 1, plan_.runs) - window.first;
        prefetch_together(body_ + uint64_t{window.first} * run_size(), runs * run_size());
      }
      const uint32_t leaf_size = run_size() >= kFanOut<Key> ? kFanOut<Key> : 1;
      for (uint32_t step = run_size() / 2; step >= leaf_size; step /= 2) {
        bisect_step(starts, probes, step, at);
      }
      if (leaf_size > 1) search_nodes(starts, probes, are_scattered, at);
    }

    bool at_an_end = false;
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) {
      counts[q] = static_cast<int64_t>(uint64_t{run[q]} * run_size() + (head_ + at[q]));
      at_an_end |= run[q] == plan_.runs || (run[q] | at[q]) == 0;
    }
    if (!at_an_end) return;
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) {
      const bool in_tail = run[q] == plan_.runs;
      if (in_tail || counts[q] == head_) counts[q] = search_end(in_tail, probes[q].limit);
    }
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t search_end(bool tail, Comparable<Key> limit) const {
    const int64_t first = tail ? head_ + int64_t{plan_.runs} * run_size() : 0;
    const Key* keys = body_ - head_ + first;
    const auto size = static_cast<uint32_t>(tail ? length_ - first : head_);
    return first + partition_point(0U, size, [&](uint32_t i) { return keys[i] <= limit; });
  }

  const SearchPlan& plan_;
  int64_t length_;
  uint32_t head_;
  const Key* body_;
  Key* scratch_;
};

}  // namespace torch_ext::ops
