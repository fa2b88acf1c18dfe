// The passes that several families share, so that each is compiled once.
#pragma once

#include <cstdint>

#include "core/launcher.h"
#include "core/workspace.h"
#include "engine/messages.h"
#include "engine/pass.h"

namespace torch_ext::ops {

enum class Reduction : uint8_t { kSum, kMean, kMax, kMin };

struct WeightedReduction {
  Reduction reduction;
  DType dtype;
  const void* x;
  const void* weights;  // null means ones
  void* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const WeightedSource<T> message{static_cast<const T*>(x), static_cast<const T*>(weights)};
    const auto reduce = [&](auto reducer) {
      engine.reduce(weights != nullptr ? pass : pass.without_ids(), message, reducer,
                    static_cast<T*>(out));
    };
    if (reduction == Reduction::kSum) {
      reduce(Sum<T>{});
    } else if (reduction == Reduction::kMean) {
      reduce(Mean<T>{});
    } else {
      reduce(Extreme<T>{reduction == Reduction::kMax ? 1.0F : -1.0F});
    }
  }
};

struct RowAddition {
  DType dtype;
  const void* by_source;
  const void* by_row;
  float sign;
  void* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const SourcePlusRow<T> message{static_cast<const T*>(by_source), static_cast<const T*>(by_row),
                                   sign};
    engine.map(pass, message, static_cast<T*>(out));
  }
};

namespace cpu {
void reduce_weighted(const WeightedReduction& job, const Pass& pass, Workspace& workspace);
void add_rows(const RowAddition& job, const Pass& pass, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_reduce_weighted(const WeightedReduction& job, const Pass& pass,
                                               Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_add_rows(const RowAddition& job, const Pass& pass,
                                        Workspace& workspace, StreamHandle stream);

}  // namespace torch_ext::ops
