// Attention and edge features as small structs on the engine. docs/architecture.md points here.
#pragma once

#include "engine/messages.h"

namespace torch_ext::ops {

// relu(x[source] + edge[id])
template <typename T>
struct ReluOfSum {
  using Element = T;

  const T* x;
  const T* edge;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const {
    return both(entry.of_source(x), entry.of_id(edge));
  }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& loaded) const {
    return
        [loaded](int f) { return greater<Accumulator<T>>(loaded.first[f] + loaded.second[f], 0); };
  }
};

// v[source], with the score q[row] . k[source] + by_row[row] + by_source[source] + bias[id].
template <typename T>
struct ScoredValue {
  using Element = T;
  static constexpr bool kReadsRow = true;
  static constexpr bool kSumsOverHead = true;

  const T* q;
  const T* k;
  const T* v;
  const T* by_row;
  const T* by_source;
  const T* bias;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_source(v); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& value) const {
    return [value](int f) -> Accumulator<T> { return value[f]; };
  }
  TORCH_EXT_HOST_DEVICE auto score(const auto& entry, const auto& /*value*/) const {
    const auto product = entry.sum_over_head([&](const auto& part) {
      return [query = part.of_row(q), key = part.of_source(k)](int f) { return query[f] * key[f]; };
    });
    return product + entry.head_of_row(by_row) + entry.head_of_source(by_source) +
           entry.head_of_id(bias);
  }
};

// The sum of the terms, weighted by an online softmax of their heads' scores.
template <typename T>
struct SoftmaxWeightedSum {
  using State = Accumulator<T>;
  using Out = T;

  struct Head {
    State max;
    State sum;
  };

  TORCH_EXT_HOST_DEVICE static Out of_empty_row() { return static_cast<T>(State{0}); }
  TORCH_EXT_HOST_DEVICE static State identity() { return 0; }
  TORCH_EXT_HOST_DEVICE static State lift(State term, uint32_t /*id*/) { return term; }
  TORCH_EXT_HOST_DEVICE static Head no_head() { return {kLowest<State>, 0}; }
  TORCH_EXT_HOST_DEVICE static Head lift_head(State score) { return {score, 1}; }

  TORCH_EXT_HOST_DEVICE static auto meet(const Head& left, Head& right) {
    const State max = greater(left.max, right.max);
    const auto merge = [of_left = exp_up_to_0(left.max - max),
                        of_right = exp_up_to_0(right.max - max)](State a, State b) {
      return of_left * a + of_right * b;
    };
    right = {max, merge(left.sum, right.sum)};
    return merge;
  }

  TORCH_EXT_HOST_DEVICE static Out finish(State sum, const Head& head) {
    return static_cast<T>(sum / head.sum);
  }
};

}  // namespace torch_ext::ops
