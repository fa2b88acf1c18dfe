// Which entry gives each element of a maximum or minimum.
#pragma once

#include "core/launcher.h"
#include "core/workspace.h"
#include "engine/messages.h"
#include "engine/pass.h"

namespace torch_ext::ops {

struct WinnerSearch {
  bool of_min;
  DType dtype;
  const void* x;
  const void* weights;  // null means ones
  uint32_t* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const WeightedSource<T> message{static_cast<const T*>(x), static_cast<const T*>(weights)};
    engine.reduce(pass, message, Winner<T>{of_min ? -1.0F : 1.0F}, out);
  }
};

namespace cpu {
void find_winners(const WinnerSearch& job, const Pass& pass, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_find_winners(const WinnerSearch& job, const Pass& pass,
                                            Workspace& workspace, StreamHandle stream);

}  // namespace torch_ext::ops
