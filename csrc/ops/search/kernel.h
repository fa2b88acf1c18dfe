// Sorted search on the GPU.
#pragma once

#include "ops/search/args.h"
#include "ops/search/plan.h"

namespace torch_ext::ops {

// Describes the current device to plan_search().
SearchMachine gpu_search_machine();

// `scratch` holds args.rows * plan.scratch_size() keys.
void launch_search(const SearchArgs& args, const SearchPlan& plan, void* scratch,
                   StreamHandle stream);

}  // namespace torch_ext::ops
