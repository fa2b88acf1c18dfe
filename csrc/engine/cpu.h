// The same passes over the same spans, one span at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "ops/balanced/kernel.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops::cpu {

inline int64_t span_length(int64_t row_bytes) {
  return std::clamp<int64_t>((int64_t{1} << 18) / row_bytes, 256, 4096);
}

inline Span find_span(const Entries& entries, int64_t index) {
  const auto cursor = [&](int64_t point) {
    const auto [first, last] = entries.rows_near(point);
    const auto is_finished = [&](int64_t row) { return entries.finish_of(row) <= point; };
    return entries.cursor(partition_point(first, last, is_finished), point);
  };
  return {cursor(index * entries.span_length), cursor((index + 1) * entries.span_length)};
}

// The entries of a row that are in the span.
inline Range piece_of(const Range& row, const Span& span) {
  return {std::max(row.begin, span.begin.entry), std::min(row.end, span.end.entry)};
}

// Asks for the row of `x` that a later entry will read.
template <typename T>
void prefetch_source(const Entries& entries, int64_t entry, const T* x, int64_t width) {
  constexpr int64_t kAhead = 8;
  constexpr int64_t kLine = 64 / sizeof(T);
  if (entries.sources.data == nullptr || entry + kAhead >= entries.offsets.entries) return;
  const T* row = x + entries.source(entry + kAhead) * width;
  for (int64_t f = 0; f < std::min(width, 8 * kLine); f += kLine) __builtin_prefetch(row + f);
}

inline const uint32_t* winners_of(const Winners& winners, int64_t row, int64_t source,
                                  int64_t width) {
  return winners.ids + (winners.by_source ? source : row) * width;
}

template <typename T, bool HasWinners, typename Reducer, typename State>
void fold(const ReduceArgs& args, const Reducer reducer, int64_t row, const Range& piece,
          State* __restrict states) {
  const auto* x = static_cast<const T*>(args.x);
  const auto* weights = static_cast<const T*>(args.weights);
  const Entries entries = args.entries;
  const int64_t width = args.width;
  const int64_t head_width = args.head_width;
  if (!HasWinners && width == 1) {
    State state = Reducer::identity();
    for (int64_t entry = piece.begin; entry < piece.end; ++entry) {
      const int64_t id = entries.id(entry);
      const Accumulator<T> weight = weights != nullptr ? Accumulator<T>{weights[id]} : 1;
      state = Reducer::merge(state, reducer.lift(weight * x[entries.source(entry)], id));
    }
    *states = state;
    return;
  }
  std::fill_n(states, width, Reducer::identity());
  for (int64_t entry = piece.begin; entry < piece.end; ++entry) {
    prefetch_source(entries, entry, x, width);
    const int64_t source = entries.source(entry);
    const int64_t id = entries.id(entry);
    const T* terms = x + source * width;
    for (int64_t head = 0; head < args.heads; ++head) {
      const Accumulator<T> weight =
          weights != nullptr ? Accumulator<T>{weights[id * args.heads + head]} : 1;
      for (int64_t f = head * head_width; f < (head + 1) * head_width; ++f) {
        State term = reducer.lift(weight * terms[f], id);
        if constexpr (HasWinners) {
          if (winners_of(args.winners, row, source, width)[f] != id) term = Reducer::identity();
        }
        states[f] = Reducer::merge(states[f], term);
      }
    }
  }
}

template <typename T, bool HasWinners, typename Reducer>
void reduce_span(const ReduceArgs& args, const Reducer& reducer, int64_t index) {
  using State = typename Reducer::State;
  const Offsets& offsets = args.entries.offsets;
  const Span span = find_span(args.entries, index);
  args.first_rows[index] = args.entries.first_row(span);
  const int64_t cut_row = args.first_rows[index].is_cut() ? span.begin.row : -1;
  // Free until the last row needs it.
  State* tail = args.tail<State>(index);
  for (int64_t row = span.begin.row; row <= span.end.row; ++row) {
    const Range range = row < offsets.rows ? offsets.of(row) : Range{};
    fold<T, HasWinners>(args, reducer, row, piece_of(range, span),
                        row == cut_row ? args.head<State>(index) : tail);
    if (row == cut_row || row == span.end.row) continue;
    auto* out = static_cast<typename Reducer::Out*>(args.out) + row * args.width;
    if (range.size() == 0) {
      std::fill_n(out, args.width, Reducer::of_empty_row());
    } else {
      std::transform(tail, tail + args.width, out,
                     [&](const State& state) { return reducer.finish(state, range.size()); });
    }
  }
}

