// Drawing neighbours for a frontier, in three steps: Measure finds how many each row gives, Pick
// chooses them where choices depend on each other, and Read fills a slot for each.
//
// A draw is a function of the seed, the row's place in the frontier and the draw's number, so it is
// the same on every run, with any number of threads.
#pragma once

#include <cstdint>

#include "core/offsets.h"
#include "core/random.h"
#include "ops/sampling/frontier.h"
#include "ops/sampling/weighted.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops {

struct Population {
  Offsets offsets;
  IndexArray indices;
  int64_t cols;
  IndexArray ids;  // what to report in place of an entry's position, if anything
  Weights weights;
  const int64_t* times = nullptr;  // ascending in each row
};

struct Fanout {
  static constexpr int64_t kAll = -1;
  // Floyd's algorithm compares every pair of draws.
  static constexpr int64_t kMostForFloyd = 32;

  int64_t k;
  bool replace = false;
  bool latest = false;  // whether only the k latest entries may be drawn
};

struct Draw {
  struct Row {
    Range range;
    int64_t count;
  };

  Population graph;
  Frontier frontier;
  Fanout fanout;
  const int64_t* seed;
  uint64_t salt = 0;                   // tells apart the hops that share a seed
  const int64_t* deadlines = nullptr;  // for each tree, the latest time that it may see
  int64_t trees = 0;
  Row* rows = nullptr;
  // The first slot of each row. Without it, each has k slots, and a node of -1 is an empty row.
  int64_t* starts = nullptr;

  int64_t slots = 0;
  int64_t* keys = nullptr;
  int64_t* entries = nullptr;
  int64_t* owners = nullptr;  // optional: the row's place in the frontier's list
  int64_t padding = 0;        // the key of an unused slot, whose entry is -1

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_weighted() const {
    return graph.weights.data != nullptr && fanout.k != Fanout::kAll;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_by_floyd() const {
    return !is_weighted() && !fanout.replace && fanout.k > 0 && fanout.k <= Fanout::kMostForFloyd;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t first_slot(int64_t i) const {
    return starts != nullptr ? starts[i] : i * fanout.k;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Seed seed_of(int64_t i) const {
    const Seed shared = load_seed(seed);
    return {shared.key + salt, shared.stream + i};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE WeightedRow weighted(const Range& range) const {
    return {graph.weights, graph.offsets.entries, range};
  }
};

// For each row. A scan then turns the counts in `starts` into offsets.
struct Measure : Draw {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const Range range = frontier.has(i) ? candidates(frontier[i]) : Range{};
    rows[i] = {range, count_from(range)};
    if (starts == nullptr) return;
    if (i == 0) starts[0] = 0;
    starts[i + 1] = rows[i].count;
  }

 private:
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Range candidates(int64_t key) const {
    const int64_t node = frontier.keys.node(key);
    if (starts == nullptr && node == -1) return {};
    if (!TORCH_EXT_EXPECT(node >= 0 && node < graph.offsets.rows,
                          "torch_ext: the seed or row %lld is out of range for %lld rows", node,
                          graph.offsets.rows)) {
      return {};
    }
    Range range = graph.offsets.of(node);
    if (graph.times == nullptr) return range;
    const int64_t tree = frontier.keys.tree(key);
    if (!TORCH_EXT_EXPECT(tree >= 0 && tree < trees, "torch_ext: seed %lld has no time", tree)) {
      return {};
    }
    range.end = range.begin + upper_bound(graph.times + range.begin, range.size(), deadlines[tree]);
    if (fanout.latest && fanout.k != Fanout::kAll) {
      range.begin = greater(range.begin, range.end - fanout.k);
    }
    return range;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t count_from(const Range& range) const {
    if (fanout.k == Fanout::kAll) return range.size();
    const int64_t choices = is_weighted() ? weighted(range).count_positive(fanout.k) : range.size();
    return fanout.replace && choices > 0 ? fanout.k : lesser(choices, fanout.k);
  }
};

// For each row: a uniform subset in k steps, however long the row is (Bentley and Floyd, 1987).
struct PickUniformly : Draw {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const auto [range, count] = rows[i];
    if (count == range.size()) return;
    const Seed own = seed_of(i);
    int64_t* const out = entries + first_slot(i);
    int64_t taken[Fanout::kMostForFloyd];
    for (int64_t draw = 0; draw < count; ++draw) {
      const int64_t newest = range.size() - count + draw;
      const int64_t choice = philox(own, draw).below(newest + 1);
      bool is_taken = false;
      for (int64_t earlier = 0; earlier < draw; ++earlier) is_taken |= taken[earlier] == choice;
      taken[draw] = is_taken ? newest : choice;
      out[draw] = range.begin + taken[draw];
    }
  }
};

// For each row, by a team.
struct PickByWeight : Draw {
  double* scores;  // one for each slot

  template <typename Team>
  TORCH_EXT_HOST_DEVICE void operator()(Team& team, int64_t i) const {
    const Row row = rows[i];
    if (row.count == 0) return;
    const int64_t first = first_slot(i);
    if (fanout.replace) {
      weighted(row.range).draw_with_replacement(team, seed_of(i), entries + first, row.count);
    } else {
      weighted(row.range).draw_distinct(team, seed_of(i),
                                        {scores + first, entries + first, row.count});
    }
  }
};

// For a stretch of slots, so a row of a million entries is shared out like any other.
struct Read : Draw {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t begin, int64_t end) const {
    const int64_t capacity = frontier.capacity;
    int64_t i = starts == nullptr ? begin / fanout.k : upper_bound(starts + 1, capacity, begin);
    for (int64_t slot = begin; slot < end; ++slot) {
      while (i < capacity && first_slot(i + 1) <= slot) ++i;
      if (i < capacity && slot - first_slot(i) < rows[i].count) {
        fill(slot, i);
      } else {
        keys[slot] = padding;
        entries[slot] = -1;
      }
    }
  }

 private:
  TORCH_EXT_HOST_DEVICE void fill(int64_t slot, int64_t i) const {
    const int64_t position = position_for(slot, i);
    const int64_t col = graph.indices[position];
    const bool is_valid =
        TORCH_EXT_EXPECT(col >= 0 && col < graph.cols,
                         "torch_ext: indices[%lld] is %lld, out of range for %lld columns",
                         position, col, graph.cols);
    keys[slot] = frontier.keys.of(frontier.keys.tree(frontier[i]), is_valid ? col : 0);
    entries[slot] = graph.ids.data != nullptr ? graph.ids[position] : position;
    if (owners != nullptr) owners[slot] = frontier.first.get() + i;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t position_for(int64_t slot, int64_t i) const {
    if (is_weighted()) return entries[slot];
    const auto [range, count] = rows[i];
    const int64_t draw = slot - first_slot(i);
    if (fanout.replace && fanout.k != Fanout::kAll) {
      return range.begin + philox(seed_of(i), draw).below(range.size());
    }
    if (count == range.size()) return range.begin + draw;
    return is_by_floyd() ? entries[slot] : range.begin + shuffled(seed_of(i), draw, range.size());
  }
};

}  // namespace torch_ext::ops
