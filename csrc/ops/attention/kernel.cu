#include "ops/attention/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {
namespace {

template <typename Float>
__global__ void dropout_kernel(const Dropout dropout, int64_t count, Float* out) {
  for (const int64_t cell : grid_stride(count)) out[cell] = dropout.factor<Float>(cell);
}

}  // namespace

void launch_score_nodes(const NodeScores& job, const Pass& pass, Workspace& workspace,
                        StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

void launch_fill_dropout_factors(const DropoutFactors& job, StreamHandle stream) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T,
                           launch(dropout_kernel<Accumulator<T>>, Vectorized(job.count), stream,
                                  job.dropout, job.count, static_cast<Accumulator<T>*>(job.out)));
}

}  // namespace torch_ext::ops
