// No PyTorch here, so this compiles in seconds.
#include <torch_ext/algorithm/elementwise.h>
#include <torch_ext/kernel/dispatch.h>

#include "kernel.h"

void launch_silu_and_mul(torch_ext::DType dtype, int64_t count, const void* gate, const void* up,
                         void* out, torch_ext::StreamHandle stream) {
  TORCH_EXT_DISPATCH_FLOAT(dtype, T, {
    using Real = torch_ext::Accumulator<T>;
    torch_ext::transform(
        stream, count, [] __device__(Real g, Real u) { return g / (1 + exp(-g)) * u; },
        static_cast<T*>(out), static_cast<const T*>(gate), static_cast<const T*>(up));
  });
}
