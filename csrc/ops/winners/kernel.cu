#include "ops/winners/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_find_winners(const WinnerSearch& job, const Pass& pass, Workspace& workspace,
                         StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
