// Random walks with the second-order bias of node2vec (Grover and Leskovec, 2016). Having come from
// one node, a walk weighs an entry by 1 / p if it leads back there, by 1 if that node has an entry
// for the same column, and by 1 / q otherwise.
#pragma once

#include <cstdint>

#include "core/offsets.h"
#include "core/random.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops {

// The columns ascend in each row.
struct Walks {
  // After this many rejections a step weighs its whole row, so no p or q makes it spin.
  static constexpr int kTries = 32;

  Offsets offsets;
  IndexArray indices;
  IndexArray starts;
  int64_t count;
  int64_t length;
  // The three weights, scaled so that the greatest is 1.
  double back;
  double near;
  double far;
  const int64_t* seed;
  int64_t* nodes;
  int64_t* entries;  // where each step's is stored, or -1 at a dead end. It may be null

  struct Place {
    int64_t node;
    Range row;
  };

  struct Walker {
    int64_t id;
    Seed own;
    Place previous;
    Place here;
  };

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_biased() const { return back != near || near != far; }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Walker start(int64_t i) const {
    const Seed shared = load_seed(seed);
    const Place first = place_of(starts[i]);
    nodes[i * (length + 1)] = first.node;
    return {i, {shared.key, shared.stream + i}, {}, first};
  }

  // The entry that a step takes, or -1 at a dead end.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t choose(const Walker& walker, int64_t step) const {
    const Range& row = walker.here.row;
    if (row.size() == 0) return -1;
    const int64_t counter = step * (kTries + 1);
    return is_biased() && step > 0 ? biased_entry(walker.previous, row, walker.own, counter)
                                   : row.begin + philox(walker.own, counter).below(row.size());
  }

  template <bool WithEntries>
  TORCH_EXT_HOST_DEVICE void follow(int64_t entry, Walker& walker, int64_t step) const {
    if (entry >= 0) {
      walker.previous = walker.here;
      walker.here = place_of(indices[entry]);
    }
    nodes[walker.id * (length + 1) + step + 1] = walker.here.node;
    if constexpr (WithEntries) entries[walker.id * length + step] = entry;
  }

 private:
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Place place_of(int64_t node) const {
    const bool exists = TORCH_EXT_EXPECT(
        node >= 0 && node < offsets.rows,
        "torch_ext.csr_random_walk: node %lld is out of range for %lld nodes", node, offsets.rows);
    return {node, exists ? offsets.of(node) : Range{}};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t first_from(const Range& row, int64_t col) const {
    return partition_point(row.begin, row.end, [&](int64_t at) { return indices[at] < col; });
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE double onward_weight(const Place& previous,
                                                           int64_t entry) const {
    if (near == far) return far;
    const int64_t col = indices[entry];
    const int64_t found = first_from(previous.row, col);
    return found < previous.row.end && indices[found] == col ? near : far;
  }

  // By rejection. The entries that lead back are weighed exactly and apart from the rest, so that a
  // small p does not raise the bound on the others.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t biased_entry(const Place& previous, const Range& row,
                                                           const Seed& own, int64_t counter) const {
    const Range returns{first_from(row, previous.node), first_from(row, previous.node + 1)};
    const int64_t others = row.size() - greater<int64_t>(returns.size(), 0);
    if (others == 0) return row.begin;
    const auto other = [&](int64_t j) {
      return row.begin + j < returns.begin ? row.begin + j : row.end - others + j;
    };
    const double of_returns = back * static_cast<double>(row.size() - others);
    const double bound = greater(near, far) * static_cast<double>(others);
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const RandomBits bits = philox(own, counter + attempt);
      const double height = bits.fraction() * (of_returns + bound) - of_returns;
      if (height < 0) return returns.begin;
      const int64_t entry = other(bits.below(others));
      if (height < onward_weight(previous, entry) * static_cast<double>(others)) return entry;
    }
    double total = of_returns;
    for (int64_t j = 0; j < others; ++j) total += onward_weight(previous, other(j));
    double left = philox(own, counter + kTries).fraction() * total - of_returns;
    if (left < 0) return returns.begin;
    for (int64_t j = 0; j + 1 < others; ++j) {
      left -= onward_weight(previous, other(j));
      if (left < 0) return other(j);
    }
    return other(others - 1);
  }
};

// For each walk.
template <bool WithEntries>
struct Walk : Walks {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    Walker walker = start(i);
    for (int64_t step = 0; step < length; ++step) {
      follow<WithEntries>(choose(walker, step), walker, step);
    }
  }
};

}  // namespace torch_ext::ops
