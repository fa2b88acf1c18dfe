// Fused attention: a score functor (scores.h) in the engine's reduce pass, forward and backward.
#pragma once

#include "core/launcher.h"
#include "core/workspace.h"
#include "ops/attention/backward.h"

namespace torch_ext::ops {

template <typename Score, typename Engine>
void sweep(const AttentionJob& job, const Pass& pass, const Engine& engine) {
  const auto reduce = [&]<typename Message>(const Message& message) {
    engine.reduce(pass, message, typename Message::Reducer(job));
  };
  if (job.sweep == Sweep::kForward) {
    reduce(Attending<Score>(job));
  } else if (job.sweep == Sweep::kByColumn) {
    reduce(std::conditional_t<Score::kHasEdge, ByColumnWithEdge<Score>, ByColumn<Score>>(job));
  } else if constexpr (Score::kIsAdditive) {
    engine.for_each_head(pass, RowGradientFromKept<typename Score::Element>(job, pass));
  } else {
    reduce(ByRow<Score>(job));
  }
}

// A GATConv's a_col and a_row, from one reading of its features. Only those are not accumulators.
struct NodeScores {
  DType dtype;
  const void* h;
  const void* att_source;
  const void* att_target;
  void* of_source;
  void* of_target;

  template <typename T, typename Float = Accumulator<T>>
  struct Step {
    int64_t width;
    const T* h;
    const Float* att_source;
    const Float* att_target;
    Float* of_source;
    Float* of_target;

    TORCH_EXT_HOST_DEVICE void operator()(int64_t cell, int64_t head, const auto& lanes) const {
      const Two<Float> scores = lanes.sum([&](int i) {
        const Two<Float> att{att_source[head * width + i], att_target[head * width + i]};
        return att * Float(h[cell * width + i]);
      });
      if (!lanes.is_first()) return;
      of_source[cell] = scores.first;
      of_target[cell] = scores.second;
    }
  };

  template <typename T, typename Float = Accumulator<T>>
  void run_as(const Pass& pass, const auto& engine) const {
    engine.for_each_head(
        pass, Step<T>{pass.head_width, static_cast<const T*>(h),
                      static_cast<const Float*>(att_source), static_cast<const Float*>(att_target),
                      static_cast<Float*>(of_source), static_cast<Float*>(of_target)});
  }
};

// Dropout's factor for each of the first `count` cells, in accumulators.
struct DropoutFactors {
  DType dtype;
  Dropout dropout;
  int64_t count;
  void* out;
};

namespace cpu {
// These five take no half precision. Converting each tensor once is faster than at every entry.
void attend_dot(const AttentionJob& job, const Pass& pass, Workspace& workspace);
void attend_dot_with_edge(const AttentionJob& job, const Pass& pass, Workspace& workspace);
void attend_gat(const AttentionJob& job, const Pass& pass, Workspace& workspace);
void attend_gatv2(const AttentionJob& job, const Pass& pass, Workspace& workspace);
void attend_gatv2_with_edge(const AttentionJob& job, const Pass& pass, Workspace& workspace);

void score_nodes(const NodeScores& job, const Pass& pass, Workspace& workspace);
void fill_dropout_factors(const DropoutFactors& job);
}  // namespace cpu

// The first five have a file each, so that a first call compiles only its own kernels.
using AttentionLauncher = void(const AttentionJob& job, const Pass& pass, Workspace& workspace,
                               StreamHandle stream);
TORCH_EXT_LAUNCHER AttentionLauncher launch_attend_dot;
TORCH_EXT_LAUNCHER AttentionLauncher launch_attend_dot_with_edge;
TORCH_EXT_LAUNCHER AttentionLauncher launch_attend_gat;
TORCH_EXT_LAUNCHER AttentionLauncher launch_attend_gatv2;
TORCH_EXT_LAUNCHER AttentionLauncher launch_attend_gatv2_with_edge;

TORCH_EXT_LAUNCHER void launch_score_nodes(const NodeScores& job, const Pass& pass,
                                           Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_fill_dropout_factors(const DropoutFactors& job, StreamHandle stream);

}  // namespace torch_ext::ops
