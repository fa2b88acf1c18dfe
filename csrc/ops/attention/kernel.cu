#include "ops/attention/kernel.h"

#include "engine/gpu.h"

namespace torch_ext::ops {

void launch_attend(const Attend& job, const Pass& pass, Workspace& workspace, StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

void launch_attend_backward(const AttendBackward& job, const Pass& pass, Workspace& workspace,
                            StreamHandle stream) {
  GpuEngine{workspace, stream}.run(job, pass);
}

}  // namespace torch_ext::ops
