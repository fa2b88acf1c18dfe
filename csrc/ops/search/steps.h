// The moves that every search method is made of. Most take N searches side by side, so that their
// loads overlap: search q looks at keys[q] and has so far counted at[q] of them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/bits.h"
#include "ops/search/plan.h"
#include "ops/search/probe.h"
#include "torch_ext/kernel/access.h"

#ifdef __CUDACC__
#include "core/warp.h"
#endif

namespace torch_ext::ops {

template <typename Key>
inline constexpr int kFanOut = 1 << fan_out_bits(sizeof(Key));

template <typename Key>
using Node = Pack<Key, kFanOut<Key>>;

template <typename Key>
TORCH_EXT_HOST_DEVICE Node<Key> load_node(const Key* first) {
  return load_pack<Key, kFanOut<Key>>(first);
}

// Counts `step` more keys if the last of them is <= the limit.
template <typename Key, typename Probe, int N, typename Position>
TORCH_EXT_HOST_DEVICE void bisect_step(const Key* const (&keys)[N], const Probe (&probes)[N],
                                       Position step, Position (&at)[N]) {
  TORCH_EXT_UNROLL
  for (int q = 0; q < N; ++q) {
    const Key key = load_read_only(keys[q] + (at[q] + step - 1));
    at[q] = advance_if(key <= probes[q].limit, at[q], step);
  }
}

// A bisection in registers, of a node whose last key is above the limit.
template <typename Key>
TORCH_EXT_HOST_DEVICE uint32_t count_in(Node<Key> node, Comparable<Key> limit) {
  uint32_t count = 0;
  TORCH_EXT_UNROLL
  for (int half = kFanOut<Key> / 2; half > 0; half /= 2) {
    const bool upper = node.at[half - 1] <= limit;
    count += upper ? half : 0;
    TORCH_EXT_UNROLL
    for (int i = 0; i < half - 1; ++i) node.at[i] = upper ? node.at[half + i] : node.at[i];
  }
  return count;
}

// Of the places that searches have come to.
struct Window {
  uint32_t first;
  uint32_t last;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t size() const { return last - first + 1; }
};

// Over a whole warp, whose lanes must all ask. Each looks only at its first and its last search.
template <int N>
TORCH_EXT_HOST_DEVICE Window window_of(const uint32_t (&at)[N]) {
  const Window own{lesser(at[0], at[N - 1]), greater(at[0], at[N - 1])};
#ifdef TORCH_EXT_DEVICE_PASS
  return {least_in_warp(own.first), ~least_in_warp(~own.last)};
#else
  return own;
#endif
}

#ifdef TORCH_EXT_DEVICE_PASS
// A node of 32 bytes takes a lane two loads, and L1 serves one cache line of a load at a time. So
// for scattered nodes it is quicker if two neighbouring lanes each load half of both their nodes.
template <typename Key, typename Probe, int N>
__device__ void search_nodes_in_pairs(const Key* const (&keys)[N], const Probe (&probes)[N],
                                      uint32_t (&at)[N]) {
  constexpr int kHalf = kFanOut<Key> / 2;
  const bool is_odd = lane_id() % 2 != 0;
  Pack<Key, kHalf> of_even[N];
  Pack<Key, kHalf> of_odd[N];
  TORCH_EXT_UNROLL
  for (int q = 0; q < N; ++q) {
    const Key* own = keys[q] + at[q];
    const auto* other = bit_cast<const Key*>(shuffle_xor(reinterpret_cast<uintptr_t>(own), 1));
    of_even[q] = load_pack<Key, kHalf>(is_odd ? other + kHalf : own);
    of_odd[q] = load_pack<Key, kHalf>(is_odd ? own + kHalf : other);
  }
  TORCH_EXT_UNROLL
  for (int q = 0; q < N; ++q) {
    const auto count = [](const Pack<Key, kHalf>& half, Comparable<Key> limit) {
      uint32_t passed = 0;
      TORCH_EXT_UNROLL
      for (const Key key : half.at) passed += key <= limit ? 1 : 0;
      return passed;
    };
    const Comparable<Key> own = probes[q].limit;
    const Comparable<Key> other = shuffle_xor(own, 1);
    const uint32_t even = count(of_even[q], is_odd ? other : own);
    const uint32_t odd = count(of_odd[q], is_odd ? own : other);
    at[q] += (is_odd ? odd : even) + shuffle_xor(is_odd ? even : odd, 1);
  }
}
#endif

// Finishes searches that have come down to one node. `are_scattered` is the same for a whole warp.
template <typename Key, typename Probe, int N>
TORCH_EXT_HOST_DEVICE void search_nodes(const Key* const (&keys)[N], const Probe (&probes)[N],
                                        [[maybe_unused]] bool are_scattered, uint32_t (&at)[N]) {
#ifdef TORCH_EXT_DEVICE_PASS
  if constexpr (sizeof(Node<Key>) > kPackBytes) {
    if (are_scattered) return search_nodes_in_pairs(keys, probes, at);
  }
  // A node takes two loads. With more than two nodes in flight a thread, L1 drops the line between
  // them; the fence keeps the compiler from hoisting the next pair.
  constexpr int kInFlight = lesser(N, 2);
  TORCH_EXT_UNROLL
  for (int first = 0; first < N; first += kInFlight) {
    Node<Key> nodes[kInFlight];
    TORCH_EXT_UNROLL
    for (int i = 0; i < kInFlight; ++i) nodes[i] = load_node(keys[first + i] + at[first + i]);
    __syncwarp(__activemask());
    TORCH_EXT_UNROLL
    for (int i = 0; i < kInFlight; ++i)
      at[first + i] += count_in<Key>(nodes[i], probes[first + i].limit);
    __syncwarp(__activemask());
  }
#else
  for (uint32_t step = kFanOut<Key> / 2; step > 0; step /= 2) bisect_step(keys, probes, step, at);
#endif
}

// A warp asks for these keys all at once. DRAM is far quicker at that than at the same lines in the
// order of a search.
template <typename Key>
TORCH_EXT_HOST_DEVICE void prefetch_together([[maybe_unused]] const Key* keys,
                                             [[maybe_unused]] uint32_t count) {
#ifdef TORCH_EXT_DEVICE_PASS
  constexpr uint32_t kStep = 64 / sizeof(Key);
  TORCH_EXT_UNROLL_BY(1)
  for (uint32_t i = lane_id() * kStep; i < count; i += kLanes * kStep) prefetch_to_l2(keys + i);
#endif
}

// Roughly to - from. It only steers a search, so overflow and NaN cost time and nothing else.
template <typename T>
TORCH_EXT_HOST_DEVICE float distance(T from, T to) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<float>(to - from);
  } else {
    using Unsigned = std::make_unsigned_t<T>;
    const Unsigned wrapped = static_cast<Unsigned>(to) - static_cast<Unsigned>(from);
    return static_cast<float>(static_cast<std::make_signed_t<T>>(wrapped));
  }
}

