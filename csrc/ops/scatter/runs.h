// Reads the terms that were dealt to one bucket, with a whole block. For .cu files.
#pragma once

#include "ops/scatter/deal.h"

namespace torch_ext::ops {

// Consecutive terms of a run. Those that lie outside the run have the value 0.
struct TermPack {
  static constexpr int kSize = 4;

  float values[kSize];
  Pack<uint16_t, kSize> places;
  int run;  // within its batch
};

// A batch is a run for each lane to look up. Runs differ in length, so the lanes then share out the
// batch's packs. A team is the warps that share a batch: one, unless there are fewer batches than
// warps.
template <typename T, int Warps>
class Runs {
 public:
  static constexpr int kMostBatches = Buckets::kMostTerms / Buckets::kTile / kLanes;

  __device__ Runs(const Dealt<T>& dealt, uint32_t bucket) : dealt_(dealt), bucket_(bucket) {
    const auto least_batches = static_cast<int>(ceil_div(dealt.tiles, kLanes));
    teams_ = lesser(Warps, 1 << index_bits(least_batches));
    batches_ = static_cast<int>(ceil_div(least_batches, teams_)) * teams_;
  }

  [[nodiscard]] __device__ StridedRange batches_of_warp() const {
    return {warp() % teams_, batches_, teams_};
  }

  // Calls visit(pack) on this thread's share of the runs that `wanted` has a bit for. The whole
  // team must want the same.
  template <typename Visit>
  __device__ void for_each_pack(int batch, unsigned wanted, const Visit& visit) const {
    const Bounds own = (wanted >> lane_id() & 1) != 0 ? bounds_of(batch, lane_id()) : Bounds{};
    const int end_pack = (own.end + kSize - 1) / kSize;
    const int packs_so_far =
        sum_up_to_lane(own.begin == own.end ? 0 : end_pack - own.begin / kSize);
    const int packs = shuffle(packs_so_far, kLanes - 1);

    const auto load = [&](int pack) {
      int run = 0;
      TORCH_EXT_UNROLL
      for (int step = kLanes / 2; step > 0; step /= 2)
        run = advance_if(shuffle(packs_so_far, run + step - 1) <= pack, run, step);
      const int slot = (shuffle(end_pack - packs_so_far, run) + pack) * kSize;
      const uint32_t at = tile_of(batch, run) * Buckets::kTile + slot;
      return Loaded{load_mutable_pack<T, kSize>(dealt_.values + at),
                    load_mutable_pack<uint16_t, kSize>(dealt_.places + at), shuffle(own, run), slot,
                    run};
    };
    constexpr int kStep = kInFlight * kLanes;
    for (int first = warp() / teams_ * kStep; first < packs; first += Warps / teams_ * kStep) {
      const auto pack = [&](int k) { return first + k * kLanes + lane_id(); };
      Loaded loaded[kInFlight];
      TORCH_EXT_UNROLL
      for (int k = 0; k < kInFlight; ++k) loaded[k] = load(lesser(pack(k), packs - 1));
      TORCH_EXT_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (pack(k) < packs) visit(loaded[k].trimmed());
      }
    }
  }

 private:
  static constexpr int kSize = TermPack::kSize;
  static constexpr int kInFlight = 2;

  struct Bounds {
    uint16_t begin;
    uint16_t end;
  };

  struct Loaded {
    Pack<T, kSize> values;
    Pack<uint16_t, kSize> places;
    Bounds bounds;
    int slot;
    int run;

    [[nodiscard]] __device__ TermPack trimmed() const {
      TermPack pack{{}, places, run};
      TORCH_EXT_UNROLL
      for (int k = 0; k < kSize; ++k) {
        if (slot + k >= bounds.begin && slot + k < bounds.end)
          pack.values[k] = static_cast<float>(values.at[k]);
      }
      return pack;
    }
  };

  [[nodiscard]] __device__ static int warp() { return static_cast<int>(threadIdx.x / kLanes); }

  // Neighbouring tiles, which may all have a long run, go to different warps.
  [[nodiscard]] __device__ uint32_t tile_of(int batch, int run) const {
    return run * batches_ + batch;
  }

  [[nodiscard]] __device__ Bounds bounds_of(int batch, int run) const {
    if (tile_of(batch, run) >= dealt_.tiles) return {};
    const uint16_t* starts = dealt_.starts_of(tile_of(batch, run));
    return {starts[bucket_], starts[bucket_ + 1]};
  }

  const Dealt<T>& dealt_;
  uint32_t bucket_;
  int teams_;
  int batches_;
};

}  // namespace torch_ext::ops
