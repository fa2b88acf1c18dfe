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
#include "engine/cpu_staged.h"
#include "engine/cpu_widen.h"
#include "engine/cuts.h"

namespace torch_ext::ops::cpu {

// A larger State would not fit the registers.
template <typename Message, typename Reducer>
concept FoldsInStrips = IsLean<Message> && std::floating_point<typename Reducer::State>;

// Copy says which vectors the loop that has it was compiled for.
template <typename Message, typename Copy>
struct StripReader : StagedEntries<Message> {
  using T = typename Message::Element;
  using Vectors = Copy;

  [[nodiscard]] const T* features_of(int64_t position, int first_feature) const {
    return this->message.x + first_feature +
           this->sources[position - this->first] * int64_t{this->width};
  }

  // Asks for N features of a later entry.
  template <int N>
  void prefetch(int64_t position, int first_feature) const {
    const T* later = features_of(position + tuning::kCpuStripAhead, first_feature);
    for (int f = 0; f < N; f += kCacheLine / sizeof(T)) __builtin_prefetch(later + f);
  }

  // Takes in N features of a checked entry.
  template <typename Reducer, int N>
  void add(const Reducer& reducer, int64_t position, const T* features,
           Partial<Reducer, N>& states) const {
    const Part<N> entry{features, this->weights[position - this->first]};
    const auto terms = this->message.terms(entry, this->message.load(entry));
    // Never unrolled: GCC would do that first, and then not vectorise a maximum.
#pragma GCC unroll 1
    for (int f = 0; f < N; ++f)
      states.at[f] = Reducer::merge(states.at[f], reducer.lift(terms(f), kNoEntry));
  }

 private:
  // N features of an entry, as a lean message sees them. It reads no tensor but its x.
  template <int N>
  struct Part {
    const T* features;
    Accumulator<T> own_weight;

    auto of_source(const T* /*x*/) const { return widen<N>(Vectors{}, features); }
    [[nodiscard]] Accumulator<T> weight() const { return own_weight; }
  };
};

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
template <typename Row, typename Entries, typename Reducer>
void write_whole_rows(const Entries& entries, const Reducer& reducer, const Offsets& offsets,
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
      const typename Entries::Vectors vectors;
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
