// Apart from kernel.cu, since only the derivatives of a maximum or minimum need these.
#include "ops/spmm/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_sum_winners(const SumOfWinners& job, const Pass& pass, Workspace& workspace,
                        StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

void launch_multiply_winners(const ProductsOfWinners& job, const Pass& pass, Workspace& workspace,
                             StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
