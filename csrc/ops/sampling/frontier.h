// The nodes whose neighbours a hop draws. How many there are is known only on the device, so the
// host sizes arrays and launches for the most that there can be, and never waits.
#pragma once

#include <cstdint>

#include "core/index_array.h"

namespace torch_ext::ops {

struct Count {
  int64_t most = 0;
  const int64_t* on_device = nullptr;  // null if `most` is exact

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t get() const {
    return on_device != nullptr ? load_read_only(on_device) : most;
  }
};

// A key is a node's number. Where each seed has a tree of its own, the tree's number stands above
// the node's bits, so that one node in two trees is two keys.
struct Keys {
  int node_bits = 0;  // 0 without trees

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t tree(int64_t key) const {
    return node_bits == 0 ? 0 : key >> node_bits;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t node(int64_t key) const {
    return key - of(tree(key), 0);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t of(int64_t tree, int64_t node) const {
    return (tree << node_bits) + node;
  }
};

// A stretch of a list of keys.
struct Frontier {
  IndexArray list;
  Count first;
  Count last;
  int64_t capacity;  // no less than last - first
  Keys keys;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool has(int64_t i) const {
    return first.get() + i < last.get();
  }

  TORCH_EXT_HOST_DEVICE int64_t operator[](int64_t i) const { return list[first.get() + i]; }
};

}  // namespace torch_ext::ops
