#include <ATen/ops/empty.h>
#include <ATen/ops/silu.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "kernel.h"

// For every device, and for tracing.
static at::Tensor silu_and_mul(const at::Tensor& gate, const at::Tensor& up) {
  TORCH_CHECK(gate.sym_sizes() == up.sym_sizes() && gate.dtype() == up.dtype() &&
                  gate.device() == up.device(),
              "silu_and_mul: gate and up must have the same shape, dtype and device");
  if (!gate.is_cuda()) return at::silu(gate).mul(up).contiguous();

  const c10::cuda::CUDAGuard guard(gate.device());
  at::Tensor out = at::empty(gate.sizes(), gate.options());
  launch_silu_and_mul(torch_ext::parse_dtype(c10::getDtypeNames(out.scalar_type()).first),
                      out.numel(), gate.contiguous().const_data_ptr(),
                      up.contiguous().const_data_ptr(), out.mutable_data_ptr(),
                      c10::cuda::getCurrentCUDAStream());
  return out;
}

TORCH_LIBRARY(fused_silu, library) {
  library.def("silu_and_mul(Tensor gate, Tensor up) -> Tensor");
  library.impl("silu_and_mul", c10::DispatchKey::CompositeExplicitAutograd, silu_and_mul);
}
