#pragma once

#include "core/cpu_steps.h"
#include "core/simd.h"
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

// Finds pairs in the GPU's order, and in its way: the atoms that share a bin are served together,
// from one copy of some of their candidates.
template <bool Writes>
class PairFinder {
 public:
  PairFinder(const CellList& list, const PairList& out) : list_(list), out_(out) {}

  void find_for(Span slots) {
    while (slots.size() > 0 && !list_.faults.any()) {
      mates_ = {slots.begin, slots.begin + 1};
      while (mates_.end < slots.end && mates_.size() < kMostMates &&
             list_.home_of(mates_.end) == list_.home_of(mates_.begin)) {
        ++mates_.end;
      }
      serve_mates();
      slots.begin = mates_.end;
    }
  }

 private:
  static constexpr int kMostMates = 64;
  static constexpr int kMostHeld = 128;

  void serve_mates() {
    const Home home = list_.home_of(mates_.begin);
    const Lattice& lattice = list_.lattice_of(home.graph);
    for (int mate = 0; mate < mates_.size(); ++mate) {
      next_[mate] = Writes ? list_.starts[list_.atoms[mates_.begin + mate].id] : 0;
    }
    for (int32_t which = 0; which < lattice.stencil_size(); ++which) {
      const Candidates candidates = list_.candidates(home, which);
      const Vector offset = lattice.offset_of(candidates.first.image());
      for (int64_t i = 0; i < candidates.count; ++i) {
        const Candidate candidate = candidates.first.plus(i);
        const Atom& other = list_.atoms[candidate.slot()];
        if (other.graph != home.graph) continue;
        for (int axis = 0; axis < 3; ++axis) {
          positions_[axis][held_] = other.position[axis];
          offsets_[axis][held_] = offset[axis];
        }
        words_[held_++] = candidate.word;
        if (held_ == kMostHeld && !compare_with_held()) return;
      }
    }
    compare_with_held();
    for (int mate = 0; !Writes && mate < mates_.size(); ++mate) {
      list_.starts[list_.atoms[mates_.begin + mate].id + 1] = next_[mate];
    }
  }

  // False if counting should stop.
  bool compare_with_held() {
    const int held = std::exchange(held_, 0);
    for (int mate = 0; mate < mates_.size(); ++mate) {
      const int32_t slot = mates_.begin + mate;
      const Vector centre = list_.atoms[slot].position;
      const uint64_t itself = Candidate::of(slot, {}).word;
      int64_t is_pair[kMostHeld];
      int64_t count = 0;
      for (int i = 0; i < held; ++i) {
        const Vector position{{positions_[0][i], positions_[1][i], positions_[2][i]}};
        const Vector offset{{offsets_[0][i], offsets_[1][i], offsets_[2][i]}};
        is_pair[i] = all_hold(words_[i] != itself, list_.is_within(centre, position, offset));
        count += is_pair[i];
      }
      if constexpr (Writes) {
        // Packed without a branch, which would be mispredicted.
        uint64_t pairs[kMostHeld];
        for (int64_t i = 0, at = 0; i < held; at += is_pair[i++]) pairs[at] = words_[i];
        for (int64_t i = 0; i < lesser(count, out_.capacity - next_[mate]); ++i) {
          list_.write(out_, next_[mate] + i, slot, {pairs[i]});
        }
      }
      next_[mate] += count;
      untallied_ += Writes ? 0 : count;
    }
    return untallied_ < CellList::kTallyStep || list_.add_to_tally(std::exchange(untallied_, 0));
  }

  CellList list_;
  PairList out_;
  int64_t untallied_ = 0;
  Span mates_{};
  int64_t next_[kMostMates] = {};
  int held_ = 0;
  double positions_[3][kMostHeld] = {};
  double offsets_[3][kMostHeld] = {};
  uint64_t words_[kMostHeld] = {};
};

template <bool Writes>
void find_pairs(const CellList& list, const PairList& out) {
  parallel_for(list.points.count, 128, [&](int64_t begin, int64_t end) {
    with_wide_vectors([&] {
      PairFinder<Writes>(list, out).find_for(
          {static_cast<int32_t>(begin), static_cast<int32_t>(end)});
    });
  });
}

}  // namespace torch_ext::ops::cpu
