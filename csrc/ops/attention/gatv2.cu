#include "engine/gpu.h"
#include "ops/attention/kernel.h"

namespace torch_ext::ops {

void launch_attend_gatv2(const AttentionJob& job, const Pass& pass, Workspace& workspace,
                         StreamHandle stream) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T,
                           sweep<Gatv2<T, false>>(job, pass, GpuEngine{workspace, stream}));
}

}  // namespace torch_ext::ops
