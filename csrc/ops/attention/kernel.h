// Graph attention (Veličković and others, 2018) without a tensor for the entries. Entry (r, c) has
// the score leaky_relu(of_target[r] + of_source[c]), which is two dot products for each node.
//
// The forward pass is one online softmax. Beside the sum of weight * h[c] it takes that of
// weight * slope * h[c], the slope being the leaky ReLU's. A row's score then gets its gradient
// from the row alone, and the backward pass is one sweep, by column.
#pragma once

#include "core/launcher.h"
#include "core/layout.h"
#include "core/workspace.h"
#include "engine/messages.h"
#include "engine/pass.h"

namespace torch_ext::ops {

// A sum, and the same with each term times its slope.
template <typename Float>
struct alignas(2 * sizeof(Float)) Sloped {
  Float plain;
  Float sloped;

  TORCH_EXT_HOST_DEVICE Sloped times(Float factor) const {
    return {factor * plain, factor * sloped};
  }
  TORCH_EXT_HOST_DEVICE Sloped operator+(Sloped other) const {
    return {plain + other.plain, sloped + other.sloped};
  }
};

// What the backward sweep needs of one head of a target, in one load.
template <typename Float>
struct alignas(kPackBytes) Target {
  Float score;
  Float max;
  Float scale;
  Float mean_gradient;  // of its weights
};

template <typename T>
struct Attention {
  using Float = Accumulator<T>;

  const T* h;
  const T* att_source;
  const T* att_target;
  Float negative_slope;
  int64_t heads;
  Divisor head_width;
  Float* source_scores;
  Float* target_scores;
  Normalizer<Float>* normalizers;
  // For each result, the result without its bias, and its derivative by the target's score. May be
  // null in the forward pass.
  Sloped<Float>* kept;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Float slope(Float score) const {
    return pick(score > 0, Float{1}, negative_slope);
  }

  // Where a result's head is in the tensors that have something for each. -1 but for its first.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t head_that_starts(Place place) const {
    const int64_t head = head_width.divide(static_cast<uint32_t>(place.feature));
    return head * head_width.value() == place.feature ? place.row * heads + head : -1;
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t element(Place place) const {
    return place.row * heads * head_width.value() + place.feature;
  }
};

// The steps on nodes, for for_each_head.

template <typename T>
struct ScoreNodes : Attention<T> {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t item, int64_t head, const auto& lanes) const {
    using Float = Accumulator<T>;
    const int64_t width = this->head_width.value();
    const auto [of_source, of_target] = lanes.sum([&](int f) {
      const Float feature = this->h[item * width + f];
      return Sloped<Float>{feature * this->att_source[head * width + f],
                           feature * this->att_target[head * width + f]};
    });
    if (!lanes.is_first()) return;
    this->source_scores[item] = of_source;
    this->target_scores[item] = of_target;
  }
};

template <typename T>
struct AttentionGradients : Attention<T> {
  using Float = Accumulator<T>;

  const T* grad;
  Target<Float>* targets;
  Float* sloped_grads;  // for each feature of a source
  Float* sloped_means;  // for each head of one
  T* of_h;
  T* of_scores;  // [nodes, heads, 2]: as a source, and as a target
};

template <typename T>
struct DifferentiateTargets : AttentionGradients<T> {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t item, int64_t /*head*/, const auto& lanes) const {
    const int64_t first = item * this->head_width.value();
    const auto [mean, of_score] =
        lanes.sum([&](int f) { return this->kept[first + f].times(this->grad[first + f]); });
    if (!lanes.is_first()) return;
    const auto [max, scale] = this->normalizers[item];
    this->targets[item] = {this->target_scores[item], max, scale, mean};
    this->of_scores[2 * item + 1] = static_cast<T>(of_score);
  }
};

