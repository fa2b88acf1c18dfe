// A weighted sum on a CPU, with the sums in registers: a strip of a row's features at a time.
//
// A row's fold() calls take(first feature, states) on strips that cover it. Two may overlap.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <iterator>

#include "core/simd.h"
#include "engine/cpu_staged.h"
#include "engine/cuts.h"

namespace torch_ext::ops::cpu {

// Half precision is bound by its conversions, and a larger State would not fit the registers.
template <typename Message, typename Reducer>
concept FoldsInStrips = IsLean<Message> && std::floating_point<typename Message::Element> &&
                        std::floating_point<typename Reducer::State>;

// Its first Low and last High features are all of them, and share one loop over the entries.
template <int Low, int High, bool Prefetches = true>
struct NarrowRow {
  static constexpr bool kChecksInFold = true;
  // Or 0, where the two parts may overlap and so serve several widths.
  static constexpr int kWidth = High < Low ? Low + High : 0;

  template <typename Reducer>
  static void fold(const auto& entries, const Reducer& reducer, const Range& piece,
                   const auto& take) {
    auto low = Partial<Reducer, Low>::identity();
    auto high = Partial<Reducer, std::max(High, 1)>::identity();
    for (int64_t i = piece.begin; i < piece.end; ++i) {
      entries.check(i);
      entries.template add<Prefetches ? 1 : 0>(reducer, i, 0, low);
      if (High > 0) entries.template add<0>(reducer, i, entries.width - High, high);
    }
    take(0, low);
    if (High > 0) take(entries.width - High, high);
  }
};

// Few strips of up to N features, each with its own loop over the entries.
template <int N>
struct WideRow {
  static constexpr int kShortestStrip = 8;
  static constexpr bool kChecksInFold = false;
  static constexpr int kWidth = 0;

  template <typename Reducer>
  static void fold(const auto& entries, const Reducer& reducer, const Range& piece,
                   const auto& take, int feature = 0) {
    const int width = entries.width;
    for (; width >= N && width - feature > (N > kShortestStrip ? N / 2 : 0); feature += N) {
      const int first = std::min(feature, width - N);
      auto states = Partial<Reducer, N>::identity();
      for (int64_t i = piece.begin; i < piece.end; ++i)
        entries.template add<N>(reducer, i, first, states);
      take(first, states);
    }
    if constexpr (N > kShortestStrip) WideRow<N / 2>::fold(entries, reducer, piece, take, feature);
  }
};

template <typename Reducer>
void finish_row(const Reducer& reducer, int64_t row, int64_t length, const Partial<Reducer>* cells,
                int64_t width, OutOf<Reducer>* all_rows) {
  auto* out = all_rows + row * width;
  if (length == 0) {
    for (int64_t f = 0; f < width; ++f) out[f] = Partial<Reducer>::of_empty_row(reducer, {row, f});
  } else {
    for (int64_t f = 0; f < width; ++f) out[f] = cells[f].finish(reducer, 0, {row, f}, length);
  }
}

// Stops before the span's last row. It finishes an overlap twice, which a Place forbids.
template <typename Row, typename Reducer>
void write_whole_rows(const auto& entries, const Reducer& reducer, const Offsets& offsets,
                      const Span& span, int64_t first_row, OutOf<Reducer>* all_rows) {
  const int width = entries.width;
  auto* out = all_rows + first_row * width;
  for (int64_t row = first_row; row < span.end.row; ++row, out += width) {
    const Range range = offsets.of(row);
    if (range.size() == 0) {
      for (int f = 0; f < width; ++f) out[f] = Reducer::of_empty_row();
      continue;
    }
    Row::fold(entries, reducer, piece_of(range, span), [&](int64_t first, const auto& states) {
      auto* own = out + first;
      for (int f = 0; f < std::ssize(states.at); ++f)
        own[f] = states.finish(reducer, f, {}, range.size());
    });
  }
}

// Not inlined, so that its short loops have the registers to themselves.
template <typename Row, typename Message, typename Reducer>
[[gnu::noinline]] void reduce_rows_as(const Reduce<Reducer>& args,
                                      const StagedEntries<Message>& staged, const Span& span,
                                      int64_t index) {
  with_wide_vectors([&args, &staged, span, index] {
    const Reducer reducer = args.reducer;
    const Offsets offsets = args.pass.entries.offsets;
    StagedEntries<Message> entries = staged;
    if (Row::kWidth > 0) entries.width = Row::kWidth;
    if (!Row::kChecksInFold) entries.check(span);
    const int width = entries.width;
    const int64_t cut_row = args.first_rows[index].is_cut() ? span.begin.row : -1;
    for (int64_t row = span.begin.row; row <= span.end.row; ++row) {
      if constexpr (!NeedsPlace<Reducer>) {
        if (row != cut_row) {
          write_whole_rows<Row>(entries, reducer, offsets, span, row, args.out);
          row = span.end.row;
        }
      }
      const Range range = row < offsets.rows ? offsets.of(row) : Range{};
      Partial<Reducer>* cells = row == cut_row ? args.opening(index) : args.tail(index);
      Row::fold(entries, reducer, piece_of(range, span), [&](int64_t first, const auto& states) {
        for (int f = 0; f < std::ssize(states.at); ++f) cells[first + f].at[0] = states.at[f];
      });
      if (NeedsPlace<Reducer> && row != cut_row && row != span.end.row)
        finish_row(reducer, row, range.size(), cells, width, args.out);
    }
  });
}

inline bool suits_strips(const Pass& pass) {
  return pass.entries.sources.data != nullptr && pass.heads == 1;
}

template <typename Message, typename Reducer>
void reduce_in_strips(const Reduce<Reducer>& args, const Reader<Message>& reader, const Span& span,
                      int64_t index) {
  const Stage<Message> stage(reader, span);
  const auto reduce_as = [&]<typename Row>(Row) {
    reduce_rows_as<Row>(args, stage.entries(), span, index);
  };
  const int64_t width = args.pass.width;
  // On the shortest loops, prefetching what is in a cache already costs a tenth.
  const bool is_cached = reader.entries.source_count * width <= tuning::kCpuCachedCells;
  if (width == 1 && is_cached) return reduce_as(NarrowRow<1, 0, false>{});
  if (width == 2 && is_cached) return reduce_as(NarrowRow<2, 0, false>{});
  if (width == 1) return reduce_as(NarrowRow<1, 0>{});
  if (width == 2) return reduce_as(NarrowRow<2, 0>{});
  if (width == 3) return reduce_as(NarrowRow<2, 1>{});
  if (width == 4) return reduce_as(NarrowRow<4, 0>{});
  if (width <= 8) return reduce_as(NarrowRow<4, 4>{});
  if (width <= 16) return reduce_as(NarrowRow<8, 8>{});
  reduce_as(WideRow<tuning::kCpuStripBytes / sizeof(typename Message::Element)>{});
}

}  // namespace torch_ext::ops::cpu
