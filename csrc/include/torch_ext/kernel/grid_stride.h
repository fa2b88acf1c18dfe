// Loops that are right for any grid size:
//
//   for (const int64_t i : grid_stride(count)) out[i] = 2 * in[i];
#pragma once

#include <cstdint>

#include "torch_ext/platform.h"

namespace torch_ext {

// first, first + step, ... while below `end`.
class StridedRange {
 public:
  struct Iterator {
    int64_t index;
    int64_t step;

    TORCH_EXT_HOST_DEVICE int64_t operator*() const { return index; }
    TORCH_EXT_HOST_DEVICE void operator++() { index += step; }
    TORCH_EXT_HOST_DEVICE bool operator!=(int64_t end) const { return index < end; }
  };

  TORCH_EXT_HOST_DEVICE StridedRange(int64_t first, int64_t end, int64_t step)
      : first_(first), end_(end), step_(step) {}

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Iterator begin() const { return {first_, step_}; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t end() const { return end_; }

 private:
  int64_t first_;
  int64_t end_;
  int64_t step_;
};

#ifdef TORCH_EXT_GPU_COMPILER
// This thread's share of [0, count) in a 1D launch.
__device__ inline StridedRange grid_stride(int64_t count) {
  const int64_t block = blockDim.x;
  return {blockIdx.x * block + threadIdx.x, count, gridDim.x * block};
}
#endif

}  // namespace torch_ext
