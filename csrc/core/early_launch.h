// Programmatic dependent launch, for .cu files. From sm_90 on, a kernel's blocks may be set up
// while the kernel before it ends, which saves most of the gap between two short ones.
#pragma once

#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {

// Afterwards, that kernel's writes can be seen. Read them with plain loads: the compiler may move a
// read-only load to before the wait.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

// Lets the next kernel start as soon as there is room, for the work that it does before it waits.
__device__ inline void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A new GPU may run code that was compiled for an old one, and so does not wait. Drivers before
// CUDA 12.3 cannot capture an early launch in a graph.
inline bool may_launch_early(Kernel kernel) {
  static detail::Memo<2, bool> known;
  return known.get({kernel.id(), current_device()}, [&] {
    cudaFuncAttributes attributes{};
    int driver = 0;
    TORCH_EXT_CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel.address()));
    TORCH_EXT_CUDA_CHECK(cudaDriverGetVersion(&driver));
    return attributes.ptxVersion >= 90 && driver >= 12030;
  });
}

// As launch(), for a kernel all of whose threads call wait_for_previous_kernel().
template <typename... Params>
void launch_early(void (*kernel)(Params...), const Vectorized& policy, StreamHandle stream,
                  detail::Exactly<Params>... arguments) {
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const unsigned attributes = may_launch_early(kernel) ? 1 : 0;
  detail::check_and_start(
      kernel, detail::resolve(policy, kernel), stream, [&](dim3 grid, dim3 block, size_t shared) {
        const cudaLaunchConfig_t config{grid, block, shared, stream, &early, attributes};
        TORCH_EXT_CUDA_CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
      });
}

}  // namespace torch_ext::ops