template <typename T>
struct DifferentiateSources : AttentionGradients<T> {
  TORCH_EXT_HOST_DEVICE void operator()(int64_t item, int64_t head, const auto& lanes) const {
    using Float = Accumulator<T>;
    const int64_t width = this->head_width.value();
    const int64_t first = item * width;
    const Float as_source =
        lanes
            .sum([&](int f) {
              return Sloped<Float>{0, this->sloped_grads[first + f] * this->h[first + f]};
            })
            .sloped -
        this->sloped_means[item];
    const Float as_target = this->of_scores[2 * item + 1];
    lanes.for_each([&](int f) {
      this->of_h[first + f] =
          static_cast<T>(this->of_h[first + f] + as_source * this->att_source[head * width + f] +
                         as_target * this->att_target[head * width + f]);
    });
    if (lanes.is_first()) this->of_scores[2 * item] = static_cast<T>(as_source);
  }
};

// The forward sweep.

template <typename T>
struct ScoredSource : Attention<T> {
  using Element = T;
  using Float = Accumulator<T>;
  static constexpr bool kReadsRow = true;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const {
    return both(entry.of_source(this->h),
                entry.head_of_source(this->source_scores) + entry.head_of_row(this->target_scores));
  }
  TORCH_EXT_HOST_DEVICE auto score(const auto& /*entry*/, const auto& loaded) const {
    const Float slope = this->slope(loaded.second);
    return both(slope * loaded.second, slope);
  }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& loaded) const {
    return [source = loaded.first, slope = this->slope(loaded.second)](int f) {
      return Sloped<Float>{1, slope}.times(source[f]);
    };
  }
};

template <typename T>
struct AttendedSum {
  using Float = Accumulator<T>;
  using State = Sloped<Float>;
  using Out = T;
  static constexpr bool kNeedsPlace = true;

  struct Head {
    State weights;
    Float max;
  };

  Attention<T> all;
  const T* bias;

  TORCH_EXT_HOST_DEVICE static State identity() { return {0, 0}; }
  TORCH_EXT_HOST_DEVICE static State lift(State term, uint32_t /*id*/) { return term; }
  TORCH_EXT_HOST_DEVICE static Head no_head() { return {{0, 0}, kLowest<Float>}; }
  TORCH_EXT_HOST_DEVICE static Head lift_head(Both<Float, Float> score) {
    return {{1, score.second}, score.first};
  }

  TORCH_EXT_HOST_DEVICE static auto meet(const Head& left, Head& right) {
    const bool keeps_left = left.max >= right.max;
    const Float decay = exp_up_to_0(-std::abs(left.max - right.max));
    const auto merge = [of_left = pick(keeps_left, Float{1}, decay),
                        of_right = pick(keeps_left, decay, Float{1})](State a, State b) {
      return a.times(of_left) + b.times(of_right);
    };
    right = {merge(left.weights, right.weights), pick(keeps_left, left.max, right.max)};
    return merge;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE T finish(State sums, const Head& head, Place place) const {
    const auto [max, scale] = Exponentials<T>::finish({head.max, head.weights.plain});
    const Float result = sums.plain * scale;
    if (all.kept != nullptr) {
      all.kept[all.element(place)] = {result, (sums.sloped - head.weights.sloped * result) * scale};
      if (const int64_t item = all.head_that_starts(place); item >= 0)
        all.normalizers[item] = {max, scale};
    }
    return static_cast<T>(bias == nullptr ? result : result + load_read_only(bias + place.feature));
  }
};

// The backward sweep, whose rows are the sources.

template <typename T>
struct WeightedGradient : AttentionGradients<T> {
  using Element = T;
  using Float = Accumulator<T>;
  static constexpr bool kReadsRow = true;

  struct Weight {
    Sloped<Float> weight;
    Float mean_gradient;
  };

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const {
    const Target<Float> target = entry.head_of_source(this->targets);
    const Float score = entry.head_of_row(this->source_scores) + target.score;
    const Float slope = this->slope(score);
    const Float weight =
        Normalizer<Float>{target.max, target.scale}(lesser(slope * score, target.max));
    return both(entry.of_source(this->grad),
                Weight{{weight, weight * slope}, target.mean_gradient});
  }
  TORCH_EXT_HOST_DEVICE Float score(const auto& /*entry*/, const auto& loaded) const {
    return loaded.second.weight.sloped * loaded.second.mean_gradient;
  }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& loaded) const {
    return [loaded](int f) { return loaded.second.weight.times(loaded.first[f]); };
  }
};

