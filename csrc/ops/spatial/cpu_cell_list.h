#pragma once

#include <algorithm>
#include <bit>
#include <span>

#include "core/cpu_steps.h"
#include "core/simd.h"
#include "ops/spatial/cell_list.h"
#include "ops/spatial/cpu_masks.h"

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

// The bins of a stencil that hold atoms, some at a time. Listing them before they are read keeps
// the hashing free of branches, which matters where atoms are sparse.
class NearbyBins {
 public:
  static constexpr int32_t kUsualStencil = 27;

  struct Occupied {
    Span slots;
    Image image;
  };

  // Of the kUsualStencil bins from `first` on.
  std::span<const Occupied> list(const CellList& cells, const Home& home, int32_t first) {
    const Lattice& lattice = cells.lattice_of(home.graph);
    size_t count = 0;
    const auto add = [&](const Lattice::Nearby& nearby) {
      const int32_t* bounds = cells.bucket_starts + cells.bucket_of(home.graph, nearby.bin);
      bins_[count] = {{bounds[0], bounds[1]}, nearby.image};
      count += bounds[0] < bounds[1] ? 1 : 0;
    };
    if (lattice.stencil_size() > kUsualStencil) {
      const int32_t end = lesser(first + kUsualStencil, lattice.stencil_size());
      for (int32_t which = first; which < end; ++which) add(lattice.nearby(home.bin, which));
      return {bins_, count};
    }
    // The cube's diagonal takes every step along every axis.
    Lattice::Nearby diagonal[3];
    for (int i = 0; i < 3; ++i) diagonal[i] = lattice.nearby(home.bin, i * (1 + 3 + 9));
    for (const auto& z : diagonal) {
      for (const auto& y : diagonal) {
        for (const auto& x : diagonal) {
          add({{{x.bin[0], y.bin[1], z.bin[2]}}, {{x.image[0], y.image[1], z.image[2]}}});
        }
      }
    }
    return {bins_, count};
  }

 private:
  Occupied bins_[kUsualStencil] = {};
};

// Finds pairs in the GPU's order, and in its way: the atoms that share a bin are served together,
// from one copy of some of their candidates.
template <bool Writes>
class PairFinder {
 public:
  PairFinder(const CellList& list, const PairList& out) : list_(list), out_(out) {}

  void find_for(Span slots) {
    while (slots.size() > 0 && !list_.faults.any()) {
      const Home home = list_.home_of(slots.begin);
      const int32_t bucket_end = list_.bucket_starts[list_.bucket_of(home.graph, home.bin) + 1];
      // At least one, since with a cutoff of 0 an atom is not in its bin's bucket.
      const int count = std::clamp(lesser(bucket_end, slots.end) - slots.begin, 1, kMaskBits);
      // Bins that share a bucket have their atoms interleaved.
      for (uint64_t waiting = ~uint64_t{0} >> (kMaskBits - count); waiting != 0;) {
        if (!serve_mates(take_mates(slots.begin, waiting))) return;
      }
      slots.begin += count;
    }
  }

 private:
  static constexpr int kMaskBits = 64;
  static constexpr int kMostHeld = 128;

  struct Mate {
    int32_t slot;
    int32_t id;
    int64_t next;  // its place in the output, or its count so far
  };

  std::span<Mate> mates() { return {mates_, mate_count_}; }

  // `waiting` has a bit for each slot from `first`. Takes out those of one bin, and returns it.
  Home take_mates(int32_t first, uint64_t& waiting) {
    const Home home = list_.home_of(first + std::countr_zero(waiting));
    mate_count_ = 0;
    for (uint64_t rest = waiting; rest != 0; rest &= rest - 1) {
      const int32_t slot = first + std::countr_zero(rest);
      if (list_.home_of(slot) != home) continue;
      waiting ^= rest & -rest;
      const int32_t id = list_.atoms[slot].id;
      mates_[mate_count_++] = {slot, id, Writes ? list_.starts[id] : 0};
    }
    return home;
  }

