// What has been made of some of a row's entries, for N features of one head.
#pragma once

#include <cstdint>

#include "engine/pass.h"
#include "engine/reducers.h"
#include "torch_ext/kernel/access.h"

namespace torch_ext::ops {

// The N features of one head of a row that a thread writes. With an N of 0, the whole head.
template <int N>
struct HeadPart {
  const Pass& pass;
  int64_t row;
  uint32_t head;
  uint32_t feature;

  // To a [rows, width].
  template <typename U, typename ValueOf>
  TORCH_EXT_HOST_DEVICE void store(U* x, const ValueOf& value_of) const {
    U* own = x + row * pass.width + feature;
    if constexpr (N == 0) {
      const auto count = static_cast<int>(pass.head_width);
      for (int f = 0; f < count; ++f) own[f] = static_cast<U>(value_of(f));
    } else {
      Pack<U, N> values;
      TORCH_EXT_UNROLL
      for (int f = 0; f < N; ++f) values.at[f] = static_cast<U>(value_of(f));
      store_streaming(reinterpret_cast<Pack<U, N>*>(own), values);
    }
  }

  // To a [rows, heads], by the head's first part.
  template <typename U>
  TORCH_EXT_HOST_DEVICE void store_head(U* x, const U& value) const {
    if (feature == head * static_cast<uint32_t>(pass.head_width)) x[cell()] = value;
  }

  template <typename U>
  TORCH_EXT_HOST_DEVICE U head_of_row(const U* x) const {
    return load_read_only(x + cell());
  }

  // From a [width].
  template <typename U>
  TORCH_EXT_HOST_DEVICE U of_feature(const U* x, int f) const {
    return load_read_only(x + feature + f);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t cell() const { return row * pass.heads + head; }
};

struct NoHead {};

template <typename Reducer>
TORCH_EXT_HOST_DEVICE auto no_head() {
  if constexpr (ByHead<Reducer>) {
    return Reducer::no_head();
  } else {
    return NoHead{};
  }
}

template <typename Reducer>
using HeadOf = decltype(no_head<Reducer>());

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
  TORCH_EXT_HOST_DEVICE void add([[maybe_unused]] HeadOf<Reducer> later, const StateOf& state_of) {
    if constexpr (ByHead<Reducer>) {
      const auto merge = Reducer::meet(head(), later);
      head() = later;
      TORCH_EXT_UNROLL
      for (int f = 0; f < N; ++f) at[f] = merge(at[f], state_of(f));
    } else {
      TORCH_EXT_UNROLL
      for (int f = 0; f < N; ++f) at[f] = Reducer::merge(at[f], state_of(f));
    }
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

  // The last three are for a reducer that does not work by head.

  TORCH_EXT_HOST_DEVICE static auto of_empty_row([[maybe_unused]] const Reducer& reducer,
                                                 [[maybe_unused]] Place place) {
    if constexpr (NeedsPlace<Reducer>) {
      return identity().finish(reducer, 0, place, 0);
    } else {
      return Reducer::of_empty_row();
    }
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto finish(const Reducer& reducer, int f, Place place,
                                                  int64_t length) const {
    return static_cast<typename Reducer::Out>(unrounded(reducer, f, place, length));
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto unrounded(const Reducer& reducer, int f,
                                                     [[maybe_unused]] Place place,
                                                     [[maybe_unused]] int64_t length) const {
    if constexpr (NeedsPlace<Reducer>) {
      return reducer.finish(at[f], place);
    } else if constexpr (NeedsLength<Reducer>) {
      return reducer.finish(at[f], length);
    } else {
      return reducer.finish(at[f]);
    }
  }
};

// What a reducer leaves the engine to store: nothing, if it works by head.
template <typename Reducer>
struct Results {
  using Type = typename Reducer::Out;
};

template <ByHead Reducer>
struct Results<Reducer> {
  using Type = void;
};

template <typename Reducer>
using OutOf = typename Results<Reducer>::Type;

}  // namespace torch_ext::ops