// Searches a long run whose keys lie between `before` and `last`. Over so short a stretch most keys
// are spread evenly, so it aims at the node where the limit should be, and then corrects its aim.
// A run that defeats this is bisected.
template <typename Key>
TORCH_EXT_HOST_DEVICE uint32_t aim_in_run(const Key* keys, uint32_t size, Comparable<Key> before,
                                          Comparable<Key> last, Comparable<Key> limit) {
  constexpr int kAimedRounds = 4;
  const float density = static_cast<float>(size) / distance(before, last);
  uint32_t low = 0;  // the count is in [low, high]
  uint32_t high = size;
  uint32_t known_position = 0;
  Comparable<Key> known_key = before;

  for (int round = 0; low < high; ++round) {
    uint32_t next = (low + high) / 2;
    if (round < kAimedRounds) {
      const float target =
          static_cast<float>(known_position) + distance(known_key, limit) * density;
      // In this order, a NaN becomes 0.
      next = static_cast<uint32_t>(greater(0.0F, lesser(target, 0x1p31F)));
      next = lesser(greater(next, low), high - 1);
    }
    next -= next % kFanOut<Key>;

    const Node<Key> node = load_node(keys + next);
    const Comparable<Key> front = node.at[0];
    const Comparable<Key> back = node.at[kFanOut<Key> - 1];
    if (back <= limit) {
      known_position = low = next + kFanOut<Key>;
      known_key = back;
    } else if (front <= limit) {
      return next + count_in<Key>(node, limit);
    } else {
      known_position = high = next;
      known_key = front;
    }
  }
  return low;
}

}  // namespace torch_ext::ops
