// A stable radix sort of 64-bit keys on the GPU, which also says where each key was.
#pragma once

#include <cstdint>

#include "core/launcher.h"
#include "core/workspace.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// It goes back and forth between two copies of the keys and of the order.
struct SortArgs {
  int64_t count;
  // Each bit costs time, so only these are sorted on.
  int first_bit;
  int end_bit;
  int64_t* keys[2];  // the first holds the input
  DType order_dtype;
  void* order[2];
};

// Which copy of each holds the result.
struct SortedCopies {
  int keys;
  int order;
};

TORCH_EXT_LAUNCHER SortedCopies launch_sort(const SortArgs& args, Workspace& workspace,
                                            StreamHandle stream);

// The same sort for 32-bit keys with a value each, in a file of its own so that it compiles alone.
struct PairSortArgs {
  int32_t count;
  int end_bit;
  const uint32_t* keys;
  const uint32_t* values;
  uint32_t* sorted_keys;
  uint32_t* sorted_values;
};

TORCH_EXT_LAUNCHER void launch_sort_pairs(const PairSortArgs& args, Workspace& workspace,
                                          StreamHandle stream);

}  // namespace torch_ext::ops
