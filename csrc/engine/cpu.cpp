#include "engine/cpu.h"

#include "engine/common.h"

namespace torch_ext::ops::cpu {

void reduce_weighted(const WeightedReduction& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void add_rows(const RowAddition& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
