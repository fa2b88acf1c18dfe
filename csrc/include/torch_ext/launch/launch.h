// The one way to start a kernel: checked, and asynchronous on the stream given.
#pragma once

#include <array>
#include <cstdio>
#include <type_traits>

#include "torch_ext/launch/policy.h"
#include "torch_ext/launch/stream.h"

namespace torch_ext {

// A launch in up to three dimensions, sized by threads_for_dimension and blocks_for_dimension.
struct LaunchConfig3D {
  std::array<int64_t, 3> grid{1, 1, 1};  // a 0 means no launch
  std::array<int, 3> block{1, 1, 1};
  int64_t shared_bytes = 0;
};

namespace detail {

inline LaunchConfig3D resolve(const LaunchConfig3D& config, Kernel /*kernel*/) { return config; }

inline LaunchConfig3D resolve(const LaunchConfig& config, Kernel /*kernel*/) {
  return {{config.grid, 1, 1}, {config.block, 1, 1}, config.shared_bytes};
}

template <typename Policy>
LaunchConfig3D resolve(const Policy& policy, Kernel kernel) {
  return resolve(policy.plan(kernel), kernel);
}

inline void log_launch(Kernel kernel, dim3 grid, dim3 block, int64_t shared_bytes,
                       StreamHandle stream) {
  const char* name = "kernel";
#if !defined(TORCH_EXT_HIP) && CUDART_VERSION >= 12030
  TORCH_EXT_CUDA_CHECK(cudaFuncGetName(&name, kernel.address()));
#endif
  std::fprintf(stderr, "torch_ext: grid=%ux%ux%u block=%ux%ux%u shared=%lld stream=%p %s at %p\n",
               grid.x, grid.y, grid.z, block.x, block.y, block.z,
               static_cast<long long>(shared_bytes), static_cast<void*>(stream), name,
               kernel.address());
}

// Calls start(grid, block, shared bytes), unless there is nothing to launch.
template <typename Start>
void check_and_start(Kernel kernel, const LaunchConfig3D& config, StreamHandle stream,
                     const Start& start) {
  const auto [x, y, z] = config.grid;
  if (x == 0 || y == 0 || z == 0) return;
  const PlacedKernel placed(kernel);
  for (int axis = 0; axis < 3; ++axis) {
    require_range("the number of blocks", config.grid[axis], 1, placed.device().max_grid[axis]);
  }
  require_block(placed.device(), placed.limits(), config.block, config.shared_bytes);
  require_range("threads on a block's z axis", config.block[2], 1, placed.device().max_block_z);
  placed.allow_shared(config.shared_bytes);

  const dim3 grid(static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z));
  const dim3 block(config.block[0], config.block[1], config.block[2]);
  if (debug_settings().log_launches) log_launch(kernel, grid, block, config.shared_bytes, stream);
  start(grid, block, static_cast<size_t>(config.shared_bytes));
}

inline void launch_packed(Kernel kernel, const LaunchConfig3D& config, StreamHandle stream,
                          void** arguments) {
  check_and_start(kernel, config, stream, [&](dim3 grid, dim3 block, size_t shared_bytes) {
    TORCH_EXT_CUDA_CHECK(
        cudaLaunchKernel(kernel.address(), grid, block, arguments, shared_bytes, stream));
  });
}

template <typename Size>
auto size_for(const Size& size, [[maybe_unused]] int64_t threads) {
  if constexpr (std::is_invocable_v<Size, int64_t>) {
    return size(threads);
  } else {
    return size;
  }
}

// The stream that a size names, if any.
template <typename Size>
StreamHandle stream_of([[maybe_unused]] const Size& size) {
  if constexpr (std::is_same_v<Size, ByOccupancy>) {
    return size.stream();
  } else {
    return nullptr;
  }
}

// Keeps a parameter out of template deduction, so that arguments convert as in an ordinary call.
template <typename T>
struct Identity {
  using Type = T;
};

template <typename T>
using Exactly = typename Identity<T>::Type;

}  // namespace detail

// `size` is a policy, a LaunchConfig or a LaunchConfig3D.
template <typename... Params, typename Size>
void launch(void (*kernel)(Params...), const Size& size, StreamHandle stream,
            detail::Exactly<Params>... arguments) {
  if (detail::stream_of(size) != nullptr && detail::stream_of(size) != stream) {
    throw ConfigError("the policy names one stream, and the launch another");
  }
  void* addresses[] = {static_cast<void*>(&arguments)..., nullptr};
  detail::launch_packed(kernel, detail::resolve(size, kernel), stream, addresses);
}

// On the policy's own stream.
template <typename... Params>
void launch(void (*kernel)(Params...), const ByOccupancy& policy,
            detail::Exactly<Params>... arguments) {
  launch(kernel, policy, policy.stream(), arguments...);
}

// For callers that have no stream: runs on the policy's or the default one, and reports the
// kernel's own faults.
template <typename... Params, typename Size>
void launch_and_wait(void (*kernel)(Params...), const Size& size,
                     detail::Exactly<Params>... arguments) {
  launch(kernel, size, detail::stream_of(size), arguments...);
  synchronize(detail::stream_of(size));
}

}  // namespace torch_ext
