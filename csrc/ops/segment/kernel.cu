#include "ops/segment/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_gather_rows(const RowGather& job, const Pass& pass, Workspace& workspace,
                        StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

void launch_softmax(const Softmax& job, const Pass& pass, Workspace& workspace,
                    StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
