// Sorts each tile of a sum's terms by bucket. For .cu files.
#pragma once

#include <cub/block/block_scan.cuh>

#include "core/early_launch.h"
#include "core/warp.h"
#include "core/workspace.h"
#include "ops/scatter/atomic.h"
#include "ops/scatter/buckets.h"

namespace torch_ext::ops {

// A run is the terms that one tile has for one bucket, in no fixed order. After a tile's last run
// come those that have no cell: the padding, and any with a bad index.
template <typename T>
struct Dealt {
  Buckets buckets;
  uint32_t tiles;
  T* values;
  uint16_t* places;
  uint16_t* starts;  // of each run, within its tile
  uint8_t* tops;     // each tile's largest finite exponent

  [[nodiscard]] __device__ uint16_t* starts_of(uint32_t tile) const {
    const uint32_t first = tile * (buckets.size() + 1);
    return starts + first;
  }
};

template <typename T>
class Dealer {
 public:
  static constexpr int kBlock = 512;
  static constexpr int kSharedBytes = Buckets::kTile * (sizeof(T) + sizeof(uint16_t));

  __device__ Dealer(const Operands<T>& operands, uint32_t terms, const Dealt<T>& dealt,
                    uint32_t tile)
      : operands_(operands), dealt_(dealt), last_(terms - 1), tile_(tile) {}

  __device__ void deal() {
    __shared__ uint32_t counts[Buckets::kMostBuckets + 1];
    __shared__ uint32_t top;
    T* values = dynamic_shared<T>();
    auto* places = reinterpret_cast<uint16_t*>(values + Buckets::kTile);

    // The values are loaded last, as there are no registers to hold them until then.
    prefetch_to_l2(operands_.src + lesser(tile_ * Buckets::kTile + thread_ * kItems, last_));
    uint32_t keys[kItems];
    const IndexArray& index = operands_.targets.index;
    // Settled here, so that the targets need not be kept.
    const uint32_t bad_entry =
        only_here(index.is_int64 ? read_keys(static_cast<const int64_t*>(index.data), keys)
                                 : read_keys(static_cast<const int32_t*>(index.data), keys));
    for (int k = 0; k < kCountsEach; ++k) counts[thread_ + k * kBlock] = 0;
    if (thread_ == 0) top = 0;
    __syncthreads();

    uint32_t slots[kItems];
    TORCH_EXT_UNROLL
    for (int k = 0; k < kItems; ++k) slots[k] = atomicAdd(&counts[keys[k] >> 16], 1);
    __syncthreads();
    turn_into_starts(counts);
    __syncthreads();

    TORCH_EXT_UNROLL
    for (int k = 0; k < kItems; ++k) {
      slots[k] += counts[keys[k] >> 16];
      places[slots[k]] = static_cast<uint16_t>(keys[k]);
    }
    uint32_t largest = 0;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kItems; ++k) {
      const T value = load_read_only(operands_.src + lesser(element(k), last_));
      values[slots[k]] = value;
      largest = greater(largest, FixedSum::finite_exponent_of(static_cast<float>(value)));
    }
    raise_together(top, largest);
    __syncthreads();

    if (thread_ == 0) dealt_.tops[tile_] = static_cast<uint8_t>(top);
    write_out(values, dealt_.values);
    write_out(places, dealt_.places);
    if (bad_entry != kNone)
      static_cast<void>(operands_.targets.expect(index[bad_entry], bad_entry));
  }

 private:
  static constexpr int kItems = Buckets::kTile / kBlock;
  static constexpr int kCountsEach = (Buckets::kMostBuckets + 1) / kBlock;
  static constexpr uint32_t kNone = UINT32_MAX;
  static_assert(Buckets::kTile <= UINT16_MAX && (Buckets::kMostBuckets + 1) % kBlock == 0);

  [[nodiscard]] __device__ uint32_t element(int k) const {
    return tile_ * Buckets::kTile + k * kBlock + thread_;
  }

  // A key is a bucket above a place. Returns an entry whose index is bad, or kNone: reporting one
  // is a call, and would put the keys in local memory.
  template <typename Index>
  __device__ uint32_t read_keys(const Index* index, uint32_t (&keys)[kItems]) const {
    const auto width = static_cast<uint32_t>(operands_.width.value());
    uint32_t bad_entry = kNone;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kItems; ++k) {
      const uint32_t entry = operands_.width.divide(lesser(element(k), last_));
      const int64_t target = load_read_only(index + entry);
      const bool is_good = operands_.targets.allow(target);
      if (!is_good) bad_entry = entry;
      const Buckets::Home home = dealt_.buckets.home_of(static_cast<uint32_t>(target) * width +
                                                        (element(k) - entry * width));
      const bool has_cell = is_good && element(k) <= last_;
      keys[k] =
          computed_once(has_cell ? home.bucket << 16 | home.place : dealt_.buckets.size() << 16);
    }
    return bad_entry;
  }

  __device__ void turn_into_starts(uint32_t* counts) const {
    using Scan = cub::BlockScan<uint32_t, kBlock, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename Scan::TempStorage scan;
    uint32_t own[kCountsEach];
    const uint32_t first = thread_ * kCountsEach;
    for (int k = 0; k < kCountsEach; ++k) own[k] = counts[first + k];
    Scan(scan).ExclusiveSum(own, own);
    for (int k = 0; k < kCountsEach; ++k) {
      counts[first + k] = own[k];
      if (first + k <= dealt_.buckets.size()) dealt_.starts_of(tile_)[first + k] = own[k];
    }
  }

  template <typename Item>
  __device__ void write_out(const Item* sorted, Item* all_tiles) const {
    TORCH_EXT_UNROLL
    for (int k = 0; k < kItems / kPackSize<Item>; ++k) {
      const uint32_t slot = (k * kBlock + thread_) * kPackSize<Item>;
      store_pack(all_tiles + (tile_ * Buckets::kTile + slot), load_mutable_pack(sorted + slot));
    }
  }

  const Operands<T>& operands_;
  const Dealt<T>& dealt_;
  uint32_t last_;
  uint32_t tile_;
  // Or its addresses would be worked out before the loop over tiles, and spill.
  uint32_t thread_ = only_here(threadIdx.x);
};

template <typename T>
__global__ void __launch_bounds__(Dealer<T>::kBlock, 2)
    deal_kernel(TORCH_EXT_GRID_CONSTANT const Operands<T> operands, uint32_t terms,
                TORCH_EXT_GRID_CONSTANT const Dealt<T> dealt) {
  let_next_kernel_start();
  for (uint32_t tile = blockIdx.x; tile < dealt.tiles; tile += gridDim.x)
    Dealer<T>(operands, terms, dealt, tile).deal();
}

template <typename T>
Dealt<T> deal(const Operands<T>& operands, int64_t terms, const Buckets& buckets,
              Workspace& workspace, StreamHandle stream) {
  constexpr int kBlock = Dealer<T>::kBlock;
  const int64_t tiles = ceil_div(terms, Buckets::kTile);
  const auto [values, places, starts, tops] = workspace.take_each<T, uint16_t, uint16_t, uint8_t>(
      tiles * Buckets::kTile, tiles * Buckets::kTile, tiles * (buckets.size() + 1), tiles);
  const Dealt<T> dealt{buckets, static_cast<uint32_t>(tiles), values, places, starts, tops};
  launch(
      deal_kernel<T>,
      Vectorized(tiles * kBlock).block_range(kBlock, kBlock).shared_bytes(Dealer<T>::kSharedBytes),
      stream, operands, static_cast<uint32_t>(terms), dealt);
  return dealt;
}

}  // namespace torch_ext::ops
