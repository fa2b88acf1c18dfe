// Runs the steps of atomic.h on a CPU, for rows of one width. A sum has its own way, in cpu_sum.h.
#pragma once

#include <functional>

#include "ops/scatter/cpu_parts.h"
#include "ops/scatter/cpu_sum.h"
#include "ops/scatter/kernel.h"

namespace torch_ext::ops::cpu {

template <int Width>
class AtomicSteps {
 public:
  AtomicSteps(const AtomicScatter& job, Workspace& workspace)
      : workspace_(workspace), parts_(job.count, Width, job.targets.size * Width, workspace) {}

  template <typename T>
  void sum(const Operands<T>& operands, int64_t /*entries*/) const {
    SumInParts<T, Width>(take_sums(operands, workspace_), parts_).run();
  }

  // Each fold clears the cells that it writes. A step runs on all terms or on all cells, so the
  // stages' own counts are not read.
  void run(const Loop<ClearWord>& /*clear*/, const auto&... stages) const {
    (run_step(stages.step), ...);
  }

 private:
  template <typename T>
  void run_step(const PackedExtreme::Compare<T>& step) const {
    fold(step, &Cells<T>::words, kGreater);
  }

  template <typename T>
  void run_step(const PackedExtreme::Finish<T>& step) const {
    for_each_cell(parts_.cells(), step);
  }

  template <typename T>
  void run_step(const FixedSoftmax::FindPeaks<T>& step) const {
    fold(step, &Cells<T>::peaks, kGreater);
  }

  template <typename T>
  void run_step(const FixedSoftmax::Add<T>& step) const {
    fold(step, &Cells<T>::words, std::plus());
  }

  // It only reads the cells, so any number of threads can share them.
  template <typename T>
  void run_step(const FixedSoftmax::Finish<T>& step) const {
    parallel_for(parts_.entries(), kStreamingGrain / Width, [&](int64_t begin, int64_t end) {
      take_terms(step, &Cells<T>::words, begin, end);
    });
  }

  void fold(const auto& step, const auto written, const auto merge) const {
    parts_.fold(step.*written, merge, [&](auto* cells, int64_t begin, int64_t end) {
      auto own = step;
      own.*written = cells;
      take_terms(own, written, begin, end);
    });
  }

  // `array` is the member that points to the step's cells.
  template <typename Step>
  static void take_terms(const Step& step, const auto array, int64_t begin, int64_t end) {
    for_each_batch<Width>(begin, end, [step, cells = step.*array](const Batch<Width>& batch) {
      const auto for_each_term = [&](const auto& visit, const auto*... prefetched) {
        const auto visit_term = [&](int64_t i, int64_t entry, int64_t cell) {
          const int64_t element = batch.first_element() + i;
          visit(i, Term{element, entry, cell, step.value_of(element)});
        };
        batch.for_each(step.targets, visit_term, prefetched...);
      };
      if constexpr (TakesPowers<Step>) {
        float powers[Batch<Width>::kMostElements];
        for_each_term([&](int64_t i, const Term& term) { powers[i] = step.below_peak(term); },
                      cells, step.peaks);
        for (int i = 0; i < batch.elements(); ++i) powers[i] = exp_up_to_0(powers[i]);
        for_each_term([&](int64_t i, const Term& term) { step(term, powers[i]); });
      } else {
        for_each_term([&](int64_t /*i*/, const Term& term) { step(term); }, cells);
      }
    });
  }

  Workspace& workspace_;
  Parts parts_;
};

template <int Width = kWidestForAtomics>
void run_atomic_steps(const AtomicScatter& job, Workspace& workspace) {
  if constexpr (Width > 1) {
    if (job.width < Width) return run_atomic_steps<Width - 1>(job, workspace);
  }
  job.run(workspace, AtomicSteps<Width>(job, workspace));
}

}  // namespace torch_ext::ops::cpu
