#include "engine/cpu.h"

#include "ops/propagate/kernel.h"

namespace torch_ext::ops::cpu {

void propagate(const Propagation& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void sum_combined(const CombinedSum& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void differentiate_combined(const CombinedSumGradients& job, const Pass& pass,
                            Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
