// Policies say how much work there is; plan() turns one into the config for a kernel on the
// current device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "torch_ext/launch/debug.h"
#include "torch_ext/launch/occupancy.h"

namespace torch_ext {

namespace detail {

inline LaunchConfig under_debug_cap(LaunchConfig config) {
  config.grid = std::min(config.grid, debug_settings().max_grid);
  return config;
}

}  // namespace detail

// The 1D vectorized config, and the default.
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
    const detail::PlacedKernel placed(kernel);
    LaunchConfig config =
        vectorized_config(placed.device(), numel_, vec_size_, placed.limits(), range_);
    config.shared_bytes = shared_bytes_;
    if (resident_) {
      OccupancyRequest pinned;
      pinned.block = config.block;
      pinned.shared_bytes = shared_bytes_;
      config.grid = std::min(config.grid, placed.fullest(pinned).grid);
    }
    return detail::under_debug_cap(config);
  }

 private:
  int64_t numel_;
  int vec_size_;
  BlockRange range_;
  int64_t shared_bytes_ = 0;
  bool resident_ = false;
};

// simple_config().
class Simple {
 public:
  explicit Simple(int64_t numel) : numel_(numel) {}

  [[nodiscard]] LaunchConfig plan(Kernel kernel) const {
    const detail::PlacedKernel placed(kernel);
    return detail::under_debug_cap(simple_config(placed.device(), numel_, placed.limits()));
  }

 private:
  int64_t numel_;
};

// occupancy_config(), for a kernel that strides. What is not pinned is chosen.
class ByOccupancy {
 public:
  explicit ByOccupancy(int64_t numel, const OccupancyRequest& request = {})
      : numel_(numel), request_(request) {}

  ByOccupancy& block(int threads) { return set(request_.block, threads); }
  ByOccupancy& grid(int64_t blocks) { return set(request_.grid, blocks); }
  ByOccupancy& shared_bytes(int64_t bytes) { return set(request_.shared_bytes, bytes); }
  ByOccupancy& claim_spare_shared() { return set(request_.claim_spare_shared, true); }
  ByOccupancy& largest_block(int threads) { return set(request_.largest_block, threads); }

  // The stream for launch(kernel, policy, arguments...).
  ByOccupancy& on(StreamHandle stream) { return set(stream_, stream); }
  [[nodiscard]] StreamHandle stream() const { return stream_; }

  [[nodiscard]] LaunchConfig plan(Kernel kernel) const {
    const detail::PlacedKernel placed(kernel);
    const LaunchConfig config =
        detail::with_grid(placed.fullest(request_), placed.device(), numel_, request_.grid);
    return request_.grid ? config : detail::under_debug_cap(config);
  }

 private:
  template <typename Field, typename Value>
  ByOccupancy& set(Field& field, Value value) {
    field = value;
    return *this;
  }

  int64_t numel_;
  OccupancyRequest request_;
  StreamHandle stream_ = nullptr;
};

}  // namespace torch_ext
