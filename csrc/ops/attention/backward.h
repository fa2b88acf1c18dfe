// The backward sweeps, in the terms of job.h. The one by row gives each row's mean and the gradient
// of by_row, and the one by column all the rest. Neither needs an atomic, or the forward's result.
#pragma once

#include "ops/attention/forward.h"

namespace torch_ext::ops {

// What the sweep by column needs of one head of a row, in one load.
template <typename Float>
struct alignas(kPackBytes) Target {
  Normalizer<Float> normalizer;
  Float mean;
  Float a_row;
};

// Plain sums, of a number for each head and of States for each feature.
template <typename Float, typename Sums>
struct SumsByHead {
  using State = Sums;

  struct Head {
    Float sum;
  };

  TORCH_EXT_HOST_DEVICE static State identity() { return {}; }
  TORCH_EXT_HOST_DEVICE static Head no_head() { return {0}; }
  TORCH_EXT_HOST_DEVICE static auto meet(const Head& left, Head& right) {
    right.sum += left.sum;
    return [](State a, State b) { return a + b; };
  }
};

// The mean is not known until the row ends. So the sum of ds * slope is taken as two, those of
// p * dp * slope and of p * slope.
template <typename T, typename Float = Accumulator<T>>
struct RowGradient : SumsByHead<Float, Two<Float>> {
  const Normalizer<Float>* normalizers;
  Target<Float>* targets;
  T* of_row;

  explicit RowGradient(const AttentionJob& job)
      : normalizers(static_cast<const Normalizer<Float>*>(job.normalizers)),
        targets(static_cast<Target<Float>*>(job.targets)),
        of_row(static_cast<T*>(job.of_row)) {}

  TORCH_EXT_HOST_DEVICE void write(const auto& mean, const Two<Float>* sums,
                                   const auto& part) const {
    part.store_head(targets, {part.head_of_row(normalizers), mean.sum, 0});
    part.store(of_row, [&](int i) { return sums[i].first - mean.sum * sums[i].second; });
  }
};

// With additive scores, a step for for_each_head does the same from what the forward pass kept.
template <typename T, typename Float = Accumulator<T>>
struct RowGradientFromKept {
  int64_t head_width;
  const Two<Float>* kept;
  const T* grad;
  const Float* a_row;
  const Normalizer<Float>* normalizers;
  Target<Float>* targets;
  Float* of_row;

  RowGradientFromKept(const AttentionJob& job, const Pass& pass)
      : head_width(pass.head_width),
        kept(static_cast<const Two<Float>*>(job.kept)),
        grad(static_cast<const T*>(job.grad)),
        a_row(static_cast<const Float*>(job.by_row)),
        normalizers(static_cast<const Normalizer<Float>*>(job.normalizers)),
        targets(static_cast<Target<Float>*>(job.targets)),
        of_row(static_cast<Float*>(job.of_row)) {}

  TORCH_EXT_HOST_DEVICE void operator()(int64_t cell, int64_t /*head*/, const auto& lanes) const {
    const int64_t first = cell * head_width;
    const auto [mean, gradient] =
        lanes.sum([&](int i) { return kept[first + i] * Float(grad[first + i]); });
    if (!lanes.is_first()) return;
    const Normalizer<Float> normalizer = normalizers[cell];
    targets[cell] = {normalizer, mean, a_row[cell]};
    // Not even a NaN passes through an empty row.
    of_row[cell] = normalizer.scale == 0 ? 0 : gradient;
  }
};

template <typename Score, typename Float = typename Score::Float>
struct ColumnGradient : SumsByHead<Float, typename Score::ColumnSums> {
  Score score;

  explicit ColumnGradient(const AttentionJob& job) : score(job) {}

  TORCH_EXT_HOST_DEVICE void write(const auto& of_sums, const auto* sums, const auto& part) const {
    score.write_column(of_sums.sum, sums, part);
  }
};

// What the messages of both sweeps share.
template <typename Score, bool IsTransposed>
struct Differentiating : Scoring<Score> {
  using T = typename Score::Element;
  using Float = Accumulator<T>;
  // G . value, after the score's own sum if it has one.
  using Sum = std::conditional_t<Score::kIsAdditive, Float, Two<Float>>;
  using OfRow = std::conditional_t<IsTransposed, Target<Float>, Normalizer<Float>>;
  static constexpr bool kSumsOverHead = true;
  // By column, the gradient and the Target too.
  static constexpr int kPacksPerEntry =
      (IsTransposed ? Score::kRowPacks + 2 : Score::kColumnPacks) + Score::kHasEdge;

  const T* grad;
  const OfRow* of_rows;

  explicit Differentiating(const AttentionJob& job)
      : Scoring<Score>(job),
        grad(static_cast<const T*>(job.grad)),
        of_rows(static_cast<const OfRow*>(IsTransposed ? job.targets : job.normalizers)) {}

