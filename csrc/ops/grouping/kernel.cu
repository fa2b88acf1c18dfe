#include "ops/grouping/kernel.h"

#include <cub/block/block_scan.cuh>

#include "core/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

constexpr int kBlock = 1024;
constexpr int kWarps = kBlock / kLanes;
constexpr int kInFlight = 4;

// Calls visit(item, id) on a tile of items, in order and with the whole warp. Past `end`, a lane
// gets a key that no block has.
template <typename Items, typename Visit>
__device__ void visit_tile(const Items& items, int64_t first, int64_t end, const Visit& visit) {
  const auto id = [&](int k) { return first + (k * kLanes + lane_id()); };
  decltype(items.load(0)) loaded[kInFlight];
  TORCH_EXT_UNROLL
  for (int k = 0; k < kInFlight; ++k) loaded[k] = items.load(lesser(id(k), end - 1));
  TORCH_EXT_UNROLL
  for (int k = 0; k < kInFlight; ++k) {
    visit(id(k) < end ? items.item(loaded[k], id(k)) : Item{INT32_MAX, 0}, id(k));
  }
}

// A counting sort of the groups from `first_group`. Each warp has a stretch of the list and its own
// counts, so the order is stable, and no block needs anything of another.
template <typename Items>
__device__ void count_sort(const Grouping<Items>& grouping, int first_group) {
  using Scan = cub::BlockScan<int, kBlock, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage scan;
  __shared__ int counts[kWarps][kGroupsPerBlock];
  __shared__ int in_earlier_groups;

  const int warp = static_cast<int>(threadIdx.x / kLanes);
  const int stretch = static_cast<int>(ceil_div(grouping.count, kBlock)) * kLanes;
  const int end = lesser((warp + 1) * stretch, grouping.count);
  const auto for_each_item = [&](const auto& visit) {
    for (int first = warp * stretch; first < end; first += kInFlight * kLanes) {
      visit_tile(grouping.items, first, end, visit);
    }
  };
  const auto is_ours = [&](Item item) {
    return item.key >= first_group && item.key - first_group < kGroupsPerBlock &&
           item.key <= grouping.groups;
  };
  int* own = counts[warp];
  for (int group = lane_id(); group < kGroupsPerBlock; group += kLanes) own[group] = 0;
  if (threadIdx.x == 0) in_earlier_groups = 0;
  __syncthreads();

  int earlier = 0;
  for_each_item([&](Item item, int64_t /*id*/) {
    earlier += __popc(__ballot_sync(kAllLanes, item.key < first_group));
    if (is_ours(item)) atomicAdd(&own[item.key - first_group], 1);
  });
  if (lane_id() == 0) atomicAdd(&in_earlier_groups, earlier);
  __syncthreads();

  // Each count becomes the position of its first item.
  const int group = static_cast<int>(threadIdx.x);
  const bool has_group = group < kGroupsPerBlock && group <= grouping.groups - first_group;
  int position = 0;
  for (int w = 0; has_group && w < kWarps; ++w) position += counts[w][group];
  Scan(scan).ExclusiveSum(position, position);
  position += in_earlier_groups;
  if (has_group) grouping.indptr[first_group + group] = position;
  for (int w = 0; has_group && w < kWarps; ++w) {
    const int count = counts[w][group];
    counts[w][group] = position;
    position += count;
  }
  __syncthreads();

  for_each_item([&](Item item, int64_t id) {
    const unsigned ours = __ballot_sync(kAllLanes, is_ours(item));
    if (is_ours(item)) {
      const unsigned alike = __match_any_sync(ours, item.key);
      const int rank = __popc(alike & lanes_before());
      const int first = own[item.key - first_group];
      __syncwarp(ours);
      if (rank == 0) own[item.key - first_group] = first + __popc(alike);
      grouping.put(first + rank, item, static_cast<int32_t>(id));
    }
    __syncwarp();
  });
  __syncthreads();
}

template <typename Items>
TORCH_EXT_HOST_DEVICE int blocks_for(const CountingSort<Items>& sort, int which) {
  return which < sort.count ? sort.of[which].groups / kGroupsPerBlock + 1 : 0;
}

template <typename Items>
__global__ void __launch_bounds__(kBlock)
    count_kernel(TORCH_EXT_GRID_CONSTANT const CountingSort<Items> sort) {
  const int of_first = blocks_for(sort, 0);
  for (int block = static_cast<int>(blockIdx.x); block < of_first + blocks_for(sort, 1);
       block += static_cast<int>(gridDim.x)) {
    const int which = block < of_first ? 0 : 1;
    count_sort(sort.of[which], (block - which * of_first) * kGroupsPerBlock);
  }
}

template <typename Items>
void count(const CountingSort<Items>& sort, StreamHandle stream) {
  const int64_t blocks = blocks_for(sort, 0) + blocks_for(sort, 1);
  launch(count_kernel<Items>, Vectorized(blocks * kBlock).block_range(kBlock, kBlock), stream,
         sort);
}

template <typename Items>
__global__ void list_kernel(const Grouping<Items> list, int32_t* keys) {
  for (const int64_t first : Tiles<kInFlight>::of_warp(list.count)) {
    visit_tile(list.items, first, list.count, [&](Item item, int64_t id) {
      if (id >= list.count) return;
      keys[id] = item.key;
      list.put(static_cast<int32_t>(id), item, static_cast<int32_t>(id));
    });
  }
}

}  // namespace

void launch_count_index(const CountingSort<IndexItems>& sort, StreamHandle stream) {
  count(sort, stream);
}

void launch_count_edges(const CountingSort<EdgeItems>& sort, StreamHandle stream) {
  count(sort, stream);
}

void launch_list_index(const Grouping<IndexItems>& list, int32_t* keys, StreamHandle stream) {
  launch(list_kernel<IndexItems>, Tiles<kInFlight>::policy(list.count), stream, list, keys);
}

void launch_list_edges(const Grouping<EdgeItems>& list, int32_t* keys, StreamHandle stream) {
  launch(list_kernel<EdgeItems>, Tiles<kInFlight>::policy(list.count), stream, list, keys);
}

}  // namespace torch_ext::ops
