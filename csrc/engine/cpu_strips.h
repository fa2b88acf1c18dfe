// A weighted sum on a CPU, with the sums in registers. A span's sources and weights are checked and
// staged once, and each row's entries are then read once for every strip of its features.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <vector>

#include "engine/cpu_reader.h"
#include "engine/partial.h"

namespace torch_ext::ops::cpu {

// Half precision is bound by its conversions, and a larger State would not fit the registers.
template <typename Message, typename Reducer>
concept FoldsInStrips = IsLean<Message> && std::floating_point<typename Message::Element> &&
                        std::floating_point<typename Reducer::State>;

template <typename Message>
class Strips {
  using T = typename Message::Element;

 public:
  static bool suit(const Reader<Message>& reader) {
    return reader.entries.sources.data != nullptr && reader.shape.heads == 1 &&
           reader.shape.width > 1;
  }

  Strips(const Reader<Message>& reader, const Span& span)
      : message_(reader.message),
        width_(reader.shape.head_width),
        first_(span.begin.entry),
        count_(std::max<int64_t>(span.end.entry - first_, 0)),
        sources_(count_ + tuning::kCpuStripAhead),
        weights_(count_, 1) {
    stage_sources(reader.entries);
    stage_weights(reader.entries);
  }

  // The features from `feature` on, in few strips. The last may overlap the one before it.
  template <int N = tuning::kCpuStripBytes / sizeof(T), typename Reducer>
  void fold(const Reducer& reducer, const Range& piece, Partial<Reducer>* cells,
            int feature = 0) const {
    for (; width_ >= N && width_ - feature > N / 2; feature += N)
      fold_strip<N>(reducer, piece, std::min(feature, width_ - N), cells);
    if constexpr (N > 1) {
      if (feature < width_) fold<N / 2>(reducer, piece, cells, feature);
    }
  }

 private:
  // An entry as a lean message sees it. Loading it prefetches the same strip of a later one.
  template <int N>
  struct StripEntry {
    const uint32_t* source;
    T own_weight;
    int64_t width;
    int feature;

    const T* of_source(const T* x) const {
      const T* later = x + feature + source[tuning::kCpuStripAhead] * width;
      for (int f = 0; f < N; f += kCacheLine / sizeof(T)) __builtin_prefetch(later + f);
      return x + feature + *source * width;
    }
    [[nodiscard]] T weight() const { return own_weight; }
  };

  // With one check for all, so that the loop vectorises.
  void stage_sources(const Entries& entries) {
    const auto are_valid = [&]<typename Index>(const Index* all) {
      Index least = 0;
      Index largest = 0;
      for (int64_t i = 0; i < count_; ++i) {
        least = std::min(least, all[first_ + i]);
        largest = std::max(largest, all[first_ + i]);
        sources_[i] = static_cast<uint32_t>(all[first_ + i]);
      }
      return least == 0 && largest < entries.source_count;
    };
    const auto [all, is_int64] = entries.sources;
    if (is_int64 ? are_valid(static_cast<const int64_t*>(all))
                 : are_valid(static_cast<const int32_t*>(all))) {
      return;
    }
    // To say which is bad.
    for (int64_t i = 0; i < count_; ++i) static_cast<void>(entries.source(first_ + i));
  }

  void stage_weights(const Entries& entries) {
    if constexpr (WeighsSources<Message>) {
      for (int64_t i = 0; i < count_; ++i)
        weights_[i] = message_.weights_of(Pack<uint32_t, 1>{sources_[i]}).at[0];
    } else if (message_.weights != nullptr && entries.ids.data == nullptr) {
      std::copy_n(message_.weights + first_, count_, weights_.begin());
    } else if (message_.weights != nullptr) {
      for (int64_t i = 0; i < count_; ++i) weights_[i] = message_.weights[entries.id(first_ + i)];
    }
  }

  template <int N, typename Reducer>
  void fold_strip(const Reducer& reducer, const Range& piece, int feature,
                  Partial<Reducer>* cells) const {
    auto states = Partial<Reducer, N>::identity();
    for (int64_t i = piece.begin - first_; i < piece.end - first_; ++i) {
      const StripEntry<N> entry{&sources_[i], weights_[i], width_, feature};
      const auto terms = message_.terms(entry, message_.load(entry));
      states.add({}, [&](int f) { return reducer.lift(terms(f), kNoEntry); });
    }
    for (int f = 0; f < N; ++f) cells[feature + f].at[0] = states.at[f];
  }

  Message message_;
  int width_;
  int64_t first_;
  int64_t count_;
  std::vector<uint32_t> sources_;
  std::vector<T> weights_;
};

}  // namespace torch_ext::ops::cpu
