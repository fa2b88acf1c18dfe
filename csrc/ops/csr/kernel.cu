#include "ops/csr/kernel.h"

#include <cub/device/device_radix_sort.cuh>

#include "ops/common/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

// Loads that a thread keeps in flight.
using EntryTiles = Tiles<4>;

__global__ void survey_kernel(const CellList cells, Survey* total) {
  Survey own;
  EntryTiles::for_each(cells.count, [&](int64_t i) { own.merge(cells.survey(i)); });
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    own.merge(shuffle(own, lane_id() ^ distance));
  }
  if (lane_id() != 0) return;
  const auto word = [](int64_t& field) { return reinterpret_cast<unsigned long long*>(&field); };
  atomicMax(word(total->from_first_outside), own.from_first_outside);
  atomicAdd(word(total->descents), own.descents);
  atomicAdd(word(total->distinct), own.distinct);
  atomicAdd(word(total->distinct_on_diagonal), own.distinct_on_diagonal);
}

template <typename Order>
__global__ void make_keys_kernel(const SortArgs args, int64_t* keys, Order* order) {
  EntryTiles::for_each(args.cells.count, [&](int64_t i) {
    keys[i] = args.key(i);
    order[i] = static_cast<Order>(i);
  });
}

__global__ void split_keys_kernel(const SortArgs args, const int64_t* keys) {
  EntryTiles::for_each(args.cells.count,
                       [&](int64_t i) { args.store(i, load_read_only(keys + i)); });
}

// Only the bits that the shape needs are sorted. Without scratch, CUB only says how much it wants.
template <typename Order>
int radix_sort(const SortArgs& args, SortBuffers& buffers, StreamHandle stream) {
  cub::DoubleBuffer<uint64_t> keys(reinterpret_cast<uint64_t*>(buffers.keys[0]),
                                   reinterpret_cast<uint64_t*>(buffers.keys[1]));
  cub::DoubleBuffer<Order> order(static_cast<Order*>(buffers.order[0]),
                                 static_cast<Order*>(buffers.order[1]));
  TORCH_EXT_CUDA_CHECK(cub::DeviceRadixSort::SortPairs(buffers.scratch, buffers.scratch_bytes, keys,
                                                       order, static_cast<Order>(args.cells.count),
                                                       0, args.key_bits, stream));
  // CUB names the current copy of each, and does not promise that they agree.
  buffers.keys[0] = reinterpret_cast<int64_t*>(keys.Current());
  return order.selector;
}

template <typename Order>
int sort(const SortArgs& args, SortBuffers buffers, StreamHandle stream) {
  const Vectorized policy = EntryTiles::policy(args.cells.count);
  launch(make_keys_kernel<Order>, policy, stream, args, buffers.keys[0],
         static_cast<Order*>(buffers.order[0]));
  const int sorted = radix_sort<Order>(args, buffers, stream);
  launch(split_keys_kernel, policy, stream, args, buffers.keys[0]);
  return sorted;
}

}  // namespace

void launch_survey(const CellList& cells, Survey* total, StreamHandle stream) {
  launch(survey_kernel, EntryTiles::policy(cells.count).resident(), stream, cells, total);
}

size_t sort_scratch_bytes(const SortArgs& args, DType order_dtype, StreamHandle stream) {
  SortBuffers none{};
  TORCH_EXT_DISPATCH_INDEX(order_dtype, Order, radix_sort<Order>(args, none, stream));
  return none.scratch_bytes;
}

int launch_sort(const SortArgs& args, const SortBuffers& buffers, StreamHandle stream) {
  int sorted = 0;
  TORCH_EXT_DISPATCH_INDEX(buffers.order_dtype, Order, sorted = sort<Order>(args, buffers, stream));
  return sorted;
}

}  // namespace torch_ext::ops
