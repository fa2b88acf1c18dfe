// A FixedSum on a CPU. Each thread adds some of the large terms to words of its own, and marks the
// others, which are mostly few. Integers add up in any order, so threads do not change the bits.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <vector>

#include "core/parallel.h"
#include "core/simd.h"
#include "ops/scatter/kernel.h"

namespace torch_ext::ops::cpu {

// Entries from a prefetch to its use.
inline constexpr int kScatterAhead = 24;

template <typename T>
class ThreadedSum {
 public:
  // Nothing of `sums` need be cleared.
  ThreadedSum(const FixedSum::Sums<T>& sums, int64_t entries, Workspace& workspace)
      : sums_(sums),
        entries_(entries),
        width_(sums.width.value()),
        cells_(sums.targets.size * width_),
        // A part's words are cleared and merged, which takes a few terms for each to repay.
        parts_(std::clamp<int64_t>(entries * width_ / (2 * std::max(kStreamingGrain, cells_)), 1,
                                   thread_count())),
        spare_words_(parts_ > 1 ? workspace.take<Word64>((parts_ - 1) * cells_) : nullptr),
        marks_(ceil_div(entries, kBatch) * width_) {}

  void run() {
    *sums_.top = std::ranges::max(of_each_part([&](int64_t part) { return top_of(part); }));
    static_assert(kWidestForAtomics == 4);
    const auto add = std::array{&ThreadedSum::add_large<1>, &ThreadedSum::add_large<2>,
                                &ThreadedSum::add_large<3>, &ThreadedSum::add_large<4>}[width_ - 1];
    const auto others = of_each_part([&](int64_t part) { return (this->*add)(part); });
    parallel_for(cells_, kStreamingGrain,
                 [&](int64_t begin, int64_t end) { finish_large(begin, end); });
    add_others(std::reduce(others.begin(), others.end()));
  }

 private:
  static constexpr int kMarksPerWord = 64;
  // Entries. A batch fills whole words of marks, so no two threads share one.
  static constexpr int kBatch = kMarksPerWord;

