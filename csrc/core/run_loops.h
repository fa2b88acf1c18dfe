// Runs loops one after another on a GPU, each of which may read what the earlier ones wrote. They
// may share a kernel or overlap, so those reads must be plain ones. For .cu files.
#pragma once

#include <cooperative_groups.h>

#include <algorithm>

#include "core/early_launch.h"
#include "core/loop.h"
#include "torch_ext/kernel/grid_stride.h"

namespace torch_ext::ops {

template <typename Step>
__device__ void run_loop(const Loop<Step>& loop) {
  for (const int64_t i : grid_stride(loop.count)) loop.step(i);
}

inline constexpr int kLoopsBlock = 512;

template <typename Step>
__global__ void loop_kernel(TORCH_EXT_GRID_CONSTANT const Loop<Step> loop) {
  wait_for_previous_kernel();
  run_loop(loop);
}

template <typename First, typename... Later>
__device__ void run_in_turn(const First& first, const Later&... later) {
  run_loop(first);
  ((cooperative_groups::this_grid().sync(), run_loop(later)), ...);
}

template <typename... Loops>
__global__ void __launch_bounds__(kLoopsBlock, 2) loops_kernel(Loops... loops) {
  run_in_turn(loops...);
}

// One cooperative launch. False if its blocks cannot all run at once, as on a part of a GPU. Also
// false in a CUDA graph, where launches cost the host nothing and a refusal would come too late.
template <typename... Steps>
bool launch_together(int64_t longest, StreamHandle stream, Loop<Steps>... loops) {
  cudaStreamCaptureStatus capture{};
  TORCH_EXT_CUDA_CHECK(cudaStreamIsCapturing(stream, &capture));
  if (capture != cudaStreamCaptureStatusNone) return false;

  const auto kernel = loops_kernel<Loop<Steps>...>;
  LaunchConfig config = Vectorized(longest).block_range(kLoopsBlock, kLoopsBlock).plan(kernel);
  // That leaves room on each SM to other streams.
  config.grid = std::min<int64_t>(config.grid, device_limits().sm_count);
  bool is_refused = false;
  detail::check_and_start(
      kernel, detail::resolve(config, kernel), stream, [&](dim3 grid, dim3 block, size_t shared) {
        void* arguments[] = {&loops...};
        const cudaError_t status =
            cudaLaunchCooperativeKernel(kernel, grid, block, arguments, shared, stream);
        is_refused =
            status == cudaErrorCooperativeLaunchTooLarge || status == cudaErrorNotSupported;
        if (!is_refused) TORCH_EXT_CUDA_CHECK(status);
      });
  if (is_refused) detail::forget_last_error();
  return !is_refused;
}

template <typename First, typename... Later>
void run_loops(StreamHandle stream, const Loop<First>& first, const Loop<Later>&... later) {
  if constexpr (sizeof...(later) > 0) {
    const int64_t longest = std::max({first.count, later.count...});
    if (longest <= kShortLoop && launch_together(longest, stream, first, later...)) return;
  }
  launch(loop_kernel<First>, Vectorized(first.count), stream, first);
  (launch_early(loop_kernel<Later>, Vectorized(later.count), stream, later), ...);
}

}  // namespace torch_ext::ops
