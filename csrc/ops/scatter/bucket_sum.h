// A FixedSum whose atomics are on shared memory: a block adds up the terms that were dealt to one
// bucket. For .cu files.
#pragma once

#include "ops/scatter/runs.h"

namespace torch_ext::ops {

inline constexpr int kBucketBlock = 1024;

// 64-bit words in shared memory, where only a 32-bit atomic add is one instruction.
struct SplitWords {
  uint32_t* low;
  uint32_t* high;

  __device__ SplitWords(uint32_t* memory, uint32_t count) : low(memory), high(memory + count) {}

  __device__ Word64 operator[](uint32_t place) const {
    return Word64{high[place]} << 32 | low[place];
  }

  __device__ void add(uint32_t place, Word64 word) const {
    const auto half = static_cast<uint32_t>(word);
    const bool carries = atomicAdd(low + place, half) > ~half;
    atomicAdd(high + place, static_cast<uint32_t>(word >> 32) + carries);
  }

  // Adds word_of(value, place) for each term.
  template <typename WordOf>
  __device__ void add(const TermPack& pack, const WordOf& word_of) const {
    Word64 word = 0;
    TORCH_EXT_UNROLL
    for (int k = 0; k < TermPack::kSize; ++k) {
      const uint32_t place = pack.places.at[k];
      word += word_of(pack.values[k], place);
      // Atomics on one cell take turns, so a busy cell's terms are added up here first.
      if (k + 1 < TermPack::kSize && pack.places.at[k + 1] == place) continue;
      if (word != 0) add(place, word);
      word = 0;
    }
  }
};

template <typename T>
__device__ void sum_bucket(const Operands<T>& operands, FixedSum::Scale scale,
                           const Dealt<T>& dealt, uint32_t bucket) {
  const Runs<T, kBucketBlock / kLanes> runs(dealt, bucket);
  // The other terms are mostly few, so only the runs that have any are read again.
  __shared__ unsigned runs_with_others[runs.kMostBatches];
  static_assert(runs.kMostBatches <= kBucketBlock);
  const uint32_t places = dealt.buckets.places;
  auto* shared = dynamic_shared<uint32_t>();
  const SplitWords large(shared, places);
  const SplitWords others(large.high + places, places);
  uint32_t* peaks = others.high + places;
  for (uint32_t i = threadIdx.x; i < places * Buckets::kWordsPerCell; i += kBucketBlock)
    shared[i] = 0;
  if (threadIdx.x < runs.kMostBatches) runs_with_others[threadIdx.x] = 0;
  __syncthreads();

  for (const int64_t batch : runs.batches_of_warp()) {
    unsigned seen = 0;
    runs.for_each_pack(batch, kAllLanes, [&](const TermPack& pack) {
      large.add(pack, [&](float value, uint32_t place) -> Word64 {
        if (!scale.is_other(value)) return scale.fixed(value, scale.top);
        raise_to(peaks + place, FixedSum::exponent_of(value));
        seen |= 1U << pack.run;
        return 0;
      });
    });
    if (seen != 0) atomicOr(runs_with_others + batch, seen);
  }
  __syncthreads();

  for (const int64_t batch : runs.batches_of_warp()) {
    runs.for_each_pack(batch, runs_with_others[batch], [&](const TermPack& pack) {
      others.add(pack, [&](float value, uint32_t place) {
        return scale.is_other(value) ? scale.word_of_other(value, peaks[place]) : 0;
      });
    });
  }
  __syncthreads();

  const int64_t cells = operands.cells();
  for (uint32_t place = threadIdx.x; place < places; place += kBucketBlock) {
    const uint32_t cell = dealt.buckets.cell_at({bucket, place});
    if (cell < cells)
      operands.out[cell] = static_cast<T>(scale.total(large[place], others[place], peaks[place]));
  }
  __syncthreads();
}

template <typename T>
__global__ void __launch_bounds__(kBucketBlock)
    bucket_sum_kernel(const Operands<T> operands, TORCH_EXT_GRID_CONSTANT const Dealt<T> dealt) {
  __shared__ uint32_t top_of_all;
  if (threadIdx.x == 0) top_of_all = 0;
  __syncthreads();
  wait_for_previous_kernel();
  uint32_t top = 0;
  for (uint32_t tile = threadIdx.x; tile < dealt.tiles; tile += blockDim.x)
    top = greater<uint32_t>(top, dealt.tops[tile]);
  raise_together(top_of_all, top);
  __syncthreads();

  const FixedSum::Scale scale{operands.term_bits, top_of_all};
  for (uint32_t bucket = blockIdx.x; bucket < dealt.buckets.size(); bucket += gridDim.x)
    sum_bucket(operands, scale, dealt, bucket);
}

template <typename T>
void sum_in_buckets(const Operands<T>& operands, int64_t terms, const Buckets& buckets,
                    Workspace& workspace, StreamHandle stream) {
  const Dealt<T> dealt = deal(operands, terms, buckets, workspace, stream);
  launch_early(bucket_sum_kernel<T>,
               Vectorized(buckets.count.value() * kBucketBlock)
                   .block_range(kBucketBlock, kBucketBlock)
                   .shared_bytes(buckets.shared_bytes()),
               stream, operands, dealt);
}

}  // namespace torch_ext::ops
