// Setting every element to one value.
#pragma once

#include <cstdint>

#include "ops/common/element.h"
#include "ops/common/layout.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

struct FillArgs {
  void* data;
  DType dtype;
  Layout layout;
  ElementBits value;
};

void launch_fill(const FillArgs& args, StreamHandle stream);

}  // namespace torch_ext::ops