  [[nodiscard]] std::vector<int64_t> of_each_part(const auto& run_part) const {
    std::vector<int64_t> results(parts_);
    parallel_for(parts_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) results[part] = run_part(part);
    });
    return results;
  }

  [[nodiscard]] int64_t first_entry(int64_t part) const {
    return std::min(ceil_div(entries_, kBatch) * part / parts_ * kBatch, entries_);
  }

  [[nodiscard]] Word64* words_of(int64_t part) const {
    return part == 0 ? sums_.large_terms : spare_words_ + (part - 1) * cells_;
  }

  [[nodiscard]] uint32_t top_of(int64_t part) const {
    return with_wide_vectors([step = FixedSum::FindTop<T>{sums_, entries_ * width_},
                              begin = first_entry(part) * width_,
                              end = first_entry(part + 1) * width_] {
      uint32_t top = 0;
      for (int64_t i = begin; i < end; ++i) top = greater(top, step.finite_exponent_of(i));
      return top;
    });
  }

  // fixed() of a large term is exact, and so a shift, which AVX2 has vectors for. Others give 0.
  static Word64 fixed_if_large(float value, int least_exponent, int is_other) {
    const uint32_t magnitude = FixedSum::magnitude_of(value);
    const uint32_t exponent = std::max(magnitude >> 23, 1U);
    const auto digits = static_cast<int32_t>(magnitude - ((exponent - 1) << 23)) & (is_other - 1);
    const int64_t with_sign = bit_cast<int32_t>(value) < 0 ? -digits : digits;
    return static_cast<Word64>(with_sign) << Word64{(exponent - least_exponent) & 63};
  }

  // Returns how many terms it marked.
  template <int Width>
  int64_t add_large(int64_t part) {
    Word64* words = words_of(part);
    std::fill_n(words, cells_, 0);
    return with_wide_vectors([&] {
      const FixedSum::Sums<T> sums = sums_;
      const int least = sums.least_large_exponent();
      const int64_t end = first_entry(part + 1);
      int64_t marked = 0;
      for (int64_t first = first_entry(part); first < end; first += kBatch) {
        const auto count = static_cast<int>(std::min<int64_t>(end - first, kBatch));
        Word64 terms[kBatch * Width];
        int others = 0;
        for (int i = 0; i < count * Width; ++i) {
          const float value = sums.value_of(first * Width + i);
          const int is_other = sums.is_other(value);
          others += is_other;
          terms[i] = fixed_if_large(value, least, is_other);
        }
        const int64_t ahead = std::min<int64_t>(end - first - count, kScatterAhead);
        for (int64_t i = 0; i < count; ++i) {
          const uint64_t later = sums.targets.index[first + i + ahead];
          __builtin_prefetch(words + lesser<uint64_t>(later, sums.targets.size) * Width);
          const int64_t target = sums.targets.index[first + i];
          if (!sums.targets.expect(target, first + i)) continue;
          for (int f = 0; f < Width; ++f) words[target * Width + f] += terms[i * Width + f];
        }
        if (others != 0) mark_others(first * Width, (first + count) * Width);
        marked += others;
      }
      return marked;
    });
  }

  [[gnu::noinline]] void mark_others(int64_t begin, int64_t end) {
    with_wide_vectors([&] {
      for (int64_t first = begin; first < end; first += kMarksPerWord) {
        Word64 marks = 0;
        for (int64_t i = 0; i < std::min<int64_t>(end - first, kMarksPerWord); ++i)
          marks |= Word64{sums_.is_other(sums_.value_of(first + i))} << i;
        marks_[first / kMarksPerWord] = marks;
      }
    });
  }

  // Merges the parts, and writes what is the result of a cell without other terms.
  void finish_large(int64_t begin, int64_t end) const {
    const FixedSum::Sums<T> sums = sums_;
    for (int64_t part = 1; part < parts_; ++part) {
      const Word64* words = words_of(part);
      for (int64_t cell = begin; cell < end; ++cell) sums.large_terms[cell] += words[cell];
    }
    with_wide_vectors([=, top = *sums.top] {
      for (int64_t cell = begin; cell < end; ++cell)
        sums.out[cell] =
            static_cast<T>(static_cast<float>(sums.unfixed(sums.large_terms[cell], top)));
    });
  }

  // Most cells have none, and their second word and peak are then never touched.
  void add_others(int64_t count) const {
    if (count == 0) return;
    const auto for_each_cell = [&](const auto visit) {
      if (count < cells_) return for_each_other([visit](const Term& term) { visit(term.cell); });
      for (int64_t cell = 0; cell < cells_; ++cell) visit(cell);
    };
    for_each_cell([sums = sums_](int64_t cell) { sums.words[cell] = sums.peaks[cell] = 0; });
    for_each_other([peaks = sums_.peaks](const Term& term) {
      peaks[term.cell] = std::max(peaks[term.cell], FixedSum::exponent_of(term.value));
    });
    for_each_other(FixedSum::AddOthers<T>{sums_});
    for_each_cell(FixedSum::Finish<T>{sums_});
  }

  // add_large() has checked their targets.
  void for_each_other(const auto step) const {
    const FixedSum::Sums<T> sums = sums_;
    const int64_t width = width_;
    for (int64_t word = 0; word < std::ssize(marks_); ++word) {
      for (Word64 marks = marks_[word]; marks != 0; marks &= marks - 1) {
        const int64_t element = word * kMarksPerWord + std::countr_zero(marks);
        const int64_t entry = sums.width.divide(element);
        const int64_t cell = element + (sums.targets.index[entry] - entry) * width;
        step(Term{element, entry, cell, sums.value_of(element)});
      }
    }
  }

  FixedSum::Sums<T> sums_;
  int64_t entries_;
  int64_t width_;
  int64_t cells_;
  int64_t parts_;
  Word64* spare_words_;
  // A bit for each element of src, set if it is not a large term.
  std::vector<Word64> marks_;
};

}  // namespace torch_ext::ops::cpu
