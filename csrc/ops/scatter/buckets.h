// How a long sum on a GPU shares its cells out to buckets, each of which fits in shared memory.
#pragma once

#include <cstdint>
#include <optional>

#include "core/layout.h"
#include "core/loop.h"
#include "torch_ext/launch/limits.h"

namespace torch_ext::ops {

// Neighbouring cells go to different buckets, since busy groups tend to have neighbouring ids.
struct Buckets {
  static constexpr int kTile = 8192;  // terms that are sorted by bucket together
  static constexpr int kMostBuckets = 1023;
  static constexpr int kWordsPerCell = 5;  // of 32 bits
  static constexpr int64_t kBytesPerCell = kWordsPerCell * sizeof(uint32_t);
  // The scratch memory is a copy of the terms, and two bytes more for each.
  static constexpr int64_t kMostTerms = 1 << 27;
  // With fewer cells, writing the results takes no time to speak of.
  static constexpr int64_t kFewestToClump = 1 << 18;

  struct Home {
    uint32_t bucket;
    uint32_t place;
  };

  Divisor count;
  uint32_t places;  // in each
  // Two to this power of cells stay together, so that their results are written together.
  int clump_bits;

  // None if atomics on global memory are the better way.
  static std::optional<Buckets> plan(int64_t entries, int64_t groups, int64_t width,
                                     const DeviceLimits& device) {
    if (entries <= kShortLoop || entries * width > kMostTerms || groups == 0) return std::nullopt;
    const int64_t cells = groups * width;
    // A clump of a wider row would put all the features of a busy group in one bucket.
    const int clump_bits = width == 1 && cells >= kFewestToClump ? 2 : 0;
    // The rest of shared memory is L1 cache, through which the loads must pass.
    const int64_t fewest = ceil_div(cells, device.shared_per_block_opt_in * 3 / 4 / kBytesPerCell);
    // Whole waves of blocks, less one if that is even: an odd count spreads ids whose stride is a
    // power of two.
    const int64_t waves = fewest / device.sm_count + 1;
    const int64_t count = (waves * device.sm_count - 1) | 1;
    if (count > kMostBuckets) return std::nullopt;
    const auto places = static_cast<uint32_t>(ceil_div(cells, count << clump_bits) << clump_bits);
    return Buckets{Divisor(count), places, clump_bits};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t size() const {
    return static_cast<uint32_t>(count.value());
  }
  [[nodiscard]] int64_t shared_bytes() const { return places * kBytesPerCell; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Home home_of(uint32_t cell) const {
    const uint32_t clump = cell >> clump_bits;
    const uint32_t turn = count.divide(clump);
    return {clump - turn * size(), cell - ((clump - turn) << clump_bits)};
  }
  // A bucket's last places may lie past the last cell.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t cell_at(Home home) const {
    const uint32_t turn = home.place >> clump_bits;
    return home.place + ((turn * size() + home.bucket - turn) << clump_bits);
  }
};

}  // namespace torch_ext::ops