// Calls visit(row, entry) on each entry of a span.
template <typename Visit>
void for_each_entry(const Entries& entries, int64_t index, const Visit& visit) {
  const Span span = find_span(entries, index);
  for (int64_t row = span.begin.row; row <= span.end.row && row < entries.offsets.rows; ++row) {
    const Range piece = piece_of(entries.offsets.of(row), span);
    for (int64_t entry = piece.begin; entry < piece.end; ++entry) visit(row, entry);
  }
}

template <typename T>
void zero_strays(const Entries& entries, int64_t width, T* out) {
  for (int64_t i = 0, count = entries.stray_count(); i < count; ++i) {
    std::fill_n(out + entries.id(entries.stray(i)) * width, width, static_cast<T>(0.0F));
  }
}

template <typename T, typename Combiner>
void map_span(const MapArgs& args, int64_t index) {
  // Copies, which stores cannot alias.
  const Entries entries = args.entries;
  const auto* by_row = static_cast<const typename Combiner::OfRow*>(args.by_row);
  const auto* by_source = static_cast<const T*>(args.by_source);
  auto* all_out = static_cast<T*>(args.out);
  const auto map = [&](auto width) {
    for_each_entry(entries, index, [&](int64_t row, int64_t entry) {
      const auto* of_row = by_row + row * width;
      T* out = all_out + entries.id(entry) * width;
      if constexpr (Combiner::kReadsSource) {
        prefetch_source(entries, entry, by_source, width);
        const T* of_source = by_source + entries.source(entry) * width;
        for (int64_t f = 0; f < width; ++f) out[f] = Combiner::apply(of_row[f], of_source[f]);
      } else {
        for (int64_t f = 0; f < width; ++f) out[f] = of_row[f];
      }
    });
  };
  // Setting up a vector loop costs more than one element does.
  if (args.width == 1) {
    map(std::integral_constant<int64_t, 1>{});
  } else {
    map(args.width);
  }
}

// In several sums side by side, since the compiler may not reorder a single one.
template <typename Float, typename Term>
Float sum_of(int64_t count, const Term& term) {
  constexpr int kSums = 8;
  Float sums[kSums] = {};
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (int k = 0; k < kSums; ++k) sums[k] += term(i + k);
  }
  Float total = 0;
  for (; i < count; ++i) total += term(i);
  for (int k = 0; k < kSums / 2; ++k) sums[k] += sums[k + kSums / 2];
  return total + ((sums[0] + sums[2]) + (sums[1] + sums[3]));
}

template <typename T>
void dot_span(const DotArgs& args, int64_t index) {
  using Float = Accumulator<T>;
  const int64_t width = args.heads * args.head_width;
  for_each_entry(args.entries, index, [&](int64_t row, int64_t entry) {
    prefetch_source(args.entries, entry, static_cast<const T*>(args.b), width);
    const int64_t source = args.entries.source(entry);
    const int64_t id = args.entries.id(entry);
    for (int64_t head = 0; head < args.heads; ++head) {
      const T* a = static_cast<const T*>(args.a) + row * width + head * args.head_width;
      const T* b = static_cast<const T*>(args.b) + source * width + head * args.head_width;
      const auto product = [&](int64_t f) -> Float { return a[f] * b[f]; };
      const auto product_if_won = [&](int64_t f) {
        const uint32_t* winners = winners_of(args.winners, row, source, width);
        return winners[head * args.head_width + f] == id ? product(f) : 0;
      };
      static_cast<T*>(args.out)[id * args.heads + head] = static_cast<T>(
          args.winners.ids == nullptr ? sum_of<Float>(args.head_width, product)
                                      : sum_of<Float>(args.head_width, product_if_won));
    }
  });
}

}  // namespace torch_ext::ops::cpu
