#include "engine/cpu.h"

#include "ops/segment/cpu_softmax.h"

namespace torch_ext::ops::cpu {

void gather_rows(const RowGather& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void softmax(const Softmax& job, const Pass& pass, Workspace& workspace) {
  if (pass.width > tuning::kCpuWidestTile) return Engine{workspace}.run(job, pass);
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, TiledSoftmax<T>(job, pass, workspace).run());
}

}  // namespace torch_ext::ops::cpu
