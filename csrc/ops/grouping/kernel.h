// Groups the items of an index or an edge_index by a key, in a stable order: the light pattern,
// which is all that a reduction needs. Everything is int32.
#pragma once

#include <cstdint>

#include "core/edges.h"
#include "core/launcher.h"
#include "core/targets.h"

namespace torch_ext::ops {

// The key after the last group is that of an item in no group.
struct Item {
  int32_t key;
  int32_t partner;
};

// The two kinds of list. load() only loads, so that several can be under way before a check.

struct IndexItems {
  Targets targets;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t load(int64_t i) const { return targets.index[i]; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Item item(int64_t target, int64_t i) const {
    return {static_cast<int32_t>(targets.expect(target, i) ? target : targets.size), 0};
  }
};

struct EdgeItems {
  Edges edges;
  bool by_source;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Edge load(int64_t i) const { return edges.load(i); }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Item item(Edge loaded, int64_t i) const {
    const Edge edge = edges.checked(loaded, i);
    const int64_t key = edges.is_replaced(edge, i) ? (by_source ? edges.sources : edges.targets)
                                                   : (by_source ? edge.source : edge.target);
    return {static_cast<int32_t>(key), static_cast<int32_t>(by_source ? edge.target : edge.source)};
  }
};

template <typename Items>
struct Grouping {
  Items items;
  int32_t count;
  int32_t groups;
  int32_t* indptr;
  // Either may be null.
  int32_t* partners;
  int32_t* ids;

  TORCH_EXT_HOST_DEVICE void put(int32_t position, Item item, int32_t id) const {
    if (partners != nullptr) partners[position] = item.partner;
    if (ids != nullptr) ids[position] = id;
  }
};

// One grouping, or that of a transpose too.
template <typename Items>
struct CountingSort {
  Grouping<Items> of[2];
  int count;
};

// On a GPU, each block of a counting sort has this many groups, and reads the whole list. That
// takes one launch where a radix sort takes nine, so it wins while the reading is short.
inline constexpr int kGroupsPerBlock = 256;

inline bool is_short_to_count(int64_t items, int64_t groups) {
  return items <= 1 << 16 && items * (groups / kGroupsPerBlock) <= 1 << 24;
}

namespace cpu {
template <typename Items>
void count_sort(const CountingSort<Items>& sort);
}

TORCH_EXT_LAUNCHER void launch_count_index(const CountingSort<IndexItems>& sort,
                                           StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_count_edges(const CountingSort<EdgeItems>& sort,
                                           StreamHandle stream);

// For a radix sort: writes the items as they are listed, and their keys.
TORCH_EXT_LAUNCHER void launch_list_index(const Grouping<IndexItems>& list, int32_t* keys,
                                          StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_list_edges(const Grouping<EdgeItems>& list, int32_t* keys,
                                          StreamHandle stream);

}  // namespace torch_ext::ops
