#pragma once

#include "core/cpu_steps.h"
#include "ops/spatial/cell_list.h"

namespace torch_ext::ops::cpu {

template <typename T>
void build(CellList& list, const Steps& steps) {
  Arrival* const arrivals = lay_out(list, steps.workspace).first;
  prepare<T>(list, steps);
  const Arrive<T> arrive{list, arrivals};
  for (int64_t i = 0; i < list.points.count; ++i) arrive(i);
  steps.scan(list.bucket_starts + 1, list.buckets);
  steps.each(list.points.count, Settle<T>{list, arrivals, nullptr});
}

// Finds pairs in the order in which the GPU does. The atoms of a bin share its stencil.
class PairFinder {
 public:
  explicit PairFinder(const CellList& list) : list_(list) {}

  // Calls take(candidates, count) on the pairs, some at a time, until it returns false.
  template <typename Take>
  void find(int64_t slot, const Take& take) {
    const Atom centre = list_.atoms[slot];
    const Bin& home = list_.locations[slot].bin;
    const int32_t stencil = list_.lattice_of(centre.graph).stencil_size();
    int count = 0;
    for (int32_t first = 0; first < stencil; first += kBins) {
      const int32_t bins = lesser(stencil - first, kBins);
      look_up({centre.graph, home, first}, bins);
      for (int32_t bin = 0; bin < bins; ++bin) {
        const auto [candidates, offset] = bins_[bin];
        for (int64_t i = 0; i < candidates.count; ++i) {
          const Candidate candidate = candidates.first.plus(i);
          const Atom& other = list_.atoms[candidate.slot()];
          // Without a branch, which would be mispredicted.
          found_[count] = candidate;
          count += int{list_.is_within(centre.position, other.position, offset)} &
                   int{other.graph == centre.graph} & int{!candidate.is_itself(slot)};
          if (count == kFound && !take(found_, std::exchange(count, 0))) return;
        }
      }
    }
    take(found_, count);
  }

  bool may_go_on(int64_t more_pairs) {
    untallied_ += more_pairs;
    return untallied_ < CellList::kTallyStep || list_.add_to_tally(std::exchange(untallied_, 0));
  }

 private:
  static constexpr int32_t kBins = 128;
  static constexpr int kFound = 256;

  struct Key {
    int32_t graph;
    Bin home;
    int32_t first;
  };

  struct NearbyBin {
    Candidates candidates;
    Vector offset;
  };

  void look_up(const Key& key, int32_t bins) {
    if (std::memcmp(&key, &key_, sizeof(Key)) == 0) return;
    key_ = key;
    for (int32_t bin = 0; bin < bins; ++bin) {
      const Candidates candidates = list_.candidates(key.graph, key.home, key.first + bin);
      bins_[bin] = {candidates, list_.lattice_of(key.graph).offset_of(candidates.first.image())};
    }
  }

  CellList list_;
  int64_t untallied_ = 0;
  Key key_{-1, {}, 0};
  NearbyBin bins_[kBins] = {};
  Candidate found_[kFound] = {};
};

// Calls visit(finder, slot) for each slot.
template <typename Visit>
void for_each_atom(const CellList& list, const Visit& visit) {
  parallel_for(list.points.count, 128, [&](int64_t begin, int64_t end) {
    PairFinder finder(list);
    for (int64_t slot = begin; slot < end && !list.faults.any(); ++slot) visit(finder, slot);
  });
}

inline void count_rows(const CellList& list) {
  for_each_atom(list, [&](PairFinder& finder, int64_t slot) {
    int64_t total = 0;
    finder.find(slot, [&](const Candidate* /*pairs*/, int count) {
      total += count;
      return finder.may_go_on(count);
    });
    list.starts[list.atoms[slot].id + 1] = total;
  });
}

inline void write_rows(const CellList& list, const PairList& out) {
  for_each_atom(list, [&](PairFinder& finder, int64_t slot) {
    int64_t at = list.starts[list.atoms[slot].id];
    finder.find(slot, [&](const Candidate* pairs, int count) {
      for (int i = 0; i < count && at < out.capacity; ++i) list.write(out, at++, slot, pairs[i]);
      return at < out.capacity;
    });
  });
}

}  // namespace torch_ext::ops::cpu
