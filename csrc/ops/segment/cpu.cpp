#include "engine/cpu.h"

#include "ops/segment/kernel.h"

namespace torch_ext::ops::cpu {

void gather_rows(const RowGather& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void softmax(const Softmax& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
