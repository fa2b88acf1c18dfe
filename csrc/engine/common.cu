#include "engine/common.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_reduce_weighted(const WeightedReduction& job, const Pass& pass, Workspace& workspace,
                            StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

void launch_add_rows(const RowAddition& job, const Pass& pass, Workspace& workspace,
                     StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
