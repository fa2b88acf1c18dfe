// What the op hands to the kernels.
//
// Entry e = (r, c) has a score s for each head, its softmax over the row is p, and its weight w is
// p after dropout. Row r of the result is the sum of w * value. With G the gradient of that row,
//
//   dp = dropout(G . value)     mean = the row's sum of p * dp     ds = p * (dp - mean)
//
// The forward pass saves each row's Normalizer. The backward sweeps work out s, p and w again.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "engine/pass.h"
#include "torch_ext/kernel/access.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// Whether a weight is kept is a function of the seed and its place in [entries, heads]: output
// number `cell` of SplitMix64.
struct Dropout {
  const int64_t* seed = nullptr;  // null without dropout
  uint32_t threshold = 0;
  double scale = 1;

  static Dropout of(const int64_t* seed, double chance) {
    return {seed, static_cast<uint32_t>(lesser(chance * 0x1p32, 0x1p32 - 1)),
            chance < 1 ? 1 / (1 - chance) : 0};
  }

  template <typename Float>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Float factor(int64_t cell) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const uint64_t bits = scramble(load_read_only(seed) + (cell + 1) * kGoldenRatio);
    return pick(bits >> 32 >= threshold, static_cast<Float>(scale), Float{0});
  }
};

// The backward pass is the last two, in this order. The last one's pass is the transpose.
enum class Sweep : uint8_t { kForward, kByRow, kByColumn };

// All tensors of features have one width. Those marked * hold accumulators, as do by_row and by_col
// and their gradients where they have a number for each head. What a call lacks is null.
struct AttentionJob {
  Sweep sweep;
  DType dtype;
  const void* by_row;
  const void* by_col;
  const void* values;
  const void* att;   // *
  const void* bias;  // *
  const void* edge;
  double factor;  // the scale, or the negative slope
  Dropout dropout;

  void* out;
  void* scores;       // *
  void* normalizers;  // *
  // * Two for each result of additive scores: the result, and its derivative by by_row.
  void* kept;

  const void* grad;
  const void* grad_of_scores;  // *
  void* targets;               // * from one backward sweep to the other
  void* of_row;
  void* of_col;
  void* of_values;  // for GATv2, each column's share of the gradient of att, in accumulators
  void* of_bias;    // *
  void* of_edge;

  // The rest of a GATConv, whose by_row and by_col are dot products of the values with these.
  struct Layer {
    const void* att_target;  // *
    const void* att_source;  // *
    const void* bias;        // * of the result
    void* of_scores;         // [nodes, heads, 2]: the gradients of by_col and by_row
  } layer;

  [[nodiscard]] bool writes_entries() const {
    if (sweep == Sweep::kForward) return scores != nullptr;
    return sweep == Sweep::kByColumn && (of_bias != nullptr || of_edge != nullptr);
  }
  [[nodiscard]] bool needs_ids() const {
    return writes_entries() || bias != nullptr || edge != nullptr || grad_of_scores != nullptr ||
           dropout.seed != nullptr;
  }
};

// Two sums that are taken together.
template <typename Float>
struct alignas(2 * sizeof(Float)) Two {
  Float first;
  Float second;

  TORCH_EXT_HOST_DEVICE Two operator*(Float factor) const {
    return {first * factor, second * factor};
  }
  TORCH_EXT_HOST_DEVICE Two operator+(Two other) const {
    return {first + other.first, second + other.second};
  }
};

}  // namespace torch_ext::ops
