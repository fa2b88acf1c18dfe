// The one way to start a kernel: checked, and asynchronous on the stream given.
#pragma once

#include "torch_ext/launch/policy.h"

namespace torch_ext {
namespace detail {

inline void launch_packed(Kernel kernel, const LaunchConfig& config, StreamHandle stream,
                          void** arguments) {
  require_range("the number of blocks", config.grid, 0, device_limits().max_grid[0]);
  if (config.grid == 0) return;
  require_range("threads per block", config.block, 1, kernel_limits(kernel).max_threads_per_block);
  allow_shared(kernel, config.shared_bytes);
  TORCH_EXT_CUDA_CHECK(cudaLaunchKernel(kernel.address(), dim3(static_cast<unsigned>(config.grid)),
                                        dim3(config.block), arguments, config.shared_bytes,
                                        stream));
}

// Keeps a parameter out of template deduction, so that arguments convert as in an ordinary call.
template <typename T>
struct Exactly {
  using type = T;
};

}  // namespace detail

template <typename... Params>
void launch(void (*kernel)(Params...), const LaunchConfig& config, StreamHandle stream,
            typename detail::Exactly<Params>::type... arguments) {
  void* addresses[] = {static_cast<void*>(&arguments)..., nullptr};
  detail::launch_packed(kernel, config, stream, addresses);
}

template <typename... Params, typename Policy, typename = decltype(&Policy::plan)>
void launch(void (*kernel)(Params...), const Policy& policy, StreamHandle stream,
            typename detail::Exactly<Params>::type... arguments) {
  launch(kernel, policy.plan(kernel), stream, arguments...);
}

}  // namespace torch_ext
