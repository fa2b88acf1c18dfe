// A few thousand sorted entries in fast memory, in breadth-first order: the children of slot s are
// 2s and 2s + 1. A bisection of a plain array sends a whole warp to one bank; here the first six
// steps have no conflict at all.
#pragma once

#include <cstdint>

#include "core/bits.h"

namespace torch_ext::ops {

class TableShape {
 public:
  TableShape() = default;

  TORCH_EXT_HOST_DEVICE explicit TableShape(uint32_t entries)
      : entries_(entries), height_(index_bits(int64_t{entries} + 1)) {}

  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t slots() const { return 1U << height_; }

  // Stores entry(i) for every `step`-th i from `first`. The last entry pads the table.
  template <typename Key, typename Entry>
  TORCH_EXT_HOST_DEVICE void fill(Key* table, uint32_t first, uint32_t step,
                                  const Entry& entry) const {
    constexpr uint32_t kInFlight = 8;
    for (uint32_t base = first + 1; base < slots(); base += kInFlight * step) {
      Key loaded[kInFlight];
      TORCH_EXT_UNROLL
      for (uint32_t i = 0; i < kInFlight; ++i)
        loaded[i] = entry(lesser(base + i * step, entries_) - 1);
      TORCH_EXT_UNROLL
      for (uint32_t i = 0; i < kInFlight; ++i) {
        const uint32_t rank = base + i * step;
        if (rank < slots()) table[(rank | slots()) >> (trailing_zeros(rank) + 1)] = loaded[i];
      }
    }
  }

  // How many entries are <= each probe's limit.
  template <typename Key, typename Probe, int N>
  TORCH_EXT_HOST_DEVICE void count(const Key* table, const Probe (&probes)[N],
                                   uint32_t (&counts)[N]) const {
    // Byte offsets save a shift in the hottest loop.
    constexpr uint32_t kSlot = sizeof(Key);
    const auto* bytes = reinterpret_cast<const char*>(table);
    uint32_t at[N];
    TORCH_EXT_UNROLL
    for (uint32_t& offset : at) offset = kSlot;
    TORCH_EXT_UNROLL_BY(1)
    for (int step = 0; step < height_; ++step) {
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q) {
        const Key key = *reinterpret_cast<const Key*>(bytes + at[q]);
        at[q] = advance_if(key <= probes[q].limit, 2 * at[q], kSlot);
      }
    }
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) counts[q] = lesser(at[q] / kSlot - slots(), entries_);
  }

 private:
  uint32_t entries_ = 0;
  int height_ = 0;
};

}  // namespace torch_ext::ops
