// A hash index that answers nearly every lookup from one sector of memory.
//
// A cell's number is scrambled by a bijection and multiplied by twice the number of buckets. The
// top of the product picks the bucket, and the rest is the cell's base. Two cells of a bucket have
// bases at least that multiplier apart, which leaves room between them for any id. So one word,
// base + id, holds both, exactly.
//
// A bucket keeps its four smallest words, in order. A cell that was crowded out is found in its
// sorted row, so there is no probing, and the table does not depend on the order of insertion.
#pragma once

#include <cstdint>

#include "core/atomic.h"
#include "core/bits.h"
#include "core/cells.h"
#include "torch_ext/kernel/csr.h"

namespace torch_ext::ops {

struct HashIndex {
  static constexpr int kSlots = 4;
  static constexpr uint64_t kEmpty = ~uint64_t{0};
  static constexpr int64_t kCrowdedOut = -2;

  struct Place {
    int64_t first_slot;
    uint64_t base;
  };

  const uint64_t* slots = nullptr;
  int64_t buckets = 0;  // at least half the number of entries
  int64_t rows = 0;
  int64_t cols = 0;  // as many as a matrix of these rows may have

  // 24 bytes an entry, at which about one lookup in a hundred goes on to the row.
  template <typename Int>
  static Int buckets_for(const Int& entries) {
    return entries * 3 / 4 + 1;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool covers(int64_t col) const {
    return col >= 0 && col < cols;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Place place(int64_t row, int64_t col) const {
    const uint64_t cell = static_cast<uint64_t>(col) * rows + row;
    const uint64_t hash = scramble<kCellBits>(cell) << (64 - kCellBits);
    return {static_cast<int64_t>(multiply_high(hash, buckets)) * kSlots, (hash * buckets) >> 1};
  }

  // The id, kAbsent or kCrowdedOut.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t find(const Place& place) const {
    const auto bucket = load_pack<uint64_t, kSlots>(slots + place.first_slot);
    int64_t found = bucket.at[kSlots - 1] < place.base ? kCrowdedOut : kAbsent;
    TORCH_EXT_UNROLL
    for (const uint64_t word : bucket.at) {
      const uint64_t id = word - place.base;
      if (id < 2 * static_cast<uint64_t>(buckets)) found = static_cast<int64_t>(id);
    }
    return found;
  }
};

// Any number of threads may insert at once.
TORCH_EXT_HOST_DEVICE inline void insert_word(uint64_t* bucket, uint64_t word) {
  for (int slot = 0; slot < HashIndex::kSlots && word != HashIndex::kEmpty; ++slot) {
    word = greater(keep_smaller(bucket + slot, word), word);
  }
}

}  // namespace torch_ext::ops
