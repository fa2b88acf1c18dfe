// Many scattered queries, of keys that overflow the cache, each wait for DRAM. So a GPU first sorts
// each chunk of them roughly. The n-th tiles of all the chunks then fall among the same few keys,
// and are answered together. The results are put back afterwards. For .cu files.
#pragma once

#include <cstdint>

#include "core/warp.h"
#include "ops/search/args.h"
#include "ops/search/probe.h"
#include "ops/search/table.h"

namespace torch_ext::ops {

struct Presort {
  static constexpr int kBlock = 512;
  static constexpr int kPerThread = 16;
  static constexpr int kChunk = kBlock * kPerThread;
  static constexpr int kBuckets = 128;
  // At a time, which bounds the scratch.
  static constexpr int64_t kMostQueries = 1 << 24;
  // Of shared memory, for 8-byte values or results and the buckets.
  static constexpr int kMostBytes = 8 * kChunk + 16 * kBuckets;

  void* values;      // of the keys' dtype
  uint16_t* places;  // where each query went in its chunk
  // False if the queries were close enough together as they came. Nothing else is then written.
  bool* is_used;
};

// This thread's part of a chunk: calls visit(k, place in the chunk).
template <typename Visit>
__device__ void for_each_in_chunk(int64_t queries_left, const Visit& visit) {
  const auto left = static_cast<int>(lesser<int64_t>(queries_left, Presort::kChunk));
  TORCH_EXT_UNROLL
  for (int k = 0; k < Presort::kPerThread; ++k) {
    const int place = k * Presort::kBlock + static_cast<int>(threadIdx.x);
    if (place < left) visit(k, place);
  }
}

__device__ inline StridedRange chunks_of_block(int64_t queries) {
  return {int64_t{blockIdx.x} * Presort::kChunk, queries, int64_t{gridDim.x} * Presort::kChunk};
}

// Equal shares of the keys. The order within one may differ from run to run, and no result does.
template <typename Key>
struct Buckets {
  Key splitters[Presort::kBuckets];
  uint32_t sizes[Presort::kBuckets];
  uint32_t starts[Presort::kBuckets];

  __device__ void prepare(const SearchArgs& args) {
    const Key* keys = args.row<Key>(0);
    const int64_t share = args.length / Presort::kBuckets;
    shape().fill(splitters, threadIdx.x, Presort::kBlock,
                 [&](uint32_t i) { return load_read_only(keys + (i + 1) * share); });
    if (threadIdx.x < Presort::kBuckets) sizes[threadIdx.x] = 0;
    __syncthreads();
  }

  template <int N>
  __device__ void find(const Probe<Key> (&values)[N], uint32_t (&buckets)[N]) const {
    shape().count(splitters, values, buckets);
  }

  // Turns the sizes into starts, and clears them.
  __device__ void lay_out() {
    __syncthreads();
    uint32_t before = 0;
    for (int bucket = lane_id(); threadIdx.x < kLanes && bucket < Presort::kBuckets;
         bucket += kLanes) {
      const uint32_t end = before + sum_up_to_lane(sizes[bucket]);
      starts[bucket] = end - sizes[bucket];
      sizes[bucket] = 0;
      before = shuffle(end, kLanes - 1);
    }
    __syncthreads();
  }

  // Whether most neighbouring queries are far apart. Every block takes the same sample.
  __device__ bool are_scattered(const Key* values, int64_t count) const {
    const Key* pair = values + (count - 2) / Presort::kBlock * threadIdx.x;
    uint32_t buckets[2];
    find({{pair[0], false}, {pair[1], false}}, buckets);
    return __syncthreads_count(buckets[0] != buckets[1]) > Presort::kBlock / 2;
  }

 private:
  __device__ static TableShape shape() { return TableShape(Presort::kBuckets - 1); }
};

template <typename Key>
__global__ void __launch_bounds__(Presort::kBlock, 1024 / Presort::kBlock)
    presort_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs args, const Presort presort) {
  __shared__ Buckets<Key> buckets;
  auto* sorted = dynamic_shared<Key>();
  const auto* given = static_cast<const Key*>(args.values);
  buckets.prepare(args);
  const bool is_used = buckets.are_scattered(given, args.queries());
  if (blockIdx.x == 0 && threadIdx.x == 0) *presort.is_used = is_used;
  if (!is_used) return;

  for (const int64_t chunk : chunks_of_block(args.queries())) {
    const int64_t left = args.queries() - chunk;
    Probe<Key> values[Presort::kPerThread] = {};
    for_each_in_chunk(left,
                      [&](int k, int i) { values[k].limit = load_streaming(given + chunk + i); });
    // A bucket in the low half, and a rank within it in the high half.
    uint32_t seats[Presort::kPerThread];
    buckets.find(values, seats);
    for_each_in_chunk(
        left, [&](int k, int) { seats[k] |= atomicAdd(buckets.sizes + seats[k], 1) << 16; });
    buckets.lay_out();
    for_each_in_chunk(left, [&](int k, int i) {
      const uint32_t place = buckets.starts[seats[k] & 0xFFFF] + (seats[k] >> 16);
      sorted[place] = values[k].limit;
      presort.places[chunk + i] = static_cast<uint16_t>(place);
    });
    __syncthreads();
    for_each_in_chunk(
        left, [&](int, int i) { static_cast<Key*>(presort.values)[chunk + i] = sorted[i]; });
  }
}

template <typename Result>
__global__ void __launch_bounds__(Presort::kBlock)
    put_back_kernel(Result* results, int64_t queries, const Presort presort) {
  auto* sorted = dynamic_shared<Result>();
  if (!*presort.is_used) return;
  for (const int64_t chunk : chunks_of_block(queries)) {
    Result found[Presort::kPerThread];
    uint16_t places[Presort::kPerThread];
    for_each_in_chunk(queries - chunk, [&](int k, int i) {
      found[k] = results[chunk + i];
      places[k] = load_streaming(presort.places + chunk + i);
    });
    __syncthreads();
    for_each_in_chunk(queries - chunk, [&](int k, int i) { sorted[i] = found[k]; });
    __syncthreads();
    for_each_in_chunk(queries - chunk,
                      [&](int k, int i) { results[chunk + i] = sorted[places[k]]; });
  }
}

}  // namespace torch_ext::ops
