// The shared memory in which a warp stages its span, and how long a span a device has room for.
// For .cu files.
#pragma once

#include <cstdint>

#include "core/warp.h"
#include "engine/tuning.h"
#include "torch_ext/kernel/pack.h"
#include "torch_ext/launch/residency.h"

namespace torch_ext::ops {

using tuning::kLongestSpan;
using tuning::kRun;
using tuning::kWarpsPerBlock;

inline constexpr int kTileSize = kLanes * kRun;
inline constexpr int kWalkBlock = kWarpsPerBlock * kLanes;
static_assert(kLongestSpan % kTileSize == 0 && tuning::kLeastRoom % kTileSize == 0);

// One warp's. The marks of its span follow it, in whole tiles.
struct alignas(kPackBytes) Staging {
  uint32_t sources[kTileSize];
  uint32_t ids[kTileSize];

  TORCH_EXT_HOST_DEVICE uint16_t* marks() { return reinterpret_cast<uint16_t*>(this + 1); }

  TORCH_EXT_HOST_DEVICE static constexpr unsigned bytes_for(unsigned span_length) {
    constexpr unsigned kOwn = sizeof(Staging);
    constexpr unsigned kOfTile = kTileSize * sizeof(uint16_t);
    return kOwn + (span_length + kTileSize - 1) / kTileSize * kOfTile;
  }
};

constexpr int64_t staging_bytes_per_block(int span_length) {
  return int64_t{kWarpsPerBlock} * Staging::bytes_for(span_length);
}

// The longest span that leaves as many blocks on an SM as kLeastRoom would, or enough of them. An
// SM of a T4 has 64 KiB, and one of an H100 228.
inline int longest_span(const DeviceLimits& device, const KernelLimits& kernel) {
  const auto blocks = [&](int span_length) {
    return resident_blocks(device, kernel, kWalkBlock, staging_bytes_per_block(span_length));
  };
  const int wanted = lesser(blocks(tuning::kLeastRoom), tuning::kEnoughBlocksPerSm);
  int length = kLongestSpan;
  while (blocks(length) < wanted) length -= kTileSize;
  return length;
}

}  // namespace torch_ext::ops
