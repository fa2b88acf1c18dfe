// Some GPUs described, to plan launches or test them without one.
#pragma once

#include "torch_ext/launch/limits.h"

namespace torch_ext {
namespace detail {

constexpr DeviceLimits nvidia_gpu(int major, int minor, int sm_count, int64_t shared_kib,
                                  int64_t l2_mib) {
  const bool is_turing = major == 7;
  DeviceLimits device;
  device.sm_count = sm_count;
  device.compute_major = major;
  device.compute_minor = minor;
  device.warp_size = 32;
  device.max_threads_per_block = 1024;
  device.max_block_z = 64;
  device.max_threads_per_sm = is_turing ? 1024 : 2048;
  device.max_blocks_per_sm = is_turing ? 16 : 32;
  device.registers_per_sm = 65536;
  device.max_grid = {INT32_MAX, 65535, 65535};
  device.shared_per_sm = shared_kib << 10;
  device.shared_per_block = 48 << 10;
  device.shared_reserved_per_block = is_turing ? 0 : 1024;
  device.shared_per_block_opt_in = device.shared_per_sm - device.shared_reserved_per_block;
  device.shared_granule = is_turing ? 256 : 128;
  device.l2_bytes = l2_mib << 20;
  return device;
}

}  // namespace detail

inline constexpr DeviceLimits kT4 = detail::nvidia_gpu(7, 5, 40, 64, 4);
inline constexpr DeviceLimits kA100 = detail::nvidia_gpu(8, 0, 108, 164, 40);
inline constexpr DeviceLimits kH100 = detail::nvidia_gpu(9, 0, 132, 228, 50);  // SXM

}  // namespace torch_ext
