// Runs the steps of atomic.h on one CPU thread.
#pragma once

#include <cstring>
#include <tuple>

#include "core/simd.h"
#include "ops/scatter/kernel.h"

namespace torch_ext::ops::cpu {

// Those in which a step visits a cell for most terms.
template <typename T>
auto busy_arrays(const Cells<T>& step) {
  return std::tuple(step.words, step.peaks);
}
template <typename T>
auto busy_arrays(const FixedSum::Sums<T>& step) {
  return std::tuple(step.large_terms);
}
template <typename T>
auto busy_arrays(const PackedExtreme::Compare<T>& step) {
  return std::tuple(step.words);
}

// Some consecutive entries. A column has one feature.
template <bool IsColumn, typename Step>
struct Batch {
  static constexpr int kEntries = 64;
  // Entries from a prefetch to its use.
  static constexpr int kAhead = 24;

  const Step& step;
  int64_t first;
  int count;
  int64_t last_of_all;

  void run() const {
    if (skips_all()) return;
    if constexpr (TakesPowers<Step>) {
      float powers[kEntries * kWidestForAtomics];
      for_each_term<true>([&](int i, const Term& term) { powers[i] = step.below_peak(term); });
      for (int i = 0; i < count * width(); ++i) powers[i] = exp_up_to_0(powers[i]);
      for_each_term<false>([&](int i, const Term& term) { step(term, powers[i]); });
    } else {
      for_each_term<true>([&](int /*i*/, const Term& term) {
        if (!step.skips(term.value)) step(term);
      });
    }
  }

 private:
  [[nodiscard]] int width() const { return IsColumn ? 1 : static_cast<int>(step.width.value()); }

  [[nodiscard]] bool skips_all() const {
    int all = 1;
    for (int i = 0; i < count * width(); ++i) all &= step.skips(step.value_of(first * width() + i));
    return all != 0;
  }

  template <bool Prefetches>
  void for_each_term(const auto& visit) const {
    for (int i = 0; i < count; ++i) {
      const int64_t entry = first + i;
      if (Prefetches) prefetch(step.targets.index[lesser(entry + kAhead, last_of_all)]);
      const int64_t target = step.targets.index[entry];
      if (!step.targets.expect(target, entry)) continue;
      for (int f = 0; f < width(); ++f) {
        const int64_t element = entry * width() + f;
        visit(i * width() + f, Term{element, entry, target * width() + f, step.value_of(element)});
      }
    }
  }

  // The target has not been checked yet.
  void prefetch(uint64_t target) const {
    const uint64_t cell = lesser<uint64_t>(target, step.targets.size) * width();
    std::apply([&](const auto*... arrays) { (__builtin_prefetch(arrays + cell), ...); },
               busy_arrays(step));
  }
};

// Each loop has a copy of its step, which its stores cannot alias.
struct OneThread {
  static void clear(void* memory, int64_t bytes) {
    if (bytes > 0) std::memset(memory, 0, bytes);
  }

  static void for_each(int64_t count, const auto step) {
    with_wide_vectors([&] {
      for (int64_t i = 0; i < count; ++i) step(i);
    });
  }

  // In order, so that it vectorises.
  template <typename T>
  static void for_each(int64_t /*count*/, const FixedSum::FindTop<T> step) {
    *step.top = with_wide_vectors([&] {
      uint32_t top = 0;
      for (int64_t i = 0; i < step.elements; ++i) top = greater(top, step.finite_exponent_of(i));
      return top;
    });
  }

  static void for_each_term(int64_t elements, const auto& step) {
    const int64_t width = step.width.value();
    width == 1 ? in_batches<true>(elements, step) : in_batches<false>(elements / width, step);
  }

 private:
  template <bool IsColumn, typename Step>
  static void in_batches(int64_t entries, const Step& given) {
    with_wide_vectors([&] {
      using Entries = Batch<IsColumn, Step>;
      const Step step = given;
      for (int64_t first = 0; first < entries; first += Entries::kEntries) {
        const auto count = static_cast<int>(lesser<int64_t>(entries - first, Entries::kEntries));
        Entries{step, first, count, entries - 1}.run();
      }
    });
  }
};

}  // namespace torch_ext::ops::cpu
