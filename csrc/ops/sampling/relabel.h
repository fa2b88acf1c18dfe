// Numbering the nodes that a hop drew. Known nodes keep their numbers, and new ones follow in the
// order in which they first occur.
//
// The known keys and then the drawn ones form one list of items. A hash table finds each key's
// first item, as a minimum, which no order of insertion changes. The table is sized by the sample,
// not by the graph, and holds no keys: it looks them up in the list.
#pragma once

#include <cstdint>

#include "core/atomic.h"
#include "core/bits.h"
#include "ops/sampling/frontier.h"

namespace torch_ext::ops {

struct Relabelling {
  // The table has two places an item, and numbers them in 32 bits.
  static constexpr int64_t kMostItems = (int64_t{1} << 31) - 1;
  static constexpr uint32_t kEmpty = ~uint32_t{0};

  IndexArray known;
  Count known_count;
  const int64_t* drawn;
  Count drawn_count;
  // Optional. A seed that is listed twice has two numbers, and its self loops keep to their own.
  const int64_t* owners;

  int64_t* numbers;  // for each drawn key, and 0 in an unused slot
  int64_t* nodes;    // the known keys, the new ones, and zeros
  int64_t node_capacity;
  int64_t* totals;  // of nodes, and of drawn keys

  uint32_t* table = nullptr;
  uint32_t* places = nullptr;  // of each drawn key, in the table
  int64_t* new_so_far = nullptr;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t items() const {
    return known_count.most + drawn_count.most;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t table_size() const { return 2 * items(); }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t key_of(int64_t item) const {
    return item < known_count.most ? known[item] : load_read_only(drawn + item - known_count.most);
  }
};

// For each item.
struct Insert : Relabelling {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t item) const {
    const int64_t slot = item - known_count.most;
    if (slot < 0 ? item >= known_count.get() : slot >= drawn_count.get()) return;
    const int64_t key = key_of(item);
    const auto own = static_cast<uint32_t>(item);
    auto place = static_cast<uint32_t>(multiply_high(scramble(key), table_size()));
    uint32_t held = claim(table + place, own);
    while (held != own && key_of(held) != key) {
      place = place + 1 == table_size() ? 0 : place + 1;
      held = claim(table + place, own);
    }
    if (own < held) keep_smaller(table + place, own);
    if (slot >= 0) places[slot] = place;
  }

 private:
  // Takes the place if it is free, and returns what it then holds. The load spares a hub's many
  // items their atomics. What it sees may be stale, but is then a later item of the same key.
  TORCH_EXT_HOST_DEVICE static uint32_t claim(uint32_t* place, uint32_t item) {
#ifdef TORCH_EXT_DEVICE_PASS
    uint32_t held = *static_cast<volatile uint32_t*>(place);
    if (held == kEmpty) held = atomicCAS(place, kEmpty, item);
#else
    uint32_t held = __atomic_load_n(place, __ATOMIC_RELAXED);
    if (held == kEmpty) held = __sync_val_compare_and_swap(place, kEmpty, item);
#endif
    return held == kEmpty ? item : held;
  }
};

// For each slot. A scan follows.
struct FlagNew : Relabelling {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t slot) const {
    const bool is_new = slot < drawn_count.get() && table[places[slot]] == known_count.most + slot;
    new_so_far[slot] = is_new ? 1 : 0;
  }
};

// For each slot and each place in `nodes`.
struct Number : Relabelling {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t old = known_count.get();
    const int64_t all = old + (drawn_count.most > 0 ? new_so_far[drawn_count.most - 1] : 0);
    if (i == 0) {
      totals[0] = all;
      totals[1] = drawn_count.get();
    }
    if (i < old) nodes[i] = known[i];
    if (i >= all && i < node_capacity) nodes[i] = 0;
    if (i < drawn_count.most) numbers[i] = i < drawn_count.get() ? number(i, old) : 0;
  }

 private:
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t number(int64_t slot, int64_t old) const {
    const int64_t first_item = table[places[slot]];
    const int64_t first_slot = first_item - known_count.most;
    if (first_slot < 0) {
      return owners != nullptr && known[owners[slot]] == drawn[slot] ? owners[slot] : first_item;
    }
    const int64_t given = old + new_so_far[first_slot] - 1;
    if (first_slot == slot) nodes[given] = drawn[slot];
    return given;
  }
};

}  // namespace torch_ext::ops
