// Runs the steps of atomic.h on a CPU: a sum as cpu_sum.h does, and the rest on one thread.
#pragma once

#include <algorithm>
#include <tuple>

#include "core/simd.h"
#include "ops/scatter/cpu_sum.h"
#include "ops/scatter/kernel.h"

namespace torch_ext::ops::cpu {

// Those in which a step visits a cell for most terms.
template <typename T>
auto busy_arrays(const Cells<T>& step) {
  return std::tuple(step.words, step.peaks);
}
template <typename T>
auto busy_arrays(const PackedExtreme::Compare<T>& step) {
  return std::tuple(step.words);
}

// Some consecutive entries. A column has one feature.
template <bool IsColumn, typename Step>
struct Batch {
  static constexpr int kEntries = 64;

  const Step& step;
  int64_t first;
  int count;
  int64_t last_of_all;

  void run() const {
    if constexpr (TakesPowers<Step>) {
      float powers[kEntries * kWidestForAtomics];
      for_each_term<true>([&](int i, const Term& term) { powers[i] = step.below_peak(term); });
      for (int i = 0; i < count * width(); ++i) powers[i] = exp_up_to_0(powers[i]);
      for_each_term<false>([&](int i, const Term& term) { step(term, powers[i]); });
    } else {
      for_each_term<true>([&](int /*i*/, const Term& term) { step(term); });
    }
  }

 private:
  [[nodiscard]] int width() const { return IsColumn ? 1 : static_cast<int>(step.width.value()); }

  template <bool Prefetches>
  void for_each_term(const auto& visit) const {
    for (int i = 0; i < count; ++i) {
      const int64_t entry = first + i;
      if (Prefetches) prefetch(step.targets.index[lesser(entry + kScatterAhead, last_of_all)]);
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
struct AtomicSteps {
  static constexpr bool kHasOwnSum = true;

  template <typename T>
  static void sum(const FixedSum::Sums<T>& sums, int64_t entries, Workspace& workspace) {
    ThreadedSum<T>(sums, entries, workspace).run();
  }

  static void run(const auto&... stages) { (run_stage(stages), ...); }

 private:
  static void run_stage(const Clear& clear) { std::fill_n(clear.words, clear.count, 0); }

  template <typename Step>
  static void run_stage(const OnIndices<Step> stage) {
    with_wide_vectors([&] {
      for (int64_t i = 0; i < stage.count; ++i) stage.step(i);
    });
  }

  template <typename Step>
  static void run_stage(const OnTerms<Step>& stage) {
    const auto& [elements, step] = stage;
    const int64_t width = step.width.value();
    width == 1 ? in_batches<true>(elements, step) : in_batches<false>(elements / width, step);
  }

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
