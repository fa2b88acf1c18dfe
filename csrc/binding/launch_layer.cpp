// The launch layer's facts and pure configs, for torch_ext/launch.py. No tensors are involved.
#include <torch/library.h>

#include <optional>
#include <string>
#include <vector>

#include "torch_ext/launch/known_devices.h"
#include "torch_ext/launch/residency.h"

#ifdef TORCH_EXT_WITH_CUDA
#include "torch_ext/launch/device.h"
#endif

namespace torch_ext::ops {
namespace {

using Fields = c10::Dict<std::string, int64_t>;
using Triple = std::vector<int64_t>;

template <typename Visit>
void for_each_field(DeviceLimits& device, const Visit& visit) {
  visit("sm_count", device.sm_count);
  visit("compute_major", device.compute_major);
  visit("compute_minor", device.compute_minor);
  visit("warp_size", device.warp_size);
  visit("max_threads_per_block", device.max_threads_per_block);
  visit("max_block_z", device.max_block_z);
  visit("max_threads_per_sm", device.max_threads_per_sm);
  visit("max_blocks_per_sm", device.max_blocks_per_sm);
  visit("registers_per_sm", device.registers_per_sm);
  visit("max_grid_x", device.max_grid[0]);
  visit("max_grid_y", device.max_grid[1]);
  visit("max_grid_z", device.max_grid[2]);
  visit("shared_per_sm", device.shared_per_sm);
  visit("shared_per_block", device.shared_per_block);
  visit("shared_per_block_opt_in", device.shared_per_block_opt_in);
  visit("shared_reserved_per_block", device.shared_reserved_per_block);
  visit("shared_granule", device.shared_granule);
  visit("l2_bytes", device.l2_bytes);
}

int small_count(const char* name, int64_t value) {
  detail::require_range(name, value, 0, INT32_MAX);
  return static_cast<int>(value);
}

Fields to_fields(DeviceLimits device) {
  Fields fields;
  for_each_field(device, [&](const char* name, int64_t value) { fields.insert(name, value); });
  return fields;
}

DeviceLimits device_of(const Fields& fields) {
  DeviceLimits device;
  for_each_field(
      device, [&](const char* name, auto& field) { field = small_count(name, fields.at(name)); });
  return device;
}

KernelLimits kernel_of(const Fields& fields) {
  const auto get = [&](const char* name) { return small_count(name, fields.at(name)); };
  return {get("max_threads_per_block"), get("registers_per_thread"), get("static_shared")};
}

Triple to_triple(const LaunchConfig& config) {
  return {config.grid, config.block, config.shared_bytes};
}

Fields known_device(const std::string& name) {
  TORCH_CHECK(name == "T4" || name == "A100" || name == "H100", "unknown device ", name);
  return to_fields(name == "T4" ? kT4 : name == "A100" ? kA100 : kH100);
}

// With the runtime's version under "runtime_version".
Fields real_device([[maybe_unused]] int64_t index) {
#ifdef TORCH_EXT_WITH_CUDA
  Fields fields = to_fields(device_limits(small_count("device", index)));
  fields.insert("runtime_version", runtime_version());
  return fields;
#else
  TORCH_CHECK(false, "torch_ext was built without CUDA, so it can only plan for a described GPU");
#endif
}

Triple simple(const Fields& device, const Fields& kernel, int64_t numel) {
  return to_triple(simple_config(device_of(device), numel, kernel_of(kernel)));
}

Triple vectorized(const Fields& device, const Fields& kernel, int64_t numel, int64_t vec_size) {
  return to_triple(vectorized_config(device_of(device), numel, small_count("vec_size", vec_size),
                                     kernel_of(kernel)));
}

Triple by_occupancy(const Fields& device, const Fields& kernel, int64_t numel,
                    std::optional<int64_t> block, std::optional<int64_t> grid,
                    std::optional<int64_t> shared_bytes, bool claim_spare_shared,
                    std::optional<int64_t> largest_block) {
  OccupancyRequest request{std::nullopt, grid, shared_bytes, claim_spare_shared,
                           small_count("largest_block", largest_block.value_or(INT32_MAX))};
  if (block) request.block = small_count("block", *block);
  return to_triple(occupancy_config(device_of(device), numel, kernel_of(kernel), request));
}

int64_t threads(const Fields& device, int64_t size, std::optional<int64_t> limit) {
  return threads_for_dimension(device_of(device), size, limit.value_or(INT64_MAX));
}

int64_t blocks(const Fields& device, const std::string& axis, int64_t count,
               std::optional<int64_t> limit) {
  TORCH_CHECK_VALUE(axis == "x" || axis == "y" || axis == "z",
                    "axis must be 'x', 'y' or 'z', got '", axis, "'");
  const auto clamp = axis == "x"   ? blocks_for_dimension<'x'>
                     : axis == "y" ? blocks_for_dimension<'y'>
                                   : blocks_for_dimension<'z'>;
  return clamp(device_of(device), count, limit.value_or(INT64_MAX));
}

int64_t resident(const Fields& device, const Fields& kernel, int64_t block, int64_t shared_bytes) {
  return resident_blocks(device_of(device), kernel_of(kernel), small_count("block", block),
                         shared_bytes);
}

int64_t spare_shared(const Fields& device, const Fields& kernel, int64_t block,
                     int64_t blocks_per_sm) {
  return spare_shared_bytes(device_of(device), kernel_of(kernel), small_count("block", block),
                            small_count("blocks_per_sm", blocks_per_sm));
}

}  // namespace

// A namespace of its own, as these are no operators.
TORCH_LIBRARY(_torch_ext_launch, library) {
  library.def("known_device", known_device);
  library.def("real_device", real_device);
  library.def("simple", simple);
  library.def("vectorized", vectorized);
  library.def("by_occupancy", by_occupancy);
  library.def("threads", threads);
  library.def("blocks", blocks);
  library.def("resident", resident);
  library.def("spare_shared", spare_shared);
}

}  // namespace torch_ext::ops
