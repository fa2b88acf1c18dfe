// Launch sizes as pure functions of a device's limits. Needs no GPU and no toolkit.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "torch_ext/launch/limits.h"
#include "torch_ext/platform.h"

namespace torch_ext {

// A launch that no GPU, or not this one, can run.
class ConfigError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

struct LaunchConfig {
  int64_t grid = 0;  // 0 means no launch
  int block = 0;
  int64_t shared_bytes = 0;  // dynamic
};

// The block sizes that the vectorized config chooses from.
struct BlockRange {
  int smallest = 64;
  int largest = 512;
};

namespace detail {

[[noreturn]] inline void throw_out_of_range(const char* name, int64_t value, int64_t least,
                                            int64_t most) {
  const std::string expected =
      value < least ? "at least " + std::to_string(least) : "at most " + std::to_string(most);
  throw ConfigError(std::string(name) + " must be " + expected + ", got " + std::to_string(value));
}

inline void require_range(const char* name, int64_t value, int64_t least,
                          int64_t most = INT64_MAX) {
  if (value < least || value > most) throw_out_of_range(name, value, least, most);
}

// For 1 <= value.
constexpr int64_t floor_power_of_two(int64_t value) {
  return int64_t{1} << (63 - __builtin_clzll(static_cast<uint64_t>(value)));
}

// For value <= 2^62.
constexpr int64_t ceil_power_of_two(int64_t value) {
  return value <= 1 ? 1 : 2 * floor_power_of_two(value - 1);
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Each of an SM's four schedulers has a quarter of the registers, handed out 256 at a time.
constexpr int64_t warps_by_registers(const DeviceLimits& device, const KernelLimits& kernel) {
  const int64_t per_warp = round_up(int64_t{kernel.registers_per_thread} * device.warp_size, 256);
  return per_warp > 0 && device.registers_per_sm > 0 ? device.registers_per_sm / 4 / per_warp * 4
                                                     : INT32_MAX;
}

inline int block_limit(const DeviceLimits& device, const KernelLimits& kernel) {
  const auto limit = static_cast<int>(
      std::min<int64_t>({device.max_threads_per_block, kernel.max_threads_per_block,
                         warps_by_registers(device, kernel) * device.warp_size}));
  require_range("the limit on threads per block", limit, 1);
  return limit;
}

inline LaunchConfig covering(const DeviceLimits& device, int64_t items, int64_t block) {
  const int64_t grid = ceil_div(items, block);
  require_range("the number of blocks", grid, 0, device.max_grid[0]);
  return {grid, static_cast<int>(block)};
}

}  // namespace detail

// The 1D vectorized config: a thread for each `vec_size` elements, in blocks small enough that
// every SM gets a few.
inline LaunchConfig vectorized_config(const DeviceLimits& device, int64_t numel, int vec_size,
                                      const KernelLimits& kernel = {}, BlockRange range = {}) {
  detail::require_range("numel", numel, 0);
  detail::require_range("vec_size", vec_size, 1);
  detail::require_range("the SM count", device.sm_count, 1);
  detail::require_range("the smallest block", range.smallest, 1, range.largest);
  const int64_t limit = detail::block_limit(device, kernel);

  const int64_t items = ceil_div(numel, vec_size);
  int64_t share = items / (int64_t{2} * device.sm_count);
  if (share >= 512) share /= 2;
  int64_t block = std::min(
      limit, std::clamp<int64_t>(detail::ceil_power_of_two(share), range.smallest, range.largest));
  if (ceil_div(items, block) > device.max_grid[0]) block = limit;
  return detail::covering(device, items, block);
}

// A thread for each element, in blocks of a quarter of the device's largest.
inline LaunchConfig simple_config(const DeviceLimits& device, int64_t numel,
                                  const KernelLimits& kernel = {}) {
  detail::require_range("numel", numel, 0);
  const int quarter = std::max(device.max_threads_per_block / 4, 1);
  return detail::covering(device, numel, std::min(quarter, detail::block_limit(device, kernel)));
}

// The largest power of two that exceeds neither the dimension nor a limit; 1 for a dimension of 0.
inline int threads_for_dimension(const DeviceLimits& device, int64_t size,
                                 int64_t limit = INT64_MAX) {
  detail::require_range("size", size, 0);
  detail::require_range("limit", limit, 1);
  const int64_t most = std::min<int64_t>(limit, detail::block_limit(device, {}));
  return static_cast<int>(detail::floor_power_of_two(std::clamp<int64_t>(size, 1, most)));
}

// `count`, clamped to the limits for that axis of a grid: blocks_for_dimension<'y'>(device, rows).
template <char Axis>
int64_t blocks_for_dimension(const DeviceLimits& device, int64_t count, int64_t limit = INT64_MAX) {
  static_assert(Axis >= 'x' && Axis <= 'z', "the axis must be 'x', 'y' or 'z'");
  detail::require_range("count", count, 0);
  detail::require_range("limit", limit, 1);
  return std::min({count, limit, device.max_grid[Axis - 'x']});
}

}  // namespace torch_ext
