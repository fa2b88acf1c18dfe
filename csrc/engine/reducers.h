// What can be made of a row's terms. A reducer lifts each term to a State, merges states in any
// grouping, and finishes one into its Out. Terms come in the accumulator type of T.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/balanced/entries.h"
#include "ops/common/bits.h"
#include "ops/common/fast_math.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

template <typename Float>
inline constexpr Float kInfinity = std::numeric_limits<Float>::infinity();

template <typename Float>
inline constexpr Float kLowest = std::numeric_limits<Float>::lowest();

template <typename T>
struct Sum {
  using Term = Accumulator<T>;
  using State = Term;
  using Out = T;

  TORCH_EXT_HOST_DEVICE static Out of_empty_row() { return static_cast<T>(Term{0}); }
  TORCH_EXT_HOST_DEVICE static State identity() { return 0; }
  TORCH_EXT_HOST_DEVICE static State merge(State a, State b) { return a + b; }
  TORCH_EXT_HOST_DEVICE static State lift(Term term, uint32_t /*id*/) { return term; }
  TORCH_EXT_HOST_DEVICE static Out finish(State sum, int64_t /*length*/) {
    return static_cast<T>(sum);
  }
};

template <typename T>
struct Mean : Sum<T> {
  TORCH_EXT_HOST_DEVICE static T finish(Accumulator<T> sum, int64_t length) {
    return static_cast<T>(sum / static_cast<Accumulator<T>>(length));
  }
};

// The maximum, or with a sign of -1 the minimum.
template <typename T>
struct Extreme {
  using Term = Accumulator<T>;
  using State = Term;
  using Out = T;

  Term sign;

  TORCH_EXT_HOST_DEVICE static Out of_empty_row() { return static_cast<T>(Term{0}); }
  TORCH_EXT_HOST_DEVICE static State identity() { return -kInfinity<Term>; }
  TORCH_EXT_HOST_DEVICE static State merge(State a, State b) {
    return b > a || __builtin_isnan(b) ? b : a;
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE State lift(Term term, uint32_t /*id*/) const {
    return sign * term;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Out finish(State best, int64_t /*length*/) const {
    return static_cast<T>(sign * best);
  }
};

// The id of the entry that gives the Extreme: of several, the lowest.
template <typename T>
struct Winner {
  using Term = Accumulator<T>;
  using Out = uint32_t;

  struct State {
    Term term;
    uint32_t id;
  };

  Term sign;

  TORCH_EXT_HOST_DEVICE static Out of_empty_row() { return kNoEntry; }
  TORCH_EXT_HOST_DEVICE static State identity() { return {-kInfinity<Term>, kNoEntry}; }
  TORCH_EXT_HOST_DEVICE static State merge(State a, State b) {
    const bool a_holds = a.term >= b.term || __builtin_isnan(a.term);
    const bool b_holds = b.term >= a.term || __builtin_isnan(b.term);
    return a_holds && (!b_holds || a.id < b.id) ? a : b;
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE State lift(Term term, uint32_t id) const {
    return {sign * term, id};
  }

  TORCH_EXT_HOST_DEVICE static Out finish(State best, int64_t /*length*/) { return best.id; }
};

// Turns the scores of one row into its softmax.
template <typename Float>
struct alignas(2 * sizeof(Float)) Normalizer {
  Float max;
  Float scale;

  TORCH_EXT_HOST_DEVICE Float operator()(Float score) const {
    return exp_up_to_0(score - max) * scale;
  }
};

// A row's Normalizer in one pass: the sum of exponentials is rescaled whenever the maximum rises.
template <typename T>
struct Exponentials {
  using Term = Accumulator<T>;
  using Out = Normalizer<Term>;

  struct State {
    Term max;
    Term sum;
  };

  TORCH_EXT_HOST_DEVICE static Out of_empty_row() { return {0, 0}; }
  // Finite, so that a score of -inf is never subtracted from another.
  TORCH_EXT_HOST_DEVICE static State identity() { return {kLowest<Term>, 0}; }
  TORCH_EXT_HOST_DEVICE static State merge(State a, State b) {
    const Term decay = exp_up_to_0(-std::abs(a.max - b.max));
    const bool keeps_a = a.max >= b.max;
    return {pick(keeps_a, a.max, b.max),
            pick(keeps_a, a.sum, b.sum) + decay * pick(keeps_a, b.sum, a.sum)};
  }
  TORCH_EXT_HOST_DEVICE static State lift(Term score, uint32_t /*id*/) { return {score, 1}; }

  TORCH_EXT_HOST_DEVICE static Out finish(State state, int64_t /*length*/) {
    // The difference is 0, or NaN for a score of +inf, which spoils its whole row as in torch.
    return {state.max, state.sum == 0
                           ? 0
                           : reciprocal(state.sum) +
                                 (state.max - state.max)};  // NOLINT(misc-redundant-expression)
  }
};

}  // namespace torch_ext::ops
