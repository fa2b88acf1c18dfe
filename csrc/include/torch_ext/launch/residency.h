// How many blocks an SM runs at once, and the configs that follow from that, as pure functions.
// Needs no GPU and no toolkit. occupancy.h asks the same of a real kernel.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "torch_ext/kernel/bisect.h"
#include "torch_ext/launch/config.h"

namespace torch_ext {

// What a launch by occupancy pins. An empty field is chosen automatically.
struct OccupancyRequest {
  std::optional<int> block;             // else the size that keeps the most threads resident
  std::optional<int64_t> grid;          // else enough for the work, but no more than are resident
  std::optional<int64_t> shared_bytes;  // else none, unless claim_spare_shared
  bool claim_spare_shared = false;      // all that costs no residency
  int largest_block = INT32_MAX;
};

namespace detail {

constexpr int64_t most_dynamic_shared(const DeviceLimits& device, const KernelLimits& kernel) {
  return device.shared_per_block_opt_in - kernel.static_shared;
}

[[noreturn]] inline void throw_none_fits(const DeviceLimits& device, const KernelLimits& kernel,
                                         const LaunchConfig& config) {
  using std::to_string;
  throw ConfigError("no block of " + to_string(config.block) + " threads, " +
                    to_string(kernel.registers_per_thread) + " registers a thread and " +
                    to_string(kernel.static_shared + config.shared_bytes) +
                    " shared bytes fits an SM, which has " + to_string(device.max_threads_per_sm) +
                    " threads, " + to_string(device.registers_per_sm) + " registers and " +
                    to_string(device.shared_per_sm) + " shared bytes");
}

inline bool is_launchable(const DeviceLimits& device, const KernelLimits& kernel, int block,
                          int64_t shared_bytes) {
  require_range("threads per block", block, 1);
  require_range("bytes of dynamic shared memory", shared_bytes, 0);
  return block <= block_limit(device, kernel) &&
         shared_bytes <= most_dynamic_shared(device, kernel);
}

inline void require_block(const DeviceLimits& device, const KernelLimits& kernel,
                          const std::array<int, 3>& block, int64_t shared_bytes) {
  const int limit = block_limit(device, kernel);
  int64_t threads = 1;
  // Axis by axis, so that the product cannot overflow and two negatives cannot cancel.
  for (const int size : block) {
    threads *= size;
    require_range("threads per block", threads, 1, limit);
  }
  require_range("bytes of dynamic shared memory", shared_bytes, 0,
                most_dynamic_shared(device, kernel));
}

}  // namespace detail

// For an NVIDIA GPU; 0 if such a block cannot run.
inline int resident_blocks(const DeviceLimits& device, const KernelLimits& kernel, int block,
                           int64_t shared_bytes = 0) {
  detail::require_range("the warp size", device.warp_size, 1);
  detail::require_range("the shared memory granule", device.shared_granule, 1);
  if (!detail::is_launchable(device, kernel, block, shared_bytes)) return 0;

  const int64_t warps = std::min<int64_t>(device.max_threads_per_sm / device.warp_size,
                                          detail::warps_by_registers(device, kernel));
  int64_t blocks =
      std::min<int64_t>(device.max_blocks_per_sm, warps / ceil_div(block, device.warp_size));
  const int64_t shared = kernel.static_shared + shared_bytes + device.shared_reserved_per_block;
  if (shared > 0) {
    blocks =
        std::min(blocks, device.shared_per_sm / detail::round_up(shared, device.shared_granule));
  }
  return static_cast<int>(blocks);
}

namespace detail {

// These take `resident(block, shared_bytes)`, which is the function above or the runtime's answer.

// A search, so that the answer keeps the residency by construction. CUDA's own calculator forgets
// the driver's reserved bytes, and ROCm has none.
template <typename Resident>
int64_t spare_shared_bytes(const DeviceLimits& device, const KernelLimits& kernel, int block,
                           int blocks_per_sm, const Resident& resident) {
  require_block(device, kernel, {block, 1, 1}, 0);
  require_range("blocks per SM", blocks_per_sm, 1, resident(block, 0));
  const int64_t too_much = partition_point<int64_t>(
      1, most_dynamic_shared(device, kernel) + 1,
      [&](int64_t bytes) { return resident(block, bytes) >= blocks_per_sm; });
  return too_much - 1;
}

// The part of an occupancy config that does not depend on the amount of work. Its grid is the
// number of resident blocks.
template <typename Resident>
LaunchConfig fullest_config(const DeviceLimits& device, const KernelLimits& kernel,
                            const OccupancyRequest& request, const Resident& resident) {
  require_range("the SM count", device.sm_count, 1);
  require_range("the warp size", device.warp_size, 1);
  require_range("the largest block", request.largest_block, request.block.value_or(1));
  const int largest = std::min(block_limit(device, kernel), request.largest_block);
  LaunchConfig config{0, request.block.value_or(largest), request.shared_bytes.value_or(0)};
  require_block(device, kernel, {config.block, 1, 1}, config.shared_bytes);

  int64_t per_sm = resident(config.block, config.shared_bytes);
  if (!request.block) {
    for (int block = largest - largest % device.warp_size; block > 0; block -= device.warp_size) {
      const int64_t blocks = resident(block, config.shared_bytes);
      if (blocks * block <= per_sm * config.block) continue;
      config.block = block;
      per_sm = blocks;
    }
  }
  if (per_sm == 0) throw_none_fits(device, kernel, config);
  if (request.claim_spare_shared && !request.shared_bytes) {
    config.shared_bytes =
        spare_shared_bytes(device, kernel, config.block, static_cast<int>(per_sm), resident);
  }
  config.grid = per_sm * device.sm_count;
  return config;
}

inline LaunchConfig with_grid(LaunchConfig fullest, const DeviceLimits& device, int64_t numel,
                              std::optional<int64_t> pinned) {
  require_range("numel", numel, 0);
  fullest.grid = pinned.value_or(std::min(fullest.grid, ceil_div(numel, fullest.block)));
  require_range("the number of blocks", fullest.grid, numel > 0 ? 1 : 0, device.max_grid[0]);
  if (numel == 0) fullest.grid = 0;
  return fullest;
}

inline auto modelled(const DeviceLimits& device, const KernelLimits& kernel) {
  return [&](int block, int64_t bytes) { return resident_blocks(device, kernel, block, bytes); };
}

}  // namespace detail

// The most dynamic shared memory that each block can have while `blocks_per_sm` stay resident.
inline int64_t spare_shared_bytes(const DeviceLimits& device, const KernelLimits& kernel, int block,
                                  int blocks_per_sm) {
  return detail::spare_shared_bytes(device, kernel, block, blocks_per_sm,
                                    detail::modelled(device, kernel));
}

// For a kernel that strides over `numel` items.
inline LaunchConfig occupancy_config(const DeviceLimits& device, int64_t numel,
                                     const KernelLimits& kernel = {},
                                     const OccupancyRequest& request = {}) {
  const LaunchConfig fullest =
      detail::fullest_config(device, kernel, request, detail::modelled(device, kernel));
  return detail::with_grid(fullest, device, numel, request.grid);
}

}  // namespace torch_ext
