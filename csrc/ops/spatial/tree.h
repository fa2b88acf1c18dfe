// An index of points in up to three dimensions: a packed R-tree with 32 children to a node. It has
// no bin width to choose, and clusters and outliers cost it nothing extra. The points are put in an
// order that keeps near ones together, and each graph in its span. Results do not depend on it.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "ops/spatial/search.h"

namespace torch_ext::ops {

inline constexpr int kTreeDims = 3;
inline constexpr int kFanoutBits = 5;
inline constexpr int kFanout = 1 << kFanoutBits;
// Of nodes, above the leaves.
inline constexpr int kMostLevels = 6;

template <typename T>
struct Site {
  T at[kTreeDims];
  int32_t id;
  int32_t graph;
};

// What is missing, or not finite, is 0: a sort needs a true order even for input that is refused.
template <typename T>
TORCH_EXT_HOST_DEVICE Site<T> site_of(const Points& points, int64_t i) {
  Site<T> site{{}, static_cast<int32_t>(i), static_cast<int32_t>(points.graph_of(i))};
  TORCH_EXT_UNROLL
  for (int axis = 0; axis < kTreeDims; ++axis) {
    const T value = axis < points.dims ? points.at<T>(i)[axis] : 0;
    if (is_finite(value) && value != 0) site.at[axis] = value;
  }
  return site;
}

// What a query knows of the points under one child of a node. Rounding is monotonic, so these
// bounds hold for the distances as they are computed.
template <typename T>
struct Reach {
  Found<T> nearest;  // none is before this
  T farthest;
  int32_t points;  // of the query's graph
};

template <typename T>
struct Leaf {
  T at[kTreeDims][kFanout];
  int32_t id[kFanout];

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Found<T> found(int child, const Site<T>& query) const {
    T distance = 0;
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < kTreeDims; ++axis) {
      distance = plus_square(distance, at[axis][child] - query.at[axis]);
    }
    return {distance, id[child]};
  }
};

template <typename T>
struct Node {
  T low[kTreeDims][kFanout];
  T high[kTreeDims][kFanout];
  // With it, a search among many equal points need not visit them all.
  int32_t lowest_id[kFanout];

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Reach<T> reach(int child, const Site<T>& query) const {
    Reach<T> reach{{0, lowest_id[child]}, 0, 0};
    TORCH_EXT_UNROLL
    for (int axis = 0; axis < kTreeDims; ++axis) {
      const T below = low[axis][child] - query.at[axis];
      const T above = query.at[axis] - high[axis][child];
      const T outside = greater(below, above);
      reach.nearest.distance =
          plus_square(reach.nearest.distance, pick(outside > 0, outside, T{0}));
      reach.farthest = plus_square(reach.farthest, lesser(below, above));
    }
    return reach;
  }
};

// One block of memory: the leaves, which are level 0, and then each level of nodes. Whatever has
// fewer than 32 children repeats its last.
template <typename T>
struct Tree {
  Leaf<T>* leaves;
  Node<T>* nodes[kMostLevels + 1] = {};
  int64_t points;
  int height = 0;  // the root's level
  int64_t bytes;

  Tree(const void* memory, int64_t count)
      : leaves(static_cast<Leaf<T>*>(const_cast<void*>(memory))),
        points(count),
        bytes(size_of(0) * int64_t{sizeof(Leaf<T>)}) {
    while (size_of(height) > 1) {
      ++height;
      if (memory != nullptr) {
        nodes[height] = reinterpret_cast<Node<T>*>(reinterpret_cast<char*>(leaves) + bytes);
      }
      bytes += size_of(height) * int64_t{sizeof(Node<T>)};
    }
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t size_of(int level) const {
    return ((points - 1) >> (kFanoutBits * (level + 1))) + 1;
  }

  // Those of the span.
  TORCH_EXT_HOST_DEVICE static int32_t points_under(int level, int64_t node, const Span& span) {
    const int bits = kFanoutBits * (level + 1);
    const int64_t shared =
        lesser<int64_t>((node + 1) << bits, span.end) - greater<int64_t>(node << bits, span.begin);
    return static_cast<int32_t>(greater<int64_t>(shared, 0));
  }

  // Points that are their own queries are taken in its order, in which they share their loads.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t query_in_turn(const Search& search, int64_t i) const {
    return search.queries_are_the_points() ? leaves[i / kFanout].id[i % kFanout] : i;
  }
};

template <typename T>
struct ReadSite {
  Points points;
  Site<T>* sites;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const { sites[i] = site_of<T>(points, i); }
};

// These two are for each child on a level.
template <typename T>
struct FillLeaf {
  Tree<T> tree;
  const Site<T>* sites;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const Site<T> site = sites[lesser(i, tree.points - 1)];
    Leaf<T>& leaf = tree.leaves[i / kFanout];
    for (int axis = 0; axis < kTreeDims; ++axis) leaf.at[axis][i % kFanout] = site.at[axis];
    leaf.id[i % kFanout] = site.id;
  }
};

template <typename T>
struct FillNode {
  Tree<T> tree;
  int level;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t child = lesser(i, tree.size_of(level - 1) - 1);
    if (level == 1) {
      const Leaf<T>& leaf = tree.leaves[child];
      bound(i, leaf.at, leaf.at, leaf.id);
    } else {
      const Node<T>& node = tree.nodes[level - 1][child];
      bound(i, node.low, node.high, node.lowest_id);
    }
  }

 private:
  using Rows = T[kTreeDims][kFanout];

  TORCH_EXT_HOST_DEVICE void bound(int64_t i, const Rows& lows, const Rows& highs,
                                   const int32_t* ids) const {
    const auto extreme = [](const auto* values, bool is_highest) {
      auto result = values[0];
      TORCH_EXT_UNROLL
      for (int j = 1; j < kFanout; ++j) {
        result = is_highest ? greater(result, values[j]) : lesser(result, values[j]);
      }
      return result;
    };
    Node<T>& node = tree.nodes[level][i / kFanout];
    for (int axis = 0; axis < kTreeDims; ++axis) {
      node.low[axis][i % kFanout] = extreme(lows[axis], false);
      node.high[axis][i % kFanout] = extreme(highs[axis], true);
    }
    node.lowest_id[i % kFanout] = extreme(ids, false);
  }
};

// `sort(sites)` puts them in order. Returns the tree's memory.
template <typename T, typename Steps, typename Sort>
const void* build_tree(const Points& points, const Steps& steps, const Sort& sort) {
  const auto [memory, sites] = steps.workspace.template take_each<char, Site<T>>(
      Tree<T>(nullptr, points.count).bytes, points.count);
  const Tree<T> tree(memory, points.count);
  steps.each(points.count, ReadSite<T>{points, sites});
  sort(sites);
  steps.each(tree.size_of(0) * kFanout, FillLeaf<T>{tree, sites});
  for (int level = 1; level <= tree.height; ++level) {
    steps.each(tree.size_of(level) * kFanout, FillNode<T>{tree, level});
  }
  return memory;
}

}  // namespace torch_ext::ops
