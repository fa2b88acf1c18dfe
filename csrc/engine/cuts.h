// The three passes beneath every segment and sparse-matrix op: a reduction of each row's entries,
// and two that compute something for each entry. All tensors are contiguous.
#pragma once

#include <cstdint>

#include "ops/balanced/entries.h"
#include "ops/balanced/reducers.h"

namespace torch_ext::ops {

// Leaves out a term unless its entry won that feature of a maximum. It is the gradient's mask.
struct Winners {
  const uint32_t* ids = nullptr;  // null lets every term in
  bool by_source = false;         // whether its rows are the entries' sources, or their own rows
};

enum class Reduction : uint8_t {
  kSum,
  kMean,
  kMax,
  kMin,
  kWinnerOfMax,
  kWinnerOfMin,
  kNormalizer,
};

// out[row, f] = the reduction of weights[id, f / head_width] * x[source, f] over the row's entries.
struct ReduceArgs {
  // Spans whose tails are merged in advance, so that a giant row is not joined one by one.
  static constexpr int64_t kBundle = 64;

  Entries entries;
  Reduction reduction;
  DType dtype;
  int64_t width;
  int64_t heads;
  int64_t head_width;
  const void* x;
  const void* weights;  // null means ones
  Winners winners;      // only with kSum
  void* out;

  // Scratch, for the rows that spans cut. Each span leaves its FirstRow and two rows of
  // states: its head, which is its part of that row if it is cut, and its tail, which is what
  // follows its last finished row. The bundles' rows come after those.
  FirstRow* first_rows;
  void* states;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t bundles() const {
    return (entries.spans() - 1) / kBundle;
  }
  [[nodiscard]] int64_t state_count() const { return (2 * entries.spans() + bundles()) * width; }

  template <typename State>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE State* head(int64_t span) const {
    return static_cast<State*>(states) + 2 * span * width;
  }
  template <typename State>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE State* tail(int64_t span) const {
    return head<State>(span) + width;
  }
  template <typename State>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE State* bundle(int64_t index) const {
    return head<State>(entries.spans()) + index * width;
  }
};

// Calls visit(reducer, std::bool_constant<has winners>).
template <typename T, typename Visit>
void with_reducer(const ReduceArgs& args, const Visit& visit) {
  const Reduction reduction = args.reduction;
  const Accumulator<T> sign =
      reduction == Reduction::kMin || reduction == Reduction::kWinnerOfMin ? -1 : 1;
  if (args.winners.ids != nullptr) {
    visit(Sum<T>{}, std::true_type{});
  } else if (reduction == Reduction::kSum) {
    visit(Sum<T>{}, std::false_type{});
  } else if (reduction == Reduction::kMean) {
    visit(Mean<T>{}, std::false_type{});
  } else if (reduction == Reduction::kMax || reduction == Reduction::kMin) {
    visit(Extreme<T>{sign}, std::false_type{});
  } else if (reduction == Reduction::kNormalizer) {
    visit(Exponentials<T>{}, std::false_type{});
  } else {
    visit(Winner<T>{sign}, std::false_type{});
  }
}

// The loads of a batch are all under way at once: few threads come here, so latency is all of the
// cost.
template <typename Reducer, typename State>
TORCH_EXT_HOST_DEVICE State merge_strided(State total, const State* first, int64_t count,
                                          int64_t stride) {
  constexpr int kBatch = 16;
  TORCH_EXT_UNROLL_BY(1)
  for (; count > 0; count -= kBatch) {
    State batch[kBatch];
    TORCH_EXT_UNROLL
    for (int i = 0; i < kBatch; ++i) batch[i] = first[lesser<int64_t>(i, count - 1) * stride];
    TORCH_EXT_UNROLL
    for (int i = 0; i < kBatch; ++i) total = i < count ? Reducer::merge(total, batch[i]) : total;
    if (count > kBatch) first += kBatch * stride;
  }
  return total;
}

// The two steps after the spans, for one feature each.

template <typename Reducer>
TORCH_EXT_HOST_DEVICE void merge_bundle(const ReduceArgs& args, int64_t bundle, int64_t feature) {
  using State = typename Reducer::State;
  const int64_t first = bundle * args.kBundle;
  // Only a bundle whose tails are all of one row is used. A tail is of the next span's first row.
  if (args.first_rows[first + 1].row() != args.first_rows[first + args.kBundle].row()) return;
  args.bundle<State>(bundle)[feature] = merge_strided<Reducer>(
      Reducer::identity(), args.tail<State>(first) + feature, args.kBundle, 2 * args.width);
}

// The tails of spans [begin, end), by the bundle where it can.
template <typename Reducer, typename State = typename Reducer::State>
TORCH_EXT_HOST_DEVICE State merge_tails(const ReduceArgs& args, int64_t begin, int64_t end,
                                        int64_t feature) {
  constexpr int64_t kBundle = ReduceArgs::kBundle;
  const int64_t bundled_begin = lesser(ceil_div(begin, kBundle) * kBundle, end);
  const int64_t bundled_end = greater(end / kBundle * kBundle, bundled_begin);
  State total = merge_strided<Reducer>(Reducer::identity(), args.tail<State>(begin) + feature,
                                       bundled_begin - begin, 2 * args.width);
  total = merge_strided<Reducer>(total, args.bundle<State>(bundled_begin / kBundle) + feature,
                                 (bundled_end - bundled_begin) / kBundle, args.width);
  return merge_strided<Reducer>(total, args.tail<State>(bundled_end) + feature, end - bundled_end,
                                2 * args.width);
}

template <typename Reducer>
TORCH_EXT_HOST_DEVICE void join_cut_row(const ReduceArgs& args, const Reducer& reducer,
                                        int64_t span, int64_t feature) {
  using State = typename Reducer::State;
  const FirstRow first_row = args.first_rows[span];
  if (span == 0 || !first_row.is_cut()) return;
  // Most rows are cut once, so these two loads do not wait for the offsets.
  const State head = args.head<State>(span)[feature];
  State before = args.tail<State>(span - 1)[feature];
  const int64_t row = first_row.row();
  const Range range = args.entries.offsets.of(row);
  const int64_t start = range.begin + row;
  if (start < (span - 1) * args.entries.span_length) {
    before = merge_tails<Reducer>(args, start / args.entries.span_length, span, feature);
  }
  static_cast<typename Reducer::Out*>(args.out)[row * args.width + feature] =
      reducer.finish(Reducer::merge(before, head), range.size());
}

// out[id, f] = combine(by_row[row, f], by_source[source, f]), and 0 for an entry in no row.
struct MapArgs {
  enum class Combine : uint8_t { kCopyRow, kAdd, kNormalize };

