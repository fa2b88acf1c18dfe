// A FixedSum on a CPU. One pass adds the large terms, and marks the others. Those are mostly few,
// and are then visited one by one. Otherwise they take two more passes like the first.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/tuning.h"
#include "ops/scatter/cpu_parts.h"

namespace torch_ext::ops::cpu {

template <typename T>
void find_top(const FixedSum::Sums<T>& sums, int64_t elements) {
  std::mutex mutex;
  *sums.top = 0;
  parallel_for(elements, 2 * kStreamingGrain, [&](int64_t begin, int64_t end) {
    const uint32_t largest = with_wide_vectors([=] {
      uint32_t top = 0;
      for (int64_t i = begin; i < end; ++i)
        top = greater(top, FixedSum::finite_exponent_of(sums.value_of(i)));
      return top;
    });
    const std::scoped_lock lock(mutex);
    raise_to(sums.top, largest);
  });
}

// Writes what is the result of a cell without other terms.
template <typename T>
void finish_large(const FixedSum::Sums<T>& sums, int64_t cells) {
  for_each_cell(cells, [sums, scale = sums.scale()](int64_t cell) {
    sums.out[cell] =
        static_cast<T>(static_cast<float>(scale.unfixed(sums.large_terms[cell], scale.top)));
  });
}

template <typename T, int Width>
class SumInParts {
  using Sums = FixedSum::Sums<T>;

 public:
  // Nothing of `sums` need be cleared.
  SumInParts(const Sums& sums, const Parts& parts)
      : sums_(sums), parts_(parts), marks_(ceil_div(parts.entries() * Width, kMarksPerWord)) {}

  void run() {
    find_top(sums_, parts_.entries() * Width);
    add_large();
    const int64_t others = count_marks();
    if (are_few(others) || sums_.term_bits > kMostRoundedBits) {
      finish_large(sums_, parts_.cells());
      if (others > 0) finish_marked(others);
    } else {
      find_peaks();
      add_others();
      for_each_cell(parts_.cells(), FixedSum::Finish<T>{sums_});
    }
  }

 private:
  static constexpr int kMarksPerWord = 64;
  static_assert(kBatchEntries % kMarksPerWord == 0, "two threads would share a word of marks");
  // AVX2 cannot convert a double to 64 bits. Adding kRounder does it, for a number of up to 2^51.
  static constexpr double kRounder = 0x1.8p52;
  static constexpr int kMostRoundedBits = 51;

