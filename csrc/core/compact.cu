#include "core/compact.h"

#include "core/scan.h"
#include "torch_ext/kernel/dispatch.h"
#include "torch_ext/kernel/grid_stride.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

__global__ void mark_kernel(const CompactArgs args) {
  for (const int64_t i : grid_stride(args.count + 1)) {
    args.kept_before.store(i, i > 0 && args.keep[i - 1] ? 1 : 0);
  }
}

__global__ void move_kernel(const CompactArgs args) {
  const IndexArray kept_before{args.kept_before.data, args.kept_before.is_int64};
  for (const int64_t i : grid_stride(args.count)) {
    if (args.keep[i]) args.kept.store(kept_before[i], args.values[i]);
    if (i >= kept_before[args.count]) args.kept.store(i, 0);
  }
}

}  // namespace

void launch_compact(const CompactArgs& args, Workspace& workspace, StreamHandle stream) {
  launch(mark_kernel, Vectorized(args.count + 1), stream, args);
  TORCH_EXT_DISPATCH_INDEX(args.kept_before.is_int64 ? DType::kInt64 : DType::kInt32, Count,
                           inclusive_scan(static_cast<Count*>(args.kept_before.data),
                                          args.count + 1, workspace, stream));
  launch(move_kernel, Vectorized(args.count), stream, args);
}

}  // namespace torch_ext::ops
