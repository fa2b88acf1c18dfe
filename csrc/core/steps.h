// Runs steps, which are functions of an index, on the GPU. For .cu files. cpu_steps.h has the same
// for the CPU, so that an algorithm of several steps is written once.
#pragma once

#include "core/run_loops.h"
#include "core/scan.h"
#include "core/workspace.h"

namespace torch_ext::ops {

struct Steps {
  Workspace& workspace;
  StreamHandle stream;

  template <typename Step>
  void each(int64_t count, const Step& step) const {
    run_loops(stream, Loop{count, step});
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
