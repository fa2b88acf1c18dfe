#include "engine/cpu.h"

#include "ops/attention/kernel.h"

namespace torch_ext::ops::cpu {

void attend(const Attend& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void attend_backward(const AttendBackward& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
