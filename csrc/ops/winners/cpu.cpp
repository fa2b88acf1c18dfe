#include "engine/cpu.h"

#include "ops/winners/kernel.h"

namespace torch_ext::ops::cpu {

void find_winners(const WinnerSearch& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
