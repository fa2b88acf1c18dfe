// The steps that a GPU takes for a scatter of float32 by atomics, one element after another.
#include <vector>

#include "ops/scatter/kernel.h"

namespace torch_ext::ops {
namespace {

class Memory final : public Workspace {
  void* allocate(int64_t bytes) override {
    return taken_.emplace_back(bytes / sizeof(Word64), ~Word64{0}).data();
  }

  std::vector<std::vector<Word64>> taken_;
};

struct InTurn {
  Workspace& workspace;

  void sum(const auto& operands, int64_t entries) const {
    sum_in_stages(take_sums(operands, workspace), entries * operands.width.value(), *this);
  }

  static void run(const auto&... stages) { (take(stages), ...); }

  template <typename Step>
  static void take(const Loop<Step>& stage) {
    for (int64_t i = 0; i < stage.count; ++i) stage.step(i);
  }

  template <typename Step>
  static void take(const OnTerms<Step>& stage) {
    const Step& step = stage.step;
    const int64_t width = step.width.value();
    for (int64_t element = 0; element < stage.elements; ++element) {
      const int64_t entry = element / width;
      const Term term{element, entry, step.targets.index[entry] * width + element % width,
                      step.value_of(element)};
      if constexpr (TakesPowers<Step>) {
        step(term, exp_up_to_0(step.below_peak(term)));
      } else if constexpr (SkipsTerms<Step>) {
        if (!step.skips(term.value)) step(term);
      } else {
        step(term);
      }
    }
  }
};

}  // namespace

extern "C" void scatter_in_turn(int kind, const float* src, const int64_t* index, int size,
                                int count, int width, float* out, int64_t* positions) {
  Memory memory;
  const AtomicScatter job{static_cast<AtomicScatter::Kind>(kind),
                          DType::kFloat32,
                          src,
                          {{index, true}, size},
                          count,
                          width,
                          out,
                          positions};
  job.run(memory, InTurn{memory});
}

}  // namespace torch_ext::ops
