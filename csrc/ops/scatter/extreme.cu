// Apart from kernel.cu, which compiles quickly without the engine.
#include "ops/scatter/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_find_extremes(const GroupedExtreme& job, const Pass& pass, Workspace& workspace,
                          StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
