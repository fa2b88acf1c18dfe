// A block takes a cloud. The picks depend on each other, so what counts is the latency of one: the
// distances stay in registers and the coordinates in L1, and there is one barrier to a pick.
#include "ops/spatial/fps.h"

#include <algorithm>

#include "core/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

constexpr int kMostThreads = 1024;
template <typename T>
constexpr int kPerLane = 64 / sizeof(T);

// Among equals, the lowest id. Floats that are not negative order as their bits do, so it takes one
// reduction of each word, from the highest down.
template <typename T>
__device__ Found<T> farthest_in_warp(const Found<T>& own) {
  auto words = bit_cast<WordsOf<T>>(own.distance);
  bool leads = true;
  constexpr int kHighest = sizeof(T) / 4 - 1;
  TORCH_EXT_UNROLL
  for (int i = kHighest; i >= 0; --i) {
    // The sign bit stays, and so puts kTaken last.
    const uint32_t reversal = i == kHighest ? INT32_MAX : UINT32_MAX;
    const uint32_t best = least_in_warp(leads ? words.at[i] ^ reversal : UINT32_MAX) ^ reversal;
    leads = leads && words.at[i] == best;
    words.at[i] = best;
  }
  return {bit_cast<T>(words), static_cast<int32_t>(least_in_warp(leads ? own.id : UINT32_MAX))};
}

// Every 32nd point from `first`, each with its distance from the picks so far.
template <typename T>
struct Strip {
  T distances[kPerLane<T>];

  __device__ void take(const T* rows, int64_t dims, int32_t stride, int32_t size, int32_t first,
                       int32_t pick, Found<T>& farthest) {
    T sums[kPerLane<T>] = {};
    const int32_t left = size - first;
    for (const T* row = rows; row != rows + dims * stride; row += stride) {
      const T centre = row[pick];
      TORCH_EXT_UNROLL
      for (int i = 0; i < kPerLane<T>; ++i) {
        const T value = i * kLanes < left ? (row + first)[i * kLanes] : 0;
        sums[i] = plus_square(sums[i], value - centre);
      }
    }
    TORCH_EXT_UNROLL
    for (int i = 0; i < kPerLane<T>; ++i) {
      distances[i] =
          i * kLanes == pick - first ? FarthestPoints::kTaken : lesser(distances[i], sums[i]);
      if (distances[i] > farthest.distance) farthest = {distances[i], first + i * kLanes};
    }
  }

  // distance(id) for the points that exist.
  template <typename Distance>
  __device__ void fill(int32_t size, int32_t first, const Distance& distance) {
    TORCH_EXT_UNROLL
    for (int i = 0; i < kPerLane<T>; ++i) {
      distances[i] =
          i * kLanes < size - first ? distance(first + i * kLanes) : T{FarthestPoints::kTaken};
    }
  }
};

// With `Overflows`, a cloud may be too large for the registers, and the distances are in scratch.
template <typename T, bool Overflows>
__global__ void __launch_bounds__(kMostThreads)
    fps_kernel(TORCH_EXT_GRID_CONSTANT const FarthestPoints job, T* scratch) {
  // Two, so that a warp may write the next pick's while others still read this one's.
  __shared__ Found<T> of_warps[2][kLanes];
  const int warp = static_cast<int>(threadIdx.x / kLanes);
  const int warps = static_cast<int>(blockDim.x / kLanes);
  const int64_t dims = job.points.dims;
  const int32_t own_first = warp * kLanes * kPerLane<T> + lane_id();
  const Found<T> none{FarthestPoints::kTaken, INT32_MAX};

  for (int64_t number = blockIdx.x; number < job.cloud_count; number += gridDim.x) {
    const Cloud cloud = job.clouds[number];
    const auto size = static_cast<int32_t>(cloud.size);
    const auto stride = static_cast<int32_t>(cloud.stride());
    T* const rows = scratch + cloud.first_column * (dims + 1);
    T* const distances = rows + dims * stride;
    for (int64_t i = threadIdx.x; i < size; i += blockDim.x) {
      for (int64_t axis = 0; axis < dims; ++axis) {
        rows[axis * stride + i] = job.points.at<T>(cloud.first_point + i)[axis];
      }
      distances[i] = INFINITY;
    }
    __syncthreads();

    const auto stored = [&](int32_t i) { return distances[i]; };
    Strip<T> strip;
    strip.fill(size, own_first, stored);
    int32_t pick = job.start_of(number);
    for (int32_t turn = 0;; ++turn) {
      if (threadIdx.x == 0) job.picks[cloud.first_pick + turn] = cloud.first_point + pick;
      if (turn + 1 == cloud.picks) break;
      Found<T> farthest = none;
      if constexpr (Overflows) {
        for (int64_t at = own_first; at < size; at += blockDim.x * kPerLane<T>) {
          const auto first = static_cast<int32_t>(at);
          strip.fill(size, first, stored);
          strip.take(rows, dims, stride, size, first, pick, farthest);
          TORCH_EXT_UNROLL
          for (int i = 0; i < kPerLane<T>; ++i) {
            if (i * kLanes < size - first) distances[first + i * kLanes] = strip.distances[i];
          }
        }
      } else if (own_first < size) {
        strip.take(rows, dims, stride, size, own_first, pick, farthest);
      }
      farthest = farthest_in_warp(farthest);
      Found<T>* const shared = of_warps[turn % 2];
      if (lane_id() == 0) shared[warp] = farthest;
      __syncthreads();
      farthest = none;
      if (lane_id() < warps) farthest = shared[lane_id()];
      pick = farthest_in_warp(farthest).id;
    }
  }
}

template <typename T>
void pick_farthest(const FarthestPoints& job, Workspace& workspace, StreamHandle stream) {
  const int64_t needed = ceil_div(job.largest, kLanes * kPerLane<T>) * kLanes;
  const auto block = static_cast<int>(std::min<int64_t>(needed, kMostThreads));
  T* const scratch = workspace.take<T>(job.columns * (job.points.dims + 1));
  launch(needed > block ? fps_kernel<T, true> : fps_kernel<T, false>,
         Vectorized(job.cloud_count * block).block_range(block, block), stream, job, scratch);
}

}  // namespace

void launch_pick_farthest(const FarthestPoints& job, Workspace& workspace, StreamHandle stream) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, pick_farthest<Accumulator<T>>(job, workspace, stream));
}

}  // namespace torch_ext::ops
