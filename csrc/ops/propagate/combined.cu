// Apart from kernel.cu, since only features on the entries need these.
#include "ops/propagate/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_sum_combined(const CombinedSum& job, const Pass& pass, Workspace& workspace,
                         StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

void launch_differentiate_combined(const CombinedSumGradients& job, const Pass& pass,
                                   Workspace& workspace, StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
