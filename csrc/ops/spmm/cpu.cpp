#include "engine/cpu.h"

#include "ops/spmm/kernel.h"

namespace torch_ext::ops::cpu {

void multiply(const Products& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void sum_winners(const SumOfWinners& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void multiply_winners(const ProductsOfWinners& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
