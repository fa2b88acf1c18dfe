// A warp takes a query down the tree, with a lane for each child of a node.
#include "ops/spatial/tree.h"

#include <cub/device/device_merge_sort.cuh>

#include "core/steps.h"
#include "ops/spatial/collectors.h"

namespace torch_ext::ops {
namespace {

static_assert(kFanout == kLanes);

// Z-order is a grid at every scale at once, and takes one sort. On the floats themselves (Connor
// and Kumar, 2010) it needs no bounding box and loses no bits: the axis on which two points differ
// in the highest binary digit decides.
struct InZOrder {
  template <typename T>
  __device__ static int highest_differing_digit(T a, T b) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr int kMantissa = sizeof(T) == 4 ? 23 : 52;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    const Bits differing = bit_cast<Bits>(a) ^ bit_cast<Bits>(b);
    const Bits larger = greater(bit_cast<Bits>(a) & ~kSign, bit_cast<Bits>(b) & ~kSign);
    const int exponent = greater(static_cast<int>(larger >> kMantissa), 1);
    const int digit = exponent + lesser(highest_bit(differing | 1), kMantissa);
    return differing == 0 ? 0 : (differing >= kSign ? INT32_MAX : digit);
  }

  template <typename T>
  __device__ bool operator()(const Site<T>& a, const Site<T>& b) const {
    int highest = 0;
    bool is_before = a.id < b.id;
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < kTreeDims; ++axis) {
      const int digit = highest_differing_digit(a.at[axis], b.at[axis]);
      is_before = digit > highest ? a.at[axis] < b.at[axis] : is_before;
      highest = greater(highest, digit);
    }
    return a.graph == b.graph ? is_before : a.graph < b.graph;
  }
};

// Depth first, and the most promising child first. The recursion is unrolled, so its stack is in
// registers. Above the root, each level has one child that holds everything.
template <int Level, typename T, typename Collector>
__device__ __forceinline__ void visit(const Tree<T>& tree, int32_t node, const Site<T>& query,
                                      const Span& span, Collector& collector) {
  if constexpr (Level == 0) {
    collector.offer(tree.leaves[node].found(lane_id(), query),
                    span.has(node * kFanout + lane_id()));
  } else {
    constexpr uint32_t kDone = ~uint32_t{0};
    Found<T> nearest{0, -1};
    uint32_t turn = lane_id() == 0 ? 0 : kDone;
    if (Level <= tree.height) {
      Reach<T> reach = tree.nodes[Level][node].reach(lane_id(), query);
      reach.points = Tree<T>::points_under(Level - 1, node * kFanout + lane_id(), span);
      // Boxes overlap, and of those that hold the query, the smallest has the nearest points.
      const auto promise =
          bit_cast<uint32_t>(static_cast<float>(reach.nearest.distance + reach.farthest / 8));
      const bool is_settled = collector.settles(reach);
      nearest = reach.nearest;
      turn = is_settled || reach.points == 0 ? kDone : (promise & ~(kLanes - 1)) | lane_id();
    }
    while (true) {
      const uint32_t next = least_in_warp(collector.wants(nearest) ? turn : kDone);
      if (next == kDone) return;
      if (turn == next) turn = kDone;
      visit<Level - 1>(tree, node * kFanout + static_cast<int32_t>(next % kLanes), query, span,
                       collector);
    }
  }
}

template <typename T, typename Collector>
__global__ void tree_kernel(TORCH_EXT_GRID_CONSTANT const Search search,
                            TORCH_EXT_GRID_CONSTANT const Tree<T> tree) {
  if (search.faults.any()) return;
  for (const int64_t i : detail::warp_stride(search.queries.count, 1)) {
    const int64_t query = tree.query_in_turn(search, i);
    const Site<T> site = site_of<T>(search.queries, query);
    const Span span = search.spans[query];
    Collector collector{};
    for (int round = 0;; ++round) {
      collector.start(search, query, round);
      visit<kMostLevels>(tree, 0, site, span, collector);
      if (!collector.finish(search, query, round)) break;
    }
  }
}

template <typename T>
struct TreeIndex {
  static const void* build(const Points& points, const Steps& steps) {
    return build_tree<T>(points, steps, [&](Site<T>* sites) {
      steps.workspace.lend_to([&](void* scratch, size_t& bytes) {
        TORCH_EXT_CUDA_CHECK(cub::DeviceMergeSort::SortKeys(
            scratch, bytes, sites, static_cast<int32_t>(points.count), InZOrder{}, steps.stream));
      });
    });
  }

  template <typename Collector>
  static void collect(const Search& search, const Steps& steps) {
    // Small blocks, since a block stays until its slowest query is done.
    launch(tree_kernel<T, Collector>,
           Vectorized(search.queries.count * kLanes).block_range(64, 128), steps.stream, search,
           Tree<T>(search.index, search.points.count));
  }
};

}  // namespace

void launch_search_tree(Search& search, Workspace& workspace, StreamHandle stream) {
  next_pass<TreeIndex, Counter, Selector>(search, Steps{workspace, stream});
}

}  // namespace torch_ext::ops
