// The three kinds of attention. A score functor has
//
//   load(ends)                      the entry's features, `f`
//   product(f, i), value(f, i)      feature i's term of the head's sum, and of the weighted row
//   activate(sum, bias)             the score and its slopes
//   row_slope(f, i)                 the derivative of product() by the row's feature
//   of_column(f, i, d), of_edge     feature i's share of those gradients
//   write_column(...)               stores a column's sums
//
// kRowPacks and kColumnPacks count the tensors of features that it reads at each end.
//
// An additive one has no products: its sum is a number of the row plus one of the column.
#pragma once

#include <type_traits>

#include "engine/messages.h"
#include "ops/attention/job.h"

namespace torch_ext::ops {

// An entry in the terms of the attention matrix, whichever way a sweep goes.
template <bool IsTransposed, typename Entry>
struct Ends {
  const Entry& entry;

  TORCH_EXT_HOST_DEVICE auto of_row(const auto* x) const {
    return IsTransposed ? entry.of_source(x) : entry.of_row(x);
  }
  TORCH_EXT_HOST_DEVICE auto of_col(const auto* x) const {
    return IsTransposed ? entry.of_row(x) : entry.of_source(x);
  }
  TORCH_EXT_HOST_DEVICE auto head_of_col(const auto* x) const {
    return IsTransposed ? entry.head_of_row(x) : entry.head_of_source(x);
  }
};

// What an entry adds when it has no features. Unlike 0, -0 changes no sum, and so costs nothing.
struct NoFeatures {
  TORCH_EXT_HOST_DEVICE float operator[](int /*i*/) const { return -0.0F; }
};

template <bool HasEdge, typename AnyEnds, typename T>
TORCH_EXT_HOST_DEVICE auto load_edge([[maybe_unused]] const AnyEnds& ends,
                                     [[maybe_unused]] const T* edge) {
  if constexpr (HasEdge) {
    return ends.entry.once_of_id(edge);
  } else {
    return NoFeatures{};
  }
}

template <typename Float>
struct Activated {
  Float score;
  Float by_sum;
  Float by_bias;
};

// The gradients of the head's sum and of one feature's value.
template <typename Float>
struct Upstream {
  Float of_sum;
  Float of_value;
};

// scale * q[r] . (k[c] + edge[e]) + bias[e], which weighs v[c] + edge[e]
template <typename T, bool HasEdge>
struct DotProduct {
  using Element = T;
  using Float = Accumulator<T>;
  using ColumnSums = Two<Float>;
  static constexpr bool kIsAdditive = false;
  static constexpr bool kHasEdge = HasEdge;
  static constexpr int kRowPacks = 1;
  static constexpr int kColumnPacks = 2;

  const T* q;
  const T* k;
  const T* v;
  const T* edge;
  Float scale;
  T* of_k;
  T* of_v;

  explicit DotProduct(const AttentionJob& job)
      : q(static_cast<const T*>(job.by_row)),
        k(static_cast<const T*>(job.by_col)),
        v(static_cast<const T*>(job.values)),
        edge(static_cast<const T*>(job.edge)),
        scale(static_cast<Float>(job.factor)),
        of_k(static_cast<T*>(job.of_col)),
        of_v(static_cast<T*>(job.of_values)) {}

  template <typename Row, typename Edge>
  struct Loaded {
    Row q, k, v;
    Edge edge;
  };

  TORCH_EXT_HOST_DEVICE auto load(const auto& ends) const {
    using Features = Loaded<decltype(ends.of_row(q)), decltype(load_edge<HasEdge>(ends, edge))>;
    return Features{ends.of_row(q), ends.of_col(k), ends.of_col(v), load_edge<HasEdge>(ends, edge)};
  }
  TORCH_EXT_HOST_DEVICE Float product(const auto& f, int i) const {
    return Float(f.q[i]) * row_slope(f, i);
  }
  TORCH_EXT_HOST_DEVICE Float value(const auto& f, int i) const {
    return Float(f.v[i]) + Float(f.edge[i]);
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Activated<Float> activate(Float sum, Float bias) const {
    return {std::fma(scale, sum, bias), scale, 1};
  }
  TORCH_EXT_HOST_DEVICE Float row_slope(const auto& f, int i) const {
    return Float(f.k[i]) + Float(f.edge[i]);
  }
  TORCH_EXT_HOST_DEVICE ColumnSums of_column(const auto& f, int i, Upstream<Float> d) const {
    return {d.of_sum * Float(f.q[i]), d.of_value};
  }
  TORCH_EXT_HOST_DEVICE Float of_edge(const auto& f, int i, Upstream<Float> d) const {
    return d.of_sum * Float(f.q[i]) + d.of_value;
  }
  TORCH_EXT_HOST_DEVICE void write_column(Float /*of_sums*/, const ColumnSums* sums,
                                          const auto& part) const {
    part.store(of_k, [&](int i) { return sums[i].first; });
    part.store(of_v, [&](int i) { return sums[i].second; });
  }
};

// att . leaky_relu(x_row[r] + x_col[c] + edge[e]), which weighs x_col[c] (Brody, Alon and Yahav,
// 2022)
template <typename T, bool HasEdge>
struct Gatv2 {
  using Element = T;
  using Float = Accumulator<T>;
  using ColumnSums = Two<Float>;
  static constexpr bool kIsAdditive = false;
  static constexpr bool kHasEdge = HasEdge;
  static constexpr int kRowPacks = 1;
  static constexpr int kColumnPacks = 1;

