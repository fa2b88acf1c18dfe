#include <cub/device/device_radix_sort.cuh>

#include "core/sort.h"
#include "torch_ext/launch/error.h"

namespace torch_ext::ops {

void launch_sort_pairs(const PairSortArgs& args, Workspace& workspace, StreamHandle stream) {
  workspace.lend_to([&](void* scratch, size_t& bytes) {
    TORCH_EXT_CUDA_CHECK(
        cub::DeviceRadixSort::SortPairs(scratch, bytes, args.keys, args.sorted_keys, args.values,
                                        args.sorted_values, args.count, 0, args.end_bit, stream));
  });
}

}  // namespace torch_ext::ops
