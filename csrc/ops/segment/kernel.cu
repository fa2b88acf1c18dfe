#include "ops/segment/kernel.h"

#include "engine/gpu.h"
#include "ops/segment/narrow_softmax.h"

namespace torch_ext::ops {

void launch_gather_rows(const RowGather& job, const Pass& pass, Workspace& workspace,
                        StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

void launch_softmax(const Softmax& job, const Pass& pass, Workspace& workspace,
                    StreamHandle stream) {
  const GpuEngine engine{workspace, stream};
  if (!is_narrow_and_in_order(pass)) return engine.run(job, pass);
  TORCH_EXT_DISPATCH_FLOAT(
      job.dtype, T,
      narrow_softmax(pass, static_cast<const T*>(job.scores), static_cast<T*>(job.out), engine));
}

}  // namespace torch_ext::ops