  const T* x_row;
  const T* x_col;
  const Float* att;
  const T* edge;
  Float negative_slope;
  T* of_col;
  Float* of_att;

  explicit Gatv2(const AttentionJob& job)
      : x_row(static_cast<const T*>(job.by_row)),
        x_col(static_cast<const T*>(job.by_col)),
        att(static_cast<const Float*>(job.att)),
        edge(static_cast<const T*>(job.edge)),
        negative_slope(static_cast<Float>(job.factor)),
        of_col(static_cast<T*>(job.of_col)),
        of_att(static_cast<Float*>(job.of_values)) {}

  template <typename Row, typename Att, typename Edge>
  struct Loaded {
    Row row, col;
    Att att;
    Edge edge;

    [[nodiscard]] TORCH_EXT_HOST_DEVICE Float sum(int i) const {
      return Float(row[i]) + Float(col[i]) + Float(edge[i]);
    }
  };

  TORCH_EXT_HOST_DEVICE auto load(const auto& ends) const {
    using Features = Loaded<decltype(ends.of_row(x_row)), decltype(ends.entry.of_feature(att)),
                            decltype(load_edge<HasEdge>(ends, edge))>;
    return Features{ends.of_row(x_row), ends.of_col(x_col), ends.entry.of_feature(att),
                    load_edge<HasEdge>(ends, edge)};
  }
  TORCH_EXT_HOST_DEVICE Float product(const auto& f, int i) const {
    return row_slope(f, i) * f.sum(i);
  }
  TORCH_EXT_HOST_DEVICE Float value(const auto& f, int i) const { return f.col[i]; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Activated<Float> activate(Float sum, Float /*bias*/) const {
    return {sum, 1, 0};
  }
  TORCH_EXT_HOST_DEVICE Float row_slope(const auto& f, int i) const {
    return pick(f.sum(i) > 0, f.att[i], f.att[i] * negative_slope);
  }
  TORCH_EXT_HOST_DEVICE ColumnSums of_column(const auto& f, int i, Upstream<Float> d) const {
    const Float of_sum = pick(f.sum(i) > 0, d.of_sum, d.of_sum * negative_slope);
    return {of_sum * f.att[i] + d.of_value, of_sum * f.sum(i)};
  }
  TORCH_EXT_HOST_DEVICE Float of_edge(const auto& f, int i, Upstream<Float> d) const {
    return d.of_sum * row_slope(f, i);
  }
  TORCH_EXT_HOST_DEVICE void write_column(Float /*of_sums*/, const ColumnSums* sums,
                                          const auto& part) const {
    part.store(of_col, [&](int i) { return sums[i].first; });
    part.store(of_att, [&](int i) { return sums[i].second; });
  }
};

// leaky_relu(a_row[r] + a_col[c] + bias[e]), which weighs v[c] (Veličković and others, 2018)
template <typename T>
struct Gat {
  using Element = T;
  using Float = Accumulator<T>;
  using ColumnSums = Float;
  static constexpr bool kIsAdditive = true;
  static constexpr bool kHasEdge = false;
  static constexpr int kRowPacks = 0;
  static constexpr int kColumnPacks = 1;

  const Float* a_row;
  const Float* a_col;
  const T* v;
  Float negative_slope;
  const Float* of_row;
  Float* of_col;
  T* of_v;
  AttentionJob::Layer layer;

  explicit Gat(const AttentionJob& job)
      : a_row(static_cast<const Float*>(job.by_row)),
        a_col(static_cast<const Float*>(job.by_col)),
        v(static_cast<const T*>(job.values)),
        negative_slope(static_cast<Float>(job.factor)),
        of_row(static_cast<const Float*>(job.of_row)),
        of_col(static_cast<Float*>(job.of_col)),
        of_v(static_cast<T*>(job.of_values)),
        layer(job.layer) {}

  template <typename Row>
  struct Loaded {
    Row v;
    Float a_col;
  };

  TORCH_EXT_HOST_DEVICE auto load(const auto& ends) const {
    return Loaded<decltype(ends.of_col(v))>{ends.of_col(v), ends.head_of_col(a_col)};
  }
  TORCH_EXT_HOST_DEVICE Float value(const auto& f, int i) const { return f.v[i]; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Activated<Float> activate(Float sum, Float bias) const {
    sum += bias;
    // A mask stays one, whatever the negative slope.
    const Float slope = pick((sum > 0) | (sum == -kInfinity<Float>), Float{1}, negative_slope);
    return {slope * sum, slope, slope};
  }
  TORCH_EXT_HOST_DEVICE Float of_column(const auto& /*f*/, int /*i*/, Upstream<Float> d) const {
    return d.of_value;
  }
  TORCH_EXT_HOST_DEVICE void write_column(Float of_sums, const Float* sums,
                                          const auto& part) const {
    if (layer.of_scores == nullptr) {
      part.store_head(of_col, of_sums);
      part.store(of_v, [&](int i) { return sums[i]; });
      return;
    }
    const Float as_target = part.head_of_row(of_row);
    part.store_head(static_cast<Two<T>*>(layer.of_scores),
                    {static_cast<T>(of_sums), static_cast<T>(as_target)});
    part.store(of_v, [&](int i) {
      return sums[i] + of_sums * part.of_feature(static_cast<const Float*>(layer.att_source), i) +
             as_target * part.of_feature(static_cast<const Float*>(layer.att_target), i);
    });
  }
};

}  // namespace torch_ext::ops
