// A batch of point clouds, and the arithmetic of distances.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/index_array.h"
#include "ops/spatial/faults.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// Ids and graph numbers are int32. This leaves room to round a count up.
inline constexpr int64_t kMostPoints = INT32_MAX - 1023;

// a * b + c. Pairs are counted by one kernel and written by another, which must round alike, so
// the compiler is not left to choose whether it fuses.
template <typename T>
TORCH_EXT_HOST_DEVICE T multiply_add(T a, T b, T c) {
#if defined(TORCH_EXT_DEVICE_PASS) || defined(__FP_FAST_FMA)
  return std::fma(a, b, c);
#else
  return a * b + c;
#endif
}

// Every distance is a square, summed by this from the first axis to the last.
template <typename T>
TORCH_EXT_HOST_DEVICE T plus_square(T sum, T gap) {
  return multiply_add(gap, gap, sum);
}

template <typename T>
TORCH_EXT_HOST_DEVICE bool is_finite(T value) {
  return value - value == 0;  // NOLINT(misc-redundant-expression)
}

// `&&` without the branches, which would cost more than the comparisons.
template <typename... Flags>
TORCH_EXT_HOST_DEVICE bool all_hold(Flags... flags) {
  return (flags & ...);
}

// Consecutive points.
struct Span {
  int32_t begin;
  int32_t end;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int32_t size() const { return end - begin; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool has(int32_t i) const {
    return all_hold(i >= begin, i < end);
  }
};

struct Points {
  const void* data;  // [count, dims]
  int64_t count;
  int64_t dims;
  IndexArray batch;  // without it, all are in graph 0

  template <typename T>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE const T* at(int64_t i) const {
    return static_cast<const T*>(data) + i * dims;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t graph_of(int64_t i) const {
    return batch.data == nullptr ? 0 : batch[i];
  }

  // Whether point i has finite coordinates, and one of `graphs` graphs, in order.
  template <typename T>
  TORCH_EXT_HOST_DEVICE bool expect_sound(int64_t i, const Faults& faults, bool are_queries,
                                          int64_t graphs) const {
    bool all_finite = true;
    for (int64_t axis = 0; axis < dims; ++axis) all_finite &= is_finite(at<T>(i)[axis]);
    const int64_t graph = graph_of(i);
    return faults.expect(graph >= 0 && graph < graphs, Fault::kGraphOutOfRange, i) &&
           faults.expect(i == 0 || graph_of(i - 1) <= graph,
                         are_queries ? Fault::kQueryBatchDescends : Fault::kBatchDescends, i) &&
           faults.expect(all_finite, are_queries ? Fault::kQueryNotFinite : Fault::kPointNotFinite,
                         i);
  }
};

// A point and its squared distance. They order nearest first, and then by the lower id.
template <typename T>
struct Found {
  T distance;
  int32_t id;

  TORCH_EXT_HOST_DEVICE bool operator<(const Found& other) const {
    return (distance < other.distance) | all_hold(distance == other.distance, id < other.id);
  }

  TORCH_EXT_HOST_DEVICE static Found before_all() { return {-1, -1}; }
};

}  // namespace torch_ext::ops