template <typename T>
struct SlopedSum {
  using Float = Accumulator<T>;
  using State = Sloped<Float>;
  using Out = T;
  static constexpr bool kNeedsPlace = true;

  struct Head {
    Float sum;
  };

  AttentionGradients<T> all;

  TORCH_EXT_HOST_DEVICE static State identity() { return {0, 0}; }
  TORCH_EXT_HOST_DEVICE static State lift(State term, uint32_t /*id*/) { return term; }
  TORCH_EXT_HOST_DEVICE static Head no_head() { return {0}; }
  TORCH_EXT_HOST_DEVICE static Head lift_head(Float score) { return {score}; }
  TORCH_EXT_HOST_DEVICE static auto meet(const Head& left, Head& right) {
    right.sum += left.sum;
    return [](State a, State b) { return a + b; };
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE T finish(State sums, const Head& head, Place place) const {
    all.sloped_grads[all.element(place)] = sums.sloped;
    if (const int64_t item = all.head_that_starts(place); item >= 0)
      all.sloped_means[item] = head.sum;
    return static_cast<T>(sums.plain);
  }
};

struct AttentionArgs {
  DType dtype;
  const void* h;
  const void* att_source;
  const void* att_target;
  double negative_slope;
  // kScoresPerHead accumulators for each head of each node.
  void* scores;
  void* kept;

  static constexpr int kScoresPerHead = 4;

  template <typename T, typename Float = Accumulator<T>>
  [[nodiscard]] Attention<T> typed(const Pass& pass) const {
    const int64_t items = pass.entries.offsets.rows * pass.heads;
    auto* all = static_cast<Float*>(scores);
    return {static_cast<const T*>(h),
            static_cast<const T*>(att_source),
            static_cast<const T*>(att_target),
            static_cast<Float>(negative_slope),
            pass.heads,
            Divisor(pass.head_width),
            all,
            all + items,
            reinterpret_cast<Normalizer<Float>*>(all + 2 * items),
            static_cast<Sloped<Float>*>(kept)};
  }
};

struct Attend : AttentionArgs {
  const void* bias;
  void* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const Attention<T> all = typed<T>(pass);
    engine.for_each_head(pass, ScoreNodes<T>{all});
    engine.reduce(pass, ScoredSource<T>{all}, AttendedSum<T>{all, static_cast<const T*>(bias)},
                  static_cast<T*>(out));
  }
};

struct AttendBackward : AttentionArgs {
  const void* grad;
  void* of_h;
  void* of_scores;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    using Float = Accumulator<T>;
    const int64_t items = pass.entries.offsets.rows * pass.heads;
    Workspace& workspace = engine.workspace;
    const auto [targets, sums] =
        workspace.take<Target<Float>, Float>(items, items * (1 + pass.head_width));
    const AttentionGradients<T> all{
        typed<T>(pass),        static_cast<const T*>(grad), targets, sums + items, sums,
        static_cast<T*>(of_h), static_cast<T*>(of_scores)};
    engine.for_each_head(pass, DifferentiateTargets<T>{all});
    engine.reduce(pass, WeightedGradient<T>{all}, SlopedSum<T>{all}, all.of_h);
    engine.for_each_head(pass, DifferentiateSources<T>{all});
  }
};

namespace cpu {
void attend(const Attend& job, const Pass& pass, Workspace& workspace);
void attend_backward(const AttendBackward& job, const Pass& pass, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_attend(const Attend& job, const Pass& pass, Workspace& workspace,
                                      StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_attend_backward(const AttendBackward& job, const Pass& pass,
                                               Workspace& workspace, StreamHandle stream);

}  // namespace torch_ext::ops
