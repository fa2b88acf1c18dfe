// Whether every flag is set, without a sync.
#pragma once

#include <cstdint>
#include <type_traits>

#include "torch_ext/kernel/access.h"
#include "torch_ext/kernel/predicates.h"
#include "torch_ext/kernel/tiles.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext {
namespace detail {

// The result starts true, and any block may clear it. A lone block does both itself, which saves a
// small call its memset.
struct Verdict {
  bool* result;
  bool lone_block;

  __device__ void report(bool passed) const {
    const bool all_passed = __syncthreads_and(passed) != 0;
    if (threadIdx.x == 0 && (lone_block || !all_passed)) *result = all_passed;
  }
};

inline void set_true(bool* result, StreamHandle stream) {
  TORCH_EXT_CUDA_CHECK(cudaMemsetAsync(result, 1, sizeof(bool), stream));
}

inline constexpr int kScanPacksPerLane = 2;
using ScanTiles = Tiles<kScanPacksPerLane>;

// A span of loose elements alone still needs a tile.
template <typename T>
TORCH_EXT_HOST_DEVICE int64_t packs_to_scan(const PackedSpan<T>& span) {
  return greater<int64_t>(span.pack_count(), 1);
}

// Streaming loads spare the cache's dirty lines a write-back, but have 4% less bandwidth.
inline bool scan_should_stream(int64_t packs) {
  return packs * int64_t{kPackBytes} <= 8 * device_limits().l2_bytes;
}

// This lane's part of the tile that starts at pack `tile`.
template <typename Test>
__device__ bool tile_passes(const PackedSpan<const typename Test::Element>& span, int64_t tile,
                            bool streaming) {
  using Packed = typename Test::Packed;
  const int64_t first = tile + lane_id();
  decltype(Test::fault(Packed{})) faults = 0;
  if (first < span.loose_count()) faults = Test::fault(*span.loose(first));
  if (first >= span.pack_count()) return faults == 0;

  Packed packs[kScanPacksPerLane];
  TORCH_EXT_UNROLL
  for (int64_t i = 0; i < kScanPacksPerLane; ++i) {
    const auto* pack = reinterpret_cast<const Packed*>(
        span.pack(lesser(first + i * kLanes, span.pack_count() - 1)));
    packs[i] = streaming ? load_streaming(pack) : load_read_only(pack);
  }
  TORCH_EXT_UNROLL
  for (const Packed& pack : packs) faults |= Test::fault(pack);
  return faults == 0;
}

template <typename Test>
__global__ void all_of_kernel(PackedSpan<const typename Test::Element> span, bool streaming,
                              Verdict verdict) {
  bool passed = true;
  for (const int64_t tile : ScanTiles::of_warp(packs_to_scan(span)))
    passed &= tile_passes<Test>(span, tile, streaming);
  verdict.report(passed);
}

// One block, if one can do it all.
struct ScanSize {
  Vectorized operator()(int64_t threads) const {
    const int lone = threads <= 1024 ? static_cast<int>(threads) : 0;
    return lone > 0 ? Vectorized(threads).block_range(lone, lone) : Vectorized(threads);
  }
};

template <typename Test, typename Size = ScanSize>
void all_of(StreamHandle stream, int64_t count, const typename Test::Element* data, bool* result,
            const Size& size = {}) {
  require_range("count", count, 0);
  const PackedSpan<const typename Test::Element> span(data, count);
  const auto kernel = all_of_kernel<Test>;
  const LaunchConfig3D config =
      resolve(size_for(size, ScanTiles::threads(packs_to_scan(span))), kernel);
  require_range("the number of blocks", config.grid[0], 1);
  if (config.block[0] % kLanes != 0)
    throw ConfigError("all_true needs a block that is a multiple of 32");
  const Verdict verdict{result, config.grid[0] == 1};
  if (!verdict.lone_block) set_true(result, stream);
  launch(kernel, config, stream, span, scan_should_stream(span.pack_count()), verdict);
}

}  // namespace detail

// Writes to the device's `*result` whether no flag is 0; true for none. `size` is as in
// elementwise.h.
template <typename Flag, typename Size = detail::ScanSize>
void all_true(StreamHandle stream, int64_t count, const Flag* flags, bool* result,
              const Size& size = {}) {
  static_assert(std::is_integral_v<Flag> && sizeof(Flag) == 1, "a flag is bool, int8 or uint8");
  detail::all_of<detail::NonZero>(stream, count, reinterpret_cast<const uint8_t*>(flags), result,
                                  size);
}

}  // namespace torch_ext
