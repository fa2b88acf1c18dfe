// An `edge_index` that comes from the caller, and so is checked as it is read.
#pragma once

#include <cstdint>

#include "core/index_array.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

struct Edge {
  int64_t target;
  int64_t source;
};

// With new loops, each node that is both a source and a target gets one, listed after the edges.
// The loops that it had stay, but in no row: dropping them would make a size depend on data.
struct Edges {
  IndexArray target;
  IndexArray source;
  int64_t given;
  int64_t targets;
  int64_t sources;
  bool has_new_loops;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Edge load(int64_t i) const {
    return i < given ? Edge{target[i], source[i]} : Edge{i - given, i - given};
  }

  // Node 0 stands in for a bad one.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Edge checked(Edge edge, int64_t i) const {
    const bool is_valid = TORCH_EXT_EXPECT(edge.source >= 0 && edge.source < sources,
                                           "torch_ext.pyg: edge %lld of edge_index has the source "
                                           "%lld, out of range for %lld nodes",
                                           i, edge.source, sources) &&
                          TORCH_EXT_EXPECT(edge.target >= 0 && edge.target < targets,
                                           "torch_ext.pyg: edge %lld of edge_index has the target "
                                           "%lld, out of range for %lld nodes",
                                           i, edge.target, targets);
    return is_valid ? edge : Edge{0, 0};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_replaced(Edge edge, int64_t i) const {
    return has_new_loops && i < given && edge.source == edge.target;
  }
};

}  // namespace torch_ext::ops