  // False if counting should stop.
  bool serve_mates(const Home& home) {
    const Lattice& lattice = list_.lattice_of(home.graph);
    int held = 0;
    for (int32_t first = 0; first < lattice.stencil_size(); first += NearbyBins::kUsualStencil) {
      for (const auto [slots, image] : nearby_.list(list_, home, first)) {
        const Candidate in_image = Candidate::of(0, image);
        const Vector offset = in_image.is_shifted() ? lattice.offset_of(image) : Vector{};
        for (int32_t slot = slots.begin; slot < slots.end; ++slot) {
          if (list_.atoms[slot].graph != home.graph) continue;
          hold(held++, in_image.plus(slot), image, offset);
          if (held == kMostHeld && !compare_with_held(std::exchange(held, 0))) return false;
        }
      }
    }
    const bool goes_on = compare_with_held(held);
    if constexpr (!Writes) {
      for (const Mate& mate : mates()) list_.starts[mate.id + 1] = mate.next;
    }
    return goes_on;
  }

  void hold(int place, const Candidate& candidate, const Image& image, const Vector& offset) {
    const Atom& atom = list_.atoms[candidate.slot()];
    words_[place] = candidate.word;
    for (int axis = 0; axis < 3; ++axis) {
      positions_[axis][place] = atom.position[axis];
      offsets_[axis][place] = offset[axis];
    }
    if constexpr (Writes) {
      const Image& wraps = list_.locations[candidate.slot()].wraps;
      ids_[place] = atom.id;
      for (int axis = 0; axis < 3; ++axis) shifts_[place][axis] = image[axis] - wraps[axis];
    }
  }

  // False if counting should stop.
  bool compare_with_held(int held) {
    for (Mate& mate : mates()) {
      const Vector centre = list_.atoms[mate.slot].position;
      const uint64_t itself = Candidate::of(mate.slot, {}).word;
      const auto is_pair = [&](int64_t i) {
        const Vector position{{positions_[0][i], positions_[1][i], positions_[2][i]}};
        const Vector offset{{offsets_[0][i], offsets_[1][i], offsets_[2][i]}};
        return all_hold(words_[i] != itself, list_.is_within(centre, position, offset));
      };
      if constexpr (Writes) {
        for (int first = 0; first < held; first += kMaskBits) {
          const auto from_first = [&](int64_t i) { return is_pair(first + i); };
          write(mate, first, mask_of<uint64_t>(lesser(held - first, kMaskBits), from_first));
        }
      } else {
        int64_t count = 0;
        for (int i = 0; i < held; ++i) count += is_pair(i);
        mate.next += count;
        untallied_ += count;
      }
    }
    return untallied_ < CellList::kTallyStep || list_.add_to_tally(std::exchange(untallied_, 0));
  }

  // `pairs` has a bit for each candidate that is held from `first` on.
  void write(Mate& mate, int first, uint64_t pairs) const {
    // Copies, which the stores cannot alias.
    const PairList out = out_;
    const Image wraps = list_.locations[mate.slot].wraps;
    auto [slot, id, at] = mate;
    for (; pairs != 0 && at < out.capacity; pairs &= pairs - 1, ++at) {
      const int place = first + std::countr_zero(pairs);
      out.row[at] = id;
      out.col[at] = ids_[place];
      for (int axis = 0; axis < 3; ++axis) out.shift[at][axis] = shifts_[place][axis] + wraps[axis];
    }
    mate.next = at;
  }

  CellList list_;
  PairList out_;
  NearbyBins nearby_;
  int64_t untallied_ = 0;
  Mate mates_[kMaskBits] = {};
  size_t mate_count_ = 0;
  alignas(32) double positions_[3][kMostHeld] = {};
  double offsets_[3][kMostHeld] = {};
  uint64_t words_[kMostHeld] = {};
  int32_t ids_[kMostHeld] = {};
  Image shifts_[kMostHeld] = {};  // without the mate's own wraps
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
