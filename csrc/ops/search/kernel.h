// Sorted search. Each of these plans an index for its device (plan.h), builds it and answers.
#pragma once

#include "core/launcher.h"
#include "core/workspace.h"
#include "ops/search/args.h"
#include "ops/search/plan.h"

namespace torch_ext::ops {

// For the levels of every row's index.
inline void* take_scratch(const SearchArgs& args, const SearchPlan& plan, Workspace& workspace) {
  if (plan.scratch_size() == 0) return nullptr;
  return workspace.take<char>(args.rows * plan.scratch_size() * dtype_size(args.key_dtype));
}

namespace cpu {
void search(const SearchArgs& args, Workspace& workspace);
}

TORCH_EXT_LAUNCHER void launch_search(const SearchArgs& args, Workspace& workspace,
                                      StreamHandle stream);

}  // namespace torch_ext::ops
