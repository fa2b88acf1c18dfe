// Plain descriptions of a GPU and of a kernel: all that a launch config depends on.
#pragma once

#include <array>
#include <cstdint>

namespace torch_ext {

struct DeviceLimits {
  int sm_count = 0;
  int compute_major = 0;
  int compute_minor = 0;
  int warp_size = 0;
  int max_threads_per_block = 0;
  int max_block_z = 0;  // x and y may each have all of a block's threads
  int max_threads_per_sm = 0;
  int max_blocks_per_sm = 0;
  int registers_per_sm = 0;
  std::array<int64_t, 3> max_grid{};
  int64_t shared_per_sm = 0;
  int64_t shared_per_block = 0;           // without opting in
  int64_t shared_per_block_opt_in = 0;    // after opting in
  int64_t shared_reserved_per_block = 0;  // taken from the SM by the driver
  int64_t shared_granule = 1;             // a block's share is rounded up to this
  int64_t l2_bytes = 0;
};

struct KernelLimits {
  int max_threads_per_block = 1024;  // from __launch_bounds__
  int registers_per_thread = 0;
  int64_t static_shared = 0;
};

}  // namespace torch_ext
