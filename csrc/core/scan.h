// A prefix sum of integers on the GPU, for .cu files.
#pragma once

#include <cstdint>
#include <cub/device/device_scan.cuh>

#include "core/workspace.h"
#include "torch_ext/launch/error.h"

namespace torch_ext::ops {

// Replaces each value by the sum up to and including it.
//
// The CUB of CUDA 12.6 counts in 32 bits, so it gets a piece at a time. A piece starts on the last
// value of the one before, which by then is the sum so far.
template <typename Integer>
void inclusive_scan(Integer* values, int64_t count, Workspace& workspace, StreamHandle stream,
                    int piece = 1 << 30) {
  for (int64_t first = 0; first + 1 < count; first += piece - 1) {
    const auto length = static_cast<int>(lesser<int64_t>(count - first, piece));
    workspace.lend_to([&](void* scratch, size_t& bytes) {
      TORCH_EXT_CUDA_CHECK(cub::DeviceScan::InclusiveSum(scratch, bytes, values + first,
                                                         values + first, length, stream));
    });
  }
}

}  // namespace torch_ext::ops
