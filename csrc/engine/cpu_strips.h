// A weighted reduction on a CPU, with the states in registers: a strip of a row's features at a
// time.
//
// A row's fold() calls take(first feature, states) on strips that cover it. Two may overlap.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <iterator>
#include <utility>

#include "core/simd.h"
#include "engine/cpu_finish.h"
#include "engine/cpu_strip_reader.h"
#include "engine/cuts.h"

namespace torch_ext::ops::cpu {

// A larger State would not fit the registers.
template <typename Message, typename Reducer>
concept FoldsInStrips = IsLean<Message> && std::floating_point<typename Reducer::State>;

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
      if (Prefetches) entries.template prefetch<1>(i, 0);
      entries.add(reducer, i, entries.features_of(i, 0), low);
      if (High > 0) entries.add(reducer, i, entries.features_of(i, entries.width - High), high);
    }
    take(0, low);
    if (High > 0) take(entries.width - High, high);
  }
};

// Few strips of up to N features, each with its own loop over the entries.
template <int N>
struct WideRow {
  static constexpr bool kChecksInFold = false;
  static constexpr int kWidth = 0;

  template <typename Reducer>
  static void fold(const auto& entries, const Reducer& reducer, const Range& piece,
                   const auto& take, int feature = 0) {
    const int width = entries.width;
    for (; width >= N && width - feature > (N > kVector ? N / 2 : 0); feature += N) {
      const int first = std::min(feature, width - N);
      fold_strip(entries, reducer, piece, take, first, std::make_index_sequence<N / kVector>());
    }
    if constexpr (N > kVector) WideRow<N / 2>::fold(entries, reducer, piece, take, feature);
  }

  // A variable for each part. An array of them would be cleared and read through memory.
  template <typename Reducer, size_t... Parts>
  static void fold_strip(const auto& entries, const Reducer& reducer, const Range& piece,
                         const auto& take, int first, std::index_sequence<Parts...> /*parts*/) {
    [&](auto... states) {
      for (int64_t i = piece.begin; i < piece.end; ++i) {
        entries.template prefetch<N>(i, first);
        const auto* features = entries.features_of(i, first);
        (entries.add(reducer, i, features + Parts * kVector, states), ...);
      }
      (take(first + Parts * kVector, states), ...);
    }((static_cast<void>(Parts), Partial<Reducer, kVector>::identity())...);
  }
};

// Stops before the span's last row. It finishes an overlap twice, which a Place forbids.
template <typename Row, typename Staged, typename Reducer>
void write_whole_rows(const Staged& entries, const Reducer& reducer, const Offsets& offsets,
                      const Span& span, int64_t first_row, OutOf<Reducer>* all_rows) {
  const int width = entries.width;
  auto* out = all_rows + first_row * width;
  for (int64_t row = first_row; row < span.end.row; ++row, out += width) {
    const Range range = offsets.of(row);
    if (range.size() == 0) {
      for (int f = 0; f < width; ++f) out[f] = Reducer::of_empty_row();
      continue;
    }
    const auto write = [&]<int N>(int64_t first, const Partial<Reducer, N>& states) {
      const typename Staged::Vectors vectors;
      // A loop that only copies would become a memcpy, by way of the stack.
      if constexpr (std::same_as<Reducer, Sum<OutOf<Reducer>>>) {
        narrow(vectors, states.at, out + first);
      } else {
        const auto result_at = [&](int f) {
          return states.unrounded(reducer, f, {}, range.size());
        };
        store_rounded<N>(vectors, result_at, out + first);
      }
    };
    Row::fold(entries, reducer, piece_of(range, span), write);
  }
}

// Not inlined, so that its short loops have the registers to themselves.
template <typename Row, typename Message, typename Reducer>
[[gnu::noinline]] void reduce_rows_as(const Reduce<Reducer>& args,
                                      const StagedEntries<Message>& staged, const Span& span,
                                      int64_t index) {
  constexpr bool kIsExact =
      kMultipliesExactly<typename Message::Element> && !WeighsSources<Message>;
  with_wide_vectors<kIsExact>([&args, &staged, span, index]<typename Vectors>(Vectors) {
    const Reducer reducer = args.reducer;
    const Offsets offsets = args.pass.entries.offsets;
    StripReader<Message, Vectors> entries{staged};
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
        finish_row(Vectors{}, reducer, row, range.size(), cells, width, args.out);
    }
  });
}

// For single numbers that lie in order, the staging would cost more than it saves.
inline bool suits_strips(const Pass& pass) {
  return pass.heads == 1 && (pass.entries.sources.data != nullptr || pass.width > 1);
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
  reduce_as(WideRow<tuning::kCpuStripBytes / sizeof(typename Reducer::State)>{});
}

}  // namespace torch_ext::ops::cpu
