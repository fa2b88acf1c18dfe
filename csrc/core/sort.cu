#include "core/sort.h"

#include <cub/device/device_radix_sort.cuh>

#include "core/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

using OrderTiles = Tiles<4>;

template <typename Order>
__global__ void number_kernel(Order* order, int64_t count) {
  OrderTiles::for_each(count, [&](int64_t i) { order[i] = static_cast<Order>(i); });
}

template <typename Order>
SortedCopies sort(const SortArgs& args, Workspace& workspace, StreamHandle stream) {
  cub::DoubleBuffer<uint64_t> keys(reinterpret_cast<uint64_t*>(args.keys[0]),
                                   reinterpret_cast<uint64_t*>(args.keys[1]));
  cub::DoubleBuffer<Order> order(static_cast<Order*>(args.order[0]),
                                 static_cast<Order*>(args.order[1]));
  launch(number_kernel<Order>, OrderTiles::policy(args.count), stream, order.Current(), args.count);
  workspace.lend_to([&](void* scratch, size_t& bytes) {
    TORCH_EXT_CUDA_CHECK(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, order,
                                                         static_cast<Order>(args.count),
                                                         args.first_bit, args.end_bit, stream));
  });
  return {keys.selector, order.selector};
}

}  // namespace

SortedCopies launch_sort(const SortArgs& args, Workspace& workspace, StreamHandle stream) {
  TORCH_EXT_DISPATCH_INDEX(args.order_dtype, Order, return sort<Order>(args, workspace, stream));
}

}  // namespace torch_ext::ops