  Entries entries;
  Combine combine;
  DType dtype;
  int64_t width;
  const void* by_row;
  const void* by_source;  // null for kCopyRow
  void* out;
};

template <typename T>
struct CopyRow {
  using OfRow = T;
  static constexpr bool kReadsSource = false;
  TORCH_EXT_HOST_DEVICE static T apply(T of_row, T /*unread*/) { return of_row; }
};

template <typename T>
struct Add {
  using OfRow = T;
  static constexpr bool kReadsSource = true;
  TORCH_EXT_HOST_DEVICE static T apply(T a, T b) { return static_cast<T>(a + b); }
};

template <typename T>
struct Normalize {
  using OfRow = Normalizer<Accumulator<T>>;
  static constexpr bool kReadsSource = true;
  TORCH_EXT_HOST_DEVICE static T apply(OfRow normalizer, T score) {
    return static_cast<T>(normalizer(score));
  }
};

template <typename T, typename Visit>
void with_combiner(const MapArgs& args, const Visit& visit) {
  if (args.combine == MapArgs::Combine::kCopyRow) {
    visit(CopyRow<T>{});
  } else if (args.combine == MapArgs::Combine::kAdd) {
    visit(Add<T>{});
  } else {
    visit(Normalize<T>{});
  }
}

// out[id, h] = a[row, h] . b[source, h], and 0 for an entry in no row.
struct DotArgs {
  Entries entries;
  DType dtype;
  int64_t heads;
  int64_t head_width;
  const void* a;
  const void* b;
  Winners winners;
  void* out;
};

// For the GPU that the stream is on. A reduction's scratch depends on it; the other two launchers
// choose their own.
int64_t span_length(const ReduceArgs& args, StreamHandle stream);

void launch_reduce(const ReduceArgs& args, StreamHandle stream);
void launch_map(const MapArgs& args, StreamHandle stream);
void launch_dot(const DotArgs& args, StreamHandle stream);

}  // namespace torch_ext::ops
