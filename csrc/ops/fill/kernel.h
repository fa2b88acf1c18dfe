// Setting every element to one value.
#pragma once

#include <cstdint>

#include "core/element.h"
#include "core/launcher.h"
#include "core/layout.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

struct FillArgs {
  void* data;
  DType dtype;
  Layout layout;
  ElementBits value;
};

namespace cpu {
void fill(const FillArgs& args);
}

TORCH_EXT_LAUNCHER void launch_fill(const FillArgs& args, StreamHandle stream);

}  // namespace torch_ext::ops
