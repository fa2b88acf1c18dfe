// Policies say how much work there is; plan() turns one into the config for a kernel on the
// current device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "torch_ext/launch/config.h"
#include "torch_ext/launch/occupancy.h"

namespace torch_ext {

// The 1D vectorized config.
class Vectorized {
 public:
  explicit Vectorized(int64_t numel, int vec_size = 1) : numel_(numel), vec_size_(vec_size) {}

  Vectorized& block_range(int smallest, int largest) {
    range_ = {smallest, largest};
    return *this;
  }

  Vectorized& shared_bytes(int64_t bytes) {
    shared_bytes_ = bytes;
    return *this;
  }

  // No more blocks than run at once, for a kernel that has per-block set-up and strides.
  Vectorized& resident() {
    resident_ = true;
    return *this;
  }

  [[nodiscard]] LaunchConfig plan(Kernel kernel) const {
    const DeviceLimits& device = device_limits();
    LaunchConfig config =
        vectorized_config(device, numel_, vec_size_, kernel_limits(kernel), range_);
    config.shared_bytes = shared_bytes_;
    if (resident_) {
      const int64_t per_sm = resident_blocks(kernel, config.block, shared_bytes_);
      detail::require_range("the number of blocks that fit an SM", per_sm, 1);
      config.grid = std::min(config.grid, per_sm * device.sm_count);
    }
    return config;
  }

 private:
  int64_t numel_;
  int vec_size_;
  BlockRange range_;
  int64_t shared_bytes_ = 0;
  bool resident_ = false;
};

}  // namespace torch_ext
