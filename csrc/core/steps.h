// Runs steps, which are functions of an index, on the GPU. For .cu files. cpu_steps.h has the same
// for the CPU, so that an algorithm of several steps is written once.
#pragma once

#include "core/scan.h"
#include "core/workspace.h"
#include "torch_ext/kernel/grid_stride.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {

template <typename Step>
__global__ void each_kernel(int64_t count, TORCH_EXT_GRID_CONSTANT const Step step) {
  for (const int64_t i : grid_stride(count)) step(i);
}

struct Steps {
  Workspace& workspace;
  StreamHandle stream;

  template <typename Step>
  void each(int64_t count, const Step& step) const {
    launch(each_kernel<Step>, Vectorized(count), stream, count, step);
  }

  // An inclusive prefix sum, in place.
  template <typename Integer>
  void scan(Integer* values, int64_t count) const {
    inclusive_scan(values, count, workspace, stream);
  }

  template <typename T>
  void set_bytes(T* array, int byte, int64_t count) const {
    TORCH_EXT_CUDA_CHECK(cudaMemsetAsync(array, byte, count * sizeof(T), stream));
  }
};

}  // namespace torch_ext::ops