  // Merges each element's term into its cell. make_terms(sums, batch, terms) gives those of a
  // batch.
  template <typename Word>
  void fold(Word* cells, const auto merge, const auto& make_terms) const {
    parts_.fold(cells, merge, [&](Word* own, int64_t begin, int64_t end) {
      for_each_batch<Width>(begin, end, [=, sums = sums_](const Batch<Width>& batch) {
        Word terms[Batch<Width>::kMostElements];
        make_terms(sums, batch, terms);
        const auto take = [&](int64_t i, int64_t /*entry*/, int64_t cell) {
          own[cell] = merge(own[cell], terms[i]);
        };
        batch.for_each(sums.targets, take, own);
      });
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

  void add_large() {
    fold(sums_.large_terms, std::plus(),
         [this](const Sums& sums, const auto& batch, Word64* terms) {
           const int least = sums.scale().least_large_exponent();
           int others = 0;
           for (int i = 0; i < batch.elements(); ++i) {
             const float value = sums.value_of(batch.first_element() + i);
             const int is_other = sums.scale().is_other(value);
             others += is_other;
             terms[i] = fixed_if_large(value, least, is_other);
           }
           if (others != 0)
             mark_others(batch.first_element(), batch.first_element() + batch.elements());
         });
  }

  [[gnu::noinline]] void mark_others(int64_t begin, int64_t end) {
    with_wide_vectors([&] {
      for (int64_t first = begin; first < end; first += kMarksPerWord) {
        Word64 marks = 0;
        for (int64_t i = 0; i < std::min<int64_t>(end - first, kMarksPerWord); ++i)
          marks |= Word64{sums_.scale().is_other(sums_.value_of(first + i))} << i;
        marks_[first / kMarksPerWord] = marks;
      }
    });
  }

  [[nodiscard]] int64_t count_marks() const {
    return with_wide_vectors([this] {
      int64_t count = 0;
      for (const Word64 marks : marks_) count += std::popcount(marks);
      return count;
    });
  }

  // Whether visiting them on one thread is quicker than two passes on all. Both give the same bits.
  // The costs are relative to that of an entry, an element or a cell in those passes.
  [[nodiscard]] bool are_few(int64_t others) const {
    const int64_t cost_of_visit = parts_.cells() <= tuning::kCpuCachedCells ? 3 : 9;
    return others * cost_of_visit <
           parts_.entries() * (1 + Width) / parts_.count() + parts_.cells();
  }

  // Where the marked terms are fewer than the cells, only their own cells are touched.
  void finish_marked(int64_t count) const {
    const auto for_their_cells = [&](const auto visit) {
      if (count >= parts_.cells()) return for_each_cell(parts_.cells(), visit);
      for_each_marked([visit](const Term& term) { visit(term.cell); });
    };
    for_their_cells([sums = sums_](int64_t cell) { sums.words[cell] = sums.peaks[cell] = 0; });
    for_each_marked([peaks = sums_.peaks](const Term& term) {
      peaks[term.cell] = greater(peaks[term.cell], FixedSum::exponent_of(term.value));
    });
    for_each_marked(FixedSum::AddOthers<T>{sums_});
    for_their_cells(FixedSum::Finish<T>{sums_});
  }

  // add_large() has checked their targets.
  void for_each_marked(const auto step) const {
    const Sums sums = sums_;
    for (int64_t word = 0; word < std::ssize(marks_); ++word) {
      for (Word64 marks = marks_[word]; marks != 0; marks &= marks - 1) {
        const int64_t element = word * kMarksPerWord + std::countr_zero(marks);
        const int64_t entry = element / Width;
        const int64_t cell = element + (sums.targets.index[entry] - entry) * Width;
        step(Term{element, entry, cell, sums.value_of(element)});
      }
    }
  }

  static float other_or_0(const Sums& sums, int64_t element) {
    const float value = sums.value_of(element);
    return pick(sums.scale().is_other(value), value, 0.0F);
  }

  void find_peaks() const {
    fold(sums_.peaks, kGreater, [](const Sums& sums, const auto& batch, uint32_t* terms) {
      for (int i = 0; i < batch.elements(); ++i)
        terms[i] = FixedSum::exponent_of(other_or_0(sums, batch.first_element() + i));
    });
  }

  // Scale::word_of_other(), without a branch.
  static Word64 word_of_other(float value, uint32_t peak, int term_bits) {
    const double scaled = pick(peak < FixedSum::kInfinite, value, 0.0F) *
                          power_of_two(term_bits + FixedSum::kBias - static_cast<int>(peak));
    const Word64 rounded = bit_cast<Word64>(scaled + kRounder) - bit_cast<Word64>(kRounder);
    const Word64 is_infinite = FixedSum::exponent_of(value) == FixedSum::kInfinite;
    const Word64 is_negative = bit_cast<uint32_t>(value) >> 31;
    return rounded + (is_infinite << (32 * is_negative));
  }

  void add_others() const {
    fold(sums_.words, std::plus(), [](const Sums& sums, const auto& batch, Word64* terms) {
      uint32_t peaks[Batch<Width>::kMostElements];
      const auto read = [&](int64_t i, int64_t /*entry*/, int64_t cell) {
        peaks[i] = sums.peaks[cell];
      };
      batch.for_each(sums.targets, read, sums.peaks);
      for (int i = 0; i < batch.elements(); ++i)
        terms[i] =
            word_of_other(other_or_0(sums, batch.first_element() + i), peaks[i], sums.term_bits);
    });
  }

  Sums sums_;
  const Parts& parts_;
  // A bit for each element of src, set if it is not a large term.
  std::vector<Word64> marks_;
};

}  // namespace torch_ext::ops::cpu
