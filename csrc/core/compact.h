// Stream compaction of indices: those that are kept move to the front, in their order.
#pragma once

#include <cstdint>

#include "core/index_array.h"
#include "core/launcher.h"
#include "core/workspace.h"

namespace torch_ext::ops {

struct CompactArgs {
  int64_t count;
  IndexArray values;
  const bool* keep;
  // As long as the values, and padded with zeros, since only the device knows how many are kept.
  MutableIndexArray kept;
  // For i from 0 to `count`, how many of the first i are kept.
  MutableIndexArray kept_before;
};

namespace cpu {
void compact(const CompactArgs& args, Workspace& workspace);
}

TORCH_EXT_LAUNCHER void launch_compact(const CompactArgs& args, Workspace& workspace,
                                       StreamHandle stream);

}  // namespace torch_ext::ops
