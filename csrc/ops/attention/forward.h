// The forward sweep: an online softmax (Milakov and Gimelshein, 2018), whose sums are rescaled
// whenever the maximum rises.
#pragma once

#include "ops/attention/scores.h"

namespace torch_ext::ops {

// With additive scores, each sum is also taken with its terms times their slopes. A row's a_row
// then gets its gradient from the row alone, which saves the backward pass a sweep.
template <typename Score>
struct SoftmaxSum {
  using T = typename Score::Element;
  using Float = Accumulator<T>;
  using State = std::conditional_t<Score::kIsAdditive, Two<Float>, Float>;

  struct Head {
    State total;
    Float max;
  };

  // A product that is yet to be taken, so that rescaling it is one multiplication for the head.
  struct Term {
    State weight;
    Float value;
  };

  struct Merge {
    Float of_left;
    Float of_right;

    TORCH_EXT_HOST_DEVICE State operator()(State left, State right) const {
      return left * of_left + right * of_right;
    }
    TORCH_EXT_HOST_DEVICE State operator()(State left, Term right) const {
      return left * of_left + right.weight * of_right * right.value;
    }
  };

  T* out;
  Normalizer<Float>* normalizers;
  Two<Float>* kept;
  const Float* bias;

  explicit SoftmaxSum(const AttentionJob& job)
      : out(static_cast<T*>(job.out)),
        normalizers(static_cast<Normalizer<Float>*>(job.normalizers)),
        kept(static_cast<Two<Float>*>(job.kept)),
        bias(static_cast<const Float*>(job.layer.bias)) {}

  TORCH_EXT_HOST_DEVICE static State identity() { return {}; }
  // Finite, so that a score of -inf is never subtracted from another.
  TORCH_EXT_HOST_DEVICE static Head no_head() { return {{}, kLowest<Float>}; }

  TORCH_EXT_HOST_DEVICE static Merge meet(const Head& left, Head& right) {
    const bool keeps_left = left.max >= right.max;
    const Float decay = exp_up_to_0(-std::abs(left.max - right.max));
    const Merge merge{pick(keeps_left, Float{1}, decay), pick(keeps_left, decay, Float{1})};
    right = {merge(left.total, right.total), pick(keeps_left, left.max, right.max)};
    return merge;
  }

  TORCH_EXT_HOST_DEVICE void write(const Head& head, const State* sums, const auto& part) const {
    const Normalizer<Float> normalizer = Exponentials<T>::finish({head.max, plain(head.total)});
    const auto result = [&](int i) { return plain(sums[i]) * normalizer.scale; };
    part.store_head(normalizers, normalizer);
    if constexpr (Score::kIsAdditive) {
      if (kept != nullptr) {
        part.store(kept, [&](int i) {
          const Float sloped = sums[i].second - head.total.second * result(i);
          return Two<Float>{result(i), sloped * normalizer.scale};
        });
      }
      if (bias != nullptr) {
        return part.store(out, [&](int i) { return result(i) + part.of_feature(bias, i); });
      }
    }
    part.store(out, result);
  }

 private:
  TORCH_EXT_HOST_DEVICE static Float plain(Float sum) { return sum; }
  TORCH_EXT_HOST_DEVICE static Float plain(Two<Float> sums) { return sums.first; }
};

// What the messages of all three sweeps share.
template <typename Score>
struct Scoring {
  using Element = typename Score::Element;
  using Float = Accumulator<Element>;
  static constexpr bool kReadsRow = true;

  // What most calls lack. As with NoFeatures, -0 costs nothing to add.
  struct Extras {
    Float bias = -0.0;
    Float of_score = -0.0;  // the gradient of a score that was returned
    Float dropout = 1;
  };

  Score score;
  const Float* bias;
  const Float* grad_of_scores;
  Dropout dropout;
  bool has_per_entry_work;

  explicit Scoring(const AttentionJob& job)
      : score(job),
        bias(static_cast<const Float*>(job.bias)),
        grad_of_scores(static_cast<const Float*>(job.grad_of_scores)),
        dropout(job.dropout),
        has_per_entry_work(job.needs_ids()) {}

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool has_extras() const { return has_per_entry_work; }

  TORCH_EXT_HOST_DEVICE Extras load_extras(const auto& entry) const {
    Extras extras;
    if (bias != nullptr) extras.bias = entry.head_of_id(bias);
    if (grad_of_scores != nullptr) extras.of_score = entry.head_of_id(grad_of_scores);
    if (dropout.seed != nullptr) extras.dropout = dropout.factor<Float>(entry.cell());
    return extras;
  }
};

template <typename Score>
struct Attending : Scoring<Score> {
  using Float = typename Attending::Float;
  using Sum = Float;
  using Reducer = SoftmaxSum<Score>;
  static constexpr bool kSumsOverHead = !Score::kIsAdditive;
  static constexpr int kPacksPerEntry = Score::kColumnPacks + Score::kHasEdge;

  Float* per_head;  // the scores

  explicit Attending(const AttentionJob& job)
      : Scoring<Score>(job), per_head(static_cast<Float*>(job.scores)) {}

  template <typename Features>
  struct Loaded {
    Features features;
    Float a_row;
  };

  template <typename Features>
  struct Weighed {
    Features features;
    typename Reducer::Head head;
    Float dropout;
  };

  template <typename Entry>
  TORCH_EXT_HOST_DEVICE auto load(const Entry& entry) const {
    const auto features = this->score.load(Ends<false, Entry>{entry});
    Float a_row = 0;
    if constexpr (Score::kIsAdditive) a_row = entry.head_of_row(this->score.a_row);
    return Loaded<std::remove_const_t<decltype(features)>>{features, a_row};
  }

  TORCH_EXT_HOST_DEVICE auto products(const auto& loaded) const {
    return [this, loaded](int i) { return this->score.product(loaded.features, i); };
  }

  template <typename Features>
  TORCH_EXT_HOST_DEVICE Weighed<Features> weigh(const Loaded<Features>& loaded, Float sum,
                                                const typename Attending::Extras& extras) const {
    if constexpr (Score::kIsAdditive) sum = loaded.a_row + loaded.features.a_col;
    const Activated<Float> activated = this->score.activate(sum, extras.bias);
    typename Reducer::State one;
    if constexpr (Score::kIsAdditive) {
      one = {1, activated.by_sum};
    } else {
      one = 1;
    }
    return {loaded.features, {one, activated.score}, extras.dropout};
  }

  TORCH_EXT_HOST_DEVICE auto head(const auto& weighed) const { return weighed.head; }
  TORCH_EXT_HOST_DEVICE Float emit_head(const auto& weighed) const { return weighed.head.max; }

  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& weighed) const {
    return [this, weighed](int i) {
      return typename Reducer::Term{weighed.head.total * weighed.dropout,
                                    this->score.value(weighed.features, i)};
    };
  }
};

}  // namespace torch_ext::ops
