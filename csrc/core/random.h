// Random numbers as pure functions of a seed and a counter, so that no thread keeps any state and
// the host and the device agree.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "torch_ext/kernel/access.h"

namespace torch_ext::ops {

struct Seed {
  uint64_t key;
  uint64_t stream;
};

TORCH_EXT_HOST_DEVICE inline Seed load_seed(const int64_t* words) {
  return {static_cast<uint64_t>(load_read_only(words)),
          static_cast<uint64_t>(load_read_only(words + 1))};
}

struct RandomBits {
  uint64_t low;
  uint64_t high;

  // Uniform in [0, bound), to within one part in 2^64.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t below(int64_t bound) const {
    const auto scale = static_cast<uint64_t>(bound);
    const uint64_t middle = high * scale;
    const bool carries = middle + multiply_high(low, scale) < middle;
    return static_cast<int64_t>(multiply_high(high, scale) + (carries ? 1 : 0));
  }

  // Uniform, above 0 and below 1. It comes from the bits that below() all but ignores.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE double fraction() const {
    return (static_cast<double>(low >> 12) + 0.5) * 0x1p-52;
  }
};

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
TORCH_EXT_HOST_DEVICE inline RandomBits philox(const Seed& seed, uint64_t counter) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32); };
  uint32_t words[] = {low(counter), high(counter), low(seed.stream), high(seed.stream)};
  TORCH_EXT_UNROLL
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * words[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words[0] = high(second) ^ words[1] ^ (low(seed.key) + round * 0x9E3779B9);
    words[1] = low(second);
    words[2] = high(first) ^ words[3] ^ (high(seed.key) + round * 0xBB67AE85);
    words[3] = low(first);
  }
  return {(uint64_t{words[1]} << 32) | words[0], (uint64_t{words[3]} << 32) | words[2]};
}

// Element `index` of a random permutation of [0, count), so that different indices never collide.
//
// A Feistel network permutes a grid that just covers the range, and is applied again to a result
// outside it. That is rare unless the range is tiny: a grid below 16 by 16 would not shuffle
// evenly.
TORCH_EXT_HOST_DEVICE inline int64_t shuffled(const Seed& seed, int64_t index, int64_t count) {
  constexpr int kLeastBits = 4;
  constexpr uint64_t kRounds = 12;
  const int x_bits = greater(index_bits(count) / 2, kLeastBits);
  const uint64_t x_mask = (uint64_t{1} << x_bits) - 1;
  const uint64_t height = greater<uint64_t>(((count - 1) >> x_bits) + 1, 1 << kLeastBits);
  const uint64_t key = scramble(scramble(seed.key) + seed.stream);
  const auto noise = [key](uint64_t round, uint64_t side) {
    return scramble(key + ((round << 32) | side)) >> 32;
  };
  uint64_t x = index & x_mask;
  uint64_t y = index >> x_bits;
  do {
    for (uint64_t round = 0; round < kRounds; round += 2) {
      x = (x + noise(round, y)) & x_mask;
      y += (noise(round + 1, x) * height) >> 32;
      if (y >= height) y -= height;
    }
    index = static_cast<int64_t>((y << x_bits) | x);
  } while (index >= count);
  return index;
}

}  // namespace torch_ext::ops
