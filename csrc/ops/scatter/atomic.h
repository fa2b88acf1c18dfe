// Scatters without a sort. Integer atomics commute, so the bits are the same on every run: a
// maximum is taken of ordered words, and a sum in 64-bit fixed point.
//
// A step is called on a Term for each element of `src`, or on each cell of the result.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/bits.h"
#include "core/fast_math.h"
#include "core/layout.h"
#include "core/targets.h"

namespace torch_ext::ops {

using Word64 = unsigned long long;  // as CUDA's atomics spell it

template <typename Word>
TORCH_EXT_HOST_DEVICE void raise_to(Word* cell, Word value) {
  // A cell only rises, so a stale read is safe. It spares most of the atomics.
  if (*cell >= value) return;
#ifdef TORCH_EXT_DEVICE_PASS
  atomicMax(cell, value);
#else
  *cell = value;
#endif
}

TORCH_EXT_HOST_DEVICE inline void add_to(Word64* cell, Word64 value) {
#ifdef TORCH_EXT_DEVICE_PASS
  atomicAdd(cell, value);
#else
  *cell += value;
#endif
}

// A word that is greater when the float is, greatest for NaN, and never 0.
TORCH_EXT_HOST_DEVICE inline uint32_t ordered(float value) {
  const auto bits = bit_cast<uint32_t>(value + 0.0F);  // which makes the two zeros one
  return is_nan(value) ? UINT32_MAX
                       : bits ^ (static_cast<int32_t>(bits) < 0 ? UINT32_MAX : 1U << 31);
}

TORCH_EXT_HOST_DEVICE inline float from_ordered(uint32_t word) {
  return bit_cast<float>(word ^ (static_cast<int32_t>(word) < 0 ? 1U << 31 : UINT32_MAX));
}

TORCH_EXT_HOST_DEVICE inline double power_of_two(int exponent) {
  return bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

struct ClearWord {
  Word64* words;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const { words[i] = 0; }
};

// An element of src, and where it goes.
struct Term {
  int64_t element;
  int64_t entry;
  int64_t cell;
  float value;
};

template <typename T>
struct Operands {
  const T* src;
  Targets targets;
  Divisor width;
  // A term is at most 2 to this power in fixed point, so that no sum overflows.
  int term_bits;
  T* out;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t cells() const { return targets.size * width.value(); }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE float value_of(int64_t element) const {
    return static_cast<float>(load_read_only(src + element));
  }
};

// What the steps share. A cell is an element of the result. Its words are cleared before use.
template <typename T>
struct Cells : Operands<T> {
  Word64* words;
  uint32_t* peaks;
};

// A sum has two words. A term that is near the largest of all fits the first exactly, on a scale
// that all cells share, and so costs one atomic. The few others go to the second, on the scale of
// the largest of them in that cell: its peak, which is an exponent. A peak may also say that a term
// is not finite, and the word then counts the infinities of each sign.
struct FixedSum {
  static constexpr uint32_t kInfinite = 255;
  static constexpr uint32_t kNan = 256;
  static constexpr int kBias = 126;  // a float is below 2^(exponent - kBias)
  static constexpr int kFloatBits = 24;

  // Two for each cell, then half of one for each peak and for the top.
  static int64_t words_for(int64_t cells) { return 2 * cells + ceil_div(cells + 1, 2); }

  // These work on the bits, since a CPU loop that compares floats does not vectorise.
  TORCH_EXT_HOST_DEVICE static uint32_t magnitude_of(float value) {
    return bit_cast<uint32_t>(value) & INT32_MAX;
  }
  TORCH_EXT_HOST_DEVICE static uint32_t exponent_of(float value) {
    const uint32_t magnitude = magnitude_of(value);
    return (magnitude >> 23) + (magnitude > kInfinite << 23 ? kNan - kInfinite : 0);
  }
  // 0 for a value that is not finite.
  TORCH_EXT_HOST_DEVICE static uint32_t finite_exponent_of(float value) {
    const uint32_t exponent = magnitude_of(value) >> 23;
    return exponent * static_cast<uint32_t>(exponent < kInfinite);
  }

  struct Scale {
    int term_bits;
    uint32_t top;  // the largest finite exponent

    // Of a term that fits the first word exactly.
    [[nodiscard]] TORCH_EXT_HOST_DEVICE int least_large_exponent() const {
      return static_cast<int>(top) - (term_bits - kFloatBits);
    }
    // Whether a term is for the second word. The subtraction wraps for a 0, which is not.
    [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_other(float value) const {
      const int least = least_large_exponent();
      const uint32_t small_ones = least > 0 ? (least << 23) - 1 : 0;
      const uint32_t magnitude = magnitude_of(value);
      return (magnitude - 1 < small_ones) | (magnitude >= kInfinite << 23);
    }
    [[nodiscard]] TORCH_EXT_HOST_DEVICE Word64 fixed(float value, uint32_t peak) const {
      return std::llrint(value * power_of_two(term_bits + kBias - static_cast<int>(peak)));
    }
    [[nodiscard]] TORCH_EXT_HOST_DEVICE double unfixed(Word64 word, uint32_t peak) const {
      return static_cast<double>(static_cast<int64_t>(word)) *
             power_of_two(static_cast<int>(peak) - kBias - term_bits);
    }
    [[nodiscard]] TORCH_EXT_HOST_DEVICE Word64 word_of_other(float value, uint32_t peak) const {
      if (peak < kInfinite) return fixed(value, peak);
      if (std::abs(value) != INFINITY) return 0;
      return value > 0 ? 1 : Word64{1} << 32;
    }
    [[nodiscard]] TORCH_EXT_HOST_DEVICE float total(Word64 large, Word64 word,
                                                    uint32_t peak) const {
      auto sum = static_cast<float>(unfixed(large, top) + unfixed(word, peak));
      if (peak == kInfinite) {
        sum = (static_cast<uint32_t>(word) != 0 ? INFINITY : 0) - (word >> 32 != 0 ? INFINITY : 0);
      }
      return peak == kNan ? NAN : sum;
    }
  };

  template <typename T>
  struct Sums : Cells<T> {
    Word64* large_terms;
    uint32_t* top;

    [[nodiscard]] TORCH_EXT_HOST_DEVICE Scale scale() const { return {this->term_bits, *top}; }
  };

  template <typename T>
  struct FindTop : Sums<T> {
    // Each step takes several elements, or a GPU would have too few loads under way.
    static constexpr int kElements = 8;

    int64_t elements;

    [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t steps() const {
      return ceil_div(elements, kElements);
    }
    TORCH_EXT_HOST_DEVICE void operator()(int64_t step) const {
      uint32_t largest = 0;
      TORCH_EXT_UNROLL
      for (int k = 0; k < kElements; ++k) {
        const float value = this->value_of(lesser(step + k * steps(), elements - 1));
        largest = greater(largest, finite_exponent_of(value));
      }
      raise_to(this->top, largest);
    }
  };

  template <typename T>
  struct AddLarge : Sums<T> {
    TORCH_EXT_HOST_DEVICE void operator()(const Term& term) const {
      const Scale scale = this->scale();
      if (scale.is_other(term.value)) {
        raise_to(this->peaks + term.cell, exponent_of(term.value));
      } else if (term.value != 0) {  // after a ReLU, that spares half of the atomics
        add_to(this->large_terms + term.cell, scale.fixed(term.value, scale.top));
      }
    }
  };

  template <typename T>
  struct AddOthers : Sums<T> {
    [[nodiscard]] TORCH_EXT_HOST_DEVICE bool skips(float value) const {
      return !this->scale().is_other(value);
    }

    TORCH_EXT_HOST_DEVICE void operator()(const Term& term) const {
      add_to(this->words + term.cell,
             this->scale().word_of_other(term.value, this->peaks[term.cell]));
    }
  };

  template <typename T>
  struct Finish : Sums<T> {
    TORCH_EXT_HOST_DEVICE void operator()(int64_t cell) const {
      this->out[cell] = static_cast<T>(
          this->scale().total(this->large_terms[cell], this->words[cell], this->peaks[cell]));
    }
  };
};

// A softmax's peak is the largest score, so its terms are at most 1.
struct FixedSoftmax {
  template <typename T>
  struct FindPeaks : Cells<T> {
    TORCH_EXT_HOST_DEVICE void operator()(const Term& term) const {
      raise_to(this->peaks + term.cell, ordered(term.value));
    }
  };

  // Such a step is also given the exponential of below_peak(term), which a CPU takes in vectors.
  template <typename T>
  struct WithPowers : Cells<T> {
    [[nodiscard]] TORCH_EXT_HOST_DEVICE float peak_of(const Term& term) const {
      return from_ordered(this->peaks[term.cell]);
    }
    [[nodiscard]] TORCH_EXT_HOST_DEVICE float below_peak(const Term& term) const {
      return term.value - peak_of(term);
    }
  };

  template <typename T>
  struct Add : WithPowers<T> {
    TORCH_EXT_HOST_DEVICE void operator()(const Term& term, float power) const {
      if (power > 0)
        add_to(this->words + term.cell, std::llrint(power * power_of_two(this->term_bits)));
    }
  };

  // As in segment_softmax, scores that are all -inf give 0, and one of +inf or NaN spoils the rest.
  template <typename T>
  struct Finish : WithPowers<T> {
    TORCH_EXT_HOST_DEVICE void operator()(const Term& term, float power) const {
      const auto word = static_cast<int64_t>(this->words[term.cell]);
      const float sum =
          static_cast<float>(word) * static_cast<float>(power_of_two(-this->term_bits));
      this->out[term.element] = static_cast<T>(this->peak_of(term) == -INFINITY ? 0 : power / sum);
    }
  };
};

template <typename Step>
concept TakesPowers = requires(Step step, Term term) { step.below_peak(term); };

// Such a step has no use for most terms, whose index then need not be read.
template <typename Step>
concept SkipsTerms = requires(Step step) { step.skips(0.0F); };

// The value goes above the entry in one word, and of equal values the first entry is the greatest.
// The lowest bit is the value's own sign, which tells the two zeros apart.
struct PackedExtreme {
  template <typename T>
  struct Compare : Cells<T> {
    float sign;

    TORCH_EXT_HOST_DEVICE void operator()(const Term& term) const {
      const uint32_t low =
          ~static_cast<uint32_t>(term.entry) << 1 | bit_cast<uint32_t>(term.value) >> 31;
      raise_to(this->words + term.cell, Word64{ordered(sign * term.value)} << 32 | low);
    }
  };

  // The words are the memory of the positions, which replace them.
  template <typename T>
  struct Finish : Cells<T> {
    int64_t count;

    TORCH_EXT_HOST_DEVICE void operator()(int64_t cell) const {
      const Word64 word = this->words[cell];
      const auto low = static_cast<uint32_t>(word);
      const float value = std::copysign(from_ordered(word >> 32), bit_cast<float>(low << 31));
      this->out[cell] = static_cast<T>(pick(word == 0, 0.0F, value));
      this->words[cell] = word == 0 ? count : ~low >> 1;
    }
  };
};

}  // namespace torch_ext::ops
