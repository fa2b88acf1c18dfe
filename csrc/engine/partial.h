// What has been made of some of a row's entries, for N features of one head.
#pragma once

#include <cstdint>

#include "engine/reducers.h"

namespace torch_ext::ops {

struct NoHead {};

template <typename Reducer>
TORCH_EXT_HOST_DEVICE auto no_head() {
  if constexpr (HasHead<Reducer>) {
    return Reducer::no_head();
  } else {
    return NoHead{};
  }
}

template <typename Reducer>
using HeadOf = decltype(no_head<Reducer>());

// The Head of one entry alone.
template <typename Reducer, typename Message, typename Entry, typename Loaded>
TORCH_EXT_HOST_DEVICE HeadOf<Reducer> head_of([[maybe_unused]] const Reducer& reducer,
                                              [[maybe_unused]] const Message& message,
                                              [[maybe_unused]] const Entry& entry,
                                              [[maybe_unused]] const Loaded& loaded) {
  if constexpr (HasHead<Reducer>) {
    return reducer.lift_head(message.score(entry, loaded));
  } else {
    return {};
  }
}

// Merges two Heads into the right one, and returns how to merge their features.
template <typename Reducer>
TORCH_EXT_HOST_DEVICE auto meet([[maybe_unused]] const HeadOf<Reducer>& left,
                                [[maybe_unused]] HeadOf<Reducer>& right) {
  if constexpr (HasHead<Reducer>) {
    return Reducer::meet(left, right);
  } else {
    using State = typename Reducer::State;
    return [](State a, State b) { return Reducer::merge(a, b); };
  }
}

// The Head is a base, so that an empty one takes no room.
template <typename Reducer, int N = 1>
struct Partial : HeadOf<Reducer> {
  typename Reducer::State at[N];

  TORCH_EXT_HOST_DEVICE static Partial identity() {
    Partial partial;
    partial.head() = no_head<Reducer>();
    TORCH_EXT_UNROLL
    for (auto& state : partial.at) state = Reducer::identity();
    return partial;
  }

  TORCH_EXT_HOST_DEVICE HeadOf<Reducer>& head() { return *this; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE const HeadOf<Reducer>& head() const { return *this; }

  // Takes in later entries, whose Head is `later` and whose states state_of(f) gives.
  template <typename StateOf>
  TORCH_EXT_HOST_DEVICE void add(HeadOf<Reducer> later, const StateOf& state_of) {
    const auto merge = meet<Reducer>(head(), later);
    head() = later;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) at[f] = merge(at[f], state_of(f));
  }

  TORCH_EXT_HOST_DEVICE friend Partial merge(Partial left, const Partial& right) {
    left.add(right.head(), [&](int f) { return right.at[f]; });
    return left;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Partial<Reducer> feature(int f) const {
    Partial<Reducer> one;
    one.head() = head();
    one.at[0] = at[f];
    return one;
  }

  TORCH_EXT_HOST_DEVICE static typename Reducer::Out of_empty_row(
      [[maybe_unused]] const Reducer& reducer, [[maybe_unused]] Place place) {
    if constexpr (NeedsPlace<Reducer>) {
      return identity().finish(reducer, 0, place, 0);
    } else {
      return Reducer::of_empty_row();
    }
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE typename Reducer::Out finish(
      const Reducer& reducer, int f, [[maybe_unused]] Place place,
      [[maybe_unused]] int64_t length) const {
    if constexpr (NeedsPlace<Reducer>) {
      return reducer.finish(at[f], head(), place);
    } else if constexpr (HasHead<Reducer>) {
      return reducer.finish(at[f], head());
    } else if constexpr (NeedsLength<Reducer>) {
      return reducer.finish(at[f], length);
    } else {
      return reducer.finish(at[f]);
    }
  }
};

}  // namespace torch_ext::ops
