// What can be made of a row's terms. A reducer has
//
//   State, identity(), merge(a, b)    for one feature; states are merged in any grouping
//   lift(term, id)                    the State of one entry, whose term is in the accumulator type
//   Out, of_empty_row()
//   finish(state)                     the result, which the engine converts to Out
//
// With kNeedsLength, finish() also gets the row's length. With kNeedsPlace it gets the result's
// Place, is called once for each result, of empty rows too, and may write more than it returns.
// Where a row's results share work, finish_in(row) does it and gives a finish(state, feature).
//
// A reducer works by head if it has a Head: state that all features of a head share, such as the
// running maximum of an online softmax. Beside State and identity() it then has only
//
//   no_head()
//   meet(left, right)            merges two Heads into the right one, and returns how to merge a
//                                State with a later one, or with a term
//   write(head, states, part)    stores the results for a HeadPart (partial.h)
//
// Its heads are a multiple of tuning::kHeadPack wide, its tensors are aligned, and its pass
// has sources.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "core/bits.h"
#include "core/fast_math.h"
#include "engine/entries.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

template <typename Float>
inline constexpr Float kInfinity = std::numeric_limits<Float>::infinity();

template <typename Float>
inline constexpr Float kLowest = std::numeric_limits<Float>::lowest();

template <typename Reducer>
concept ByHead = requires { typename Reducer::Head; };

template <typename Reducer>
concept NeedsLength = Reducer::kNeedsLength;

template <typename Reducer>
concept NeedsPlace = Reducer::kNeedsPlace;

template <typename Reducer>
concept FinishesByRow = requires(Reducer reducer) { reducer.finish_in(0); };

// Of a result.
struct Place {
  int64_t row;
  int64_t feature;
};

// Of messages too.
template <typename Part>
concept IsLean = Part::kIsLean;

template <typename T>
struct Sum {
  using Term = Accumulator<T>;
  using State = Term;
  using Out = T;
  static constexpr bool kIsLean = true;

  TORCH_EXT_HOST_DEVICE static Out of_empty_row() { return static_cast<T>(Term{0}); }
  TORCH_EXT_HOST_DEVICE static State identity() { return 0; }
  TORCH_EXT_HOST_DEVICE static State merge(State a, State b) { return a + b; }
  TORCH_EXT_HOST_DEVICE static State lift(Term term, uint32_t /*id*/) { return term; }
  TORCH_EXT_HOST_DEVICE static Term finish(State sum) { return sum; }
};

template <typename T>
struct Mean : Sum<T> {
  static constexpr bool kIsLean = false;
  static constexpr bool kNeedsLength = true;

  TORCH_EXT_HOST_DEVICE static Accumulator<T> finish(Accumulator<T> sum, int64_t length) {
    return sum / static_cast<Accumulator<T>>(length);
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
  TORCH_EXT_HOST_DEVICE static State merge(State a, State b) { return b > a || is_nan(b) ? b : a; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE State lift(Term term, uint32_t /*id*/) const {
    return sign * term;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Term finish(State best) const { return sign * best; }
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
    // Without a branch, so that a CPU's loop vectorises.
    const bool a_holds = (a.term >= b.term) | is_nan(a.term);
    const bool b_holds = (b.term >= a.term) | is_nan(b.term);
    const bool keeps_a = a_holds & (!b_holds | (a.id < b.id));
    return {pick(keeps_a, a.term, b.term), pick(keeps_a, a.id, b.id)};
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE State lift(Term term, uint32_t id) const {
    return {sign * term, id};
  }

  TORCH_EXT_HOST_DEVICE static Out finish(State best) { return best.id; }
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

// A row's Normalizer by an online softmax: the sum is rescaled whenever the maximum rises.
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

  TORCH_EXT_HOST_DEVICE static Out finish(State state) {
    // The difference is 0, or NaN for a score of +inf, which spoils its whole row as in torch.
    return {state.max, state.sum == 0
                           ? 0
                           : reciprocal(state.sum) +
                                 (state.max - state.max)};  // NOLINT(misc-redundant-expression)
  }
};

}  // namespace torch_ext::ops