  template <typename Features, typename Row>
  struct Loaded {
    Features features;
    Row grad;
    OfRow of_row;
  };

  template <typename Entry>
  TORCH_EXT_HOST_DEVICE auto load(const Entry& entry) const {
    const Ends<IsTransposed, Entry> ends{entry};
    return Loaded<decltype(this->score.load(ends)), decltype(ends.of_row(grad))>{
        this->score.load(ends), ends.of_row(grad),
        IsTransposed ? entry.head_of_source(of_rows) : entry.head_of_row(of_rows)};
  }

  TORCH_EXT_HOST_DEVICE auto products(const auto& loaded) const {
    return [this, loaded](int i) -> Sum {
      const Float of_weight = Float(loaded.grad[i]) * this->score.value(loaded.features, i);
      if constexpr (Score::kIsAdditive) {
        return of_weight;
      } else {
        return {this->score.product(loaded.features, i), of_weight};
      }
    };
  }

  // Rounding may put a score that is worked out again above the maximum.
  TORCH_EXT_HOST_DEVICE static Float softmax(Normalizer<Float> normalizer, Float score) {
    return normalizer(pick(score > normalizer.max, normalizer.max, score));
  }
};

template <typename Score>
struct ByRow : Differentiating<Score, false> {
  using Float = typename Score::Float;
  using Reducer = RowGradient<typename Score::Element>;
  using Differentiating<Score, false>::Differentiating;

  template <typename Features>
  struct Weighed {
    Features features;
    Two<Float> factors;
    Float of_mean;
  };

  TORCH_EXT_HOST_DEVICE auto weigh(const auto& loaded, Two<Float> sums,
                                   const typename ByRow::Extras& extras) const {
    const Activated<Float> activated = this->score.activate(sums.first, extras.bias);
    const Float p = this->softmax(loaded.of_row, activated.score);
    const Float of_mean = p * extras.dropout * sums.second;
    return Weighed<decltype(loaded.features)>{
        loaded.features, Two<Float>{of_mean + extras.of_score, p} * activated.by_sum, of_mean};
  }

  TORCH_EXT_HOST_DEVICE typename Reducer::Head head(const auto& weighed) const {
    return {weighed.of_mean};
  }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& weighed) const {
    return [this, weighed](int i) {
      return weighed.factors * this->score.row_slope(weighed.features, i);
    };
  }
};

template <typename Score>
struct ByColumn : Differentiating<Score, true> {
  using Float = typename Score::Float;
  using Reducer = ColumnGradient<Score>;

  Float* per_head;  // the gradient of the bias

  explicit ByColumn(const AttentionJob& job)
      : Differentiating<Score, true>(job), per_head(static_cast<Float*>(job.of_bias)) {}

  template <typename Features, typename Row>
  struct Weighed {
    Features features;
    Row grad;
    Float weight;
    Float of_sum;
    Float of_bias;

    [[nodiscard]] TORCH_EXT_HOST_DEVICE Upstream<Float> upstream(int i) const {
      return {of_sum, weight * Float(grad[i])};
    }
  };

  TORCH_EXT_HOST_DEVICE auto weigh(const auto& loaded, typename ByColumn::Sum any_sums,
                                   const typename ByColumn::Extras& extras) const {
    Two<Float> sums;
    if constexpr (Score::kIsAdditive) {
      sums = {loaded.of_row.a_row + loaded.features.a_col, any_sums};
    } else {
      sums = any_sums;
    }
    const Activated<Float> activated = this->score.activate(sums.first, extras.bias);
    const Float p = this->softmax(loaded.of_row.normalizer, activated.score);
    const Float ds = p * (extras.dropout * sums.second - loaded.of_row.mean) + extras.of_score;
    return Weighed<decltype(loaded.features), decltype(loaded.grad)>{
        loaded.features, loaded.grad, p * extras.dropout, ds * activated.by_sum,
        ds * activated.by_bias};
  }

  TORCH_EXT_HOST_DEVICE typename Reducer::Head head(const auto& weighed) const {
    return {weighed.of_sum};
  }
  TORCH_EXT_HOST_DEVICE Float emit_head(const auto& weighed) const { return weighed.of_bias; }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& weighed) const {
    return [this, weighed](int i) {
      return this->score.of_column(weighed.features, i, weighed.upstream(i));
    };
  }
};

template <typename Score, typename T = typename Score::Element>
struct ByColumnWithEdge : ByColumn<Score> {
  T* per_entry;

  explicit ByColumnWithEdge(const AttentionJob& job)
      : ByColumn<Score>(job), per_entry(static_cast<T*>(job.of_edge)) {}

  TORCH_EXT_HOST_DEVICE auto emit(const auto& /*entry*/, const auto& weighed) const {
    return [this, weighed](int i) {
      return this->score.of_edge(weighed.features, i, weighed.upstream(i));
    };
  }
};

}  // namespace torch_ext::ops
