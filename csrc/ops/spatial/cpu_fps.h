#pragma once

#include <algorithm>
#include <type_traits>

#include "core/parallel.h"
#include "core/simd.h"
#include "ops/spatial/fps.h"

namespace torch_ext::ops::cpu {

// Takes a pick into the distances of a stretch of a cloud, and returns the greatest of them.
template <typename T>
T take_pick(const T* rows, int64_t dims, int64_t stride, int64_t pick, int64_t first, T* distances,
            int64_t count) {
  // As integers, since a maximum of floats does not vectorise. Only kTaken is negative.
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  constexpr int kPanel = 32;
  auto farthest = bit_cast<Bits>(T{FarthestPoints::kTaken});
  Bits maxima[kPanel];
  std::fill_n(maxima, kPanel, farthest);
  for (int64_t at = first; at < first + count; at += kPanel) {
    T sums[kPanel] = {};
    for (const T* row = rows; row != rows + dims * stride; row += stride) {
      for (int i = 0; i < kPanel; ++i) sums[i] = plus_square(sums[i], row[at + i] - row[pick]);
    }
    for (int i = 0; i < kPanel; ++i) {
      distances[at + i] = lesser(distances[at + i], sums[i]);
      maxima[i] = greater(maxima[i], __builtin_bit_cast(Bits, distances[at + i]));
    }
  }
  for (const Bits maximum : maxima) farthest = greater(farthest, maximum);
  return bit_cast<T>(farthest);
}

template <typename T>
void pick_in_cloud(const FarthestPoints& job, int64_t number, T* scratch) {
  // Only the stretch with the greatest distance is searched for it.
  constexpr int64_t kStretch = 512;
  const Cloud& cloud = job.clouds[number];
  const int64_t dims = job.points.dims;
  const int64_t stride = cloud.stride();
  T* const rows = scratch + cloud.first_column * (dims + 1);
  T* const distances = rows + dims * stride;
  for (int64_t i = 0; i < stride; ++i) {
    const T* point = job.points.at<T>(cloud.first_point + lesser(i, cloud.size - 1));
    for (int64_t axis = 0; axis < dims; ++axis) rows[axis * stride + i] = point[axis];
    distances[i] = i < cloud.size ? INFINITY : FarthestPoints::kTaken;
  }
  int64_t pick = job.start_of(number);
  for (int64_t turn = 0;; ++turn) {
    job.picks[cloud.first_pick + turn] = cloud.first_point + pick;
    if (turn + 1 == cloud.picks) return;
    distances[pick] = FarthestPoints::kTaken;
    T farthest = FarthestPoints::kTaken;
    int64_t farthest_from = 0;
    for (int64_t first = 0; first < stride; first += kStretch) {
      const T own =
          take_pick(rows, dims, stride, pick, first, distances, lesser(stride - first, kStretch));
      if (own > farthest) std::tie(farthest, farthest_from) = std::pair(own, first);
    }
    pick = std::find(distances + farthest_from, distances + stride, farthest) - distances;
  }
}

template <typename T>
void pick_in_each_cloud(const FarthestPoints& job, Workspace& workspace) {
  T* const scratch = workspace.take<T>(job.columns * (job.points.dims + 1));
  parallel_for(job.cloud_count, 1, [&](int64_t begin, int64_t end) {
    with_wide_vectors([&] {
      for (int64_t number = begin; number < end; ++number) pick_in_cloud(job, number, scratch);
    });
  });
}

}  // namespace torch_ext::ops::cpu
