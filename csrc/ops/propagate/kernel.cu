#include "ops/propagate/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_propagate(const Propagation& job, const Pass& pass, Workspace& workspace,
                      StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
