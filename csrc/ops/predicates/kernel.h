// Whether every element of some tensors passes a test.
#pragma once

#include <cstdint>
#include <span>

#include "ops/common/layout.h"
#include "torch_ext/kernel/dispatch.h"
#include "torch_ext/kernel/predicates.h"

namespace torch_ext::ops {

using detail::Finite;
using detail::NonZero;

struct Region {
  const void* data;
  DType dtype;
  Layout layout;
};

// Regions of bytes.
void launch_all_true(std::span<const Region> regions, bool* result, StreamHandle stream);

// Regions of any floats.
void launch_all_finite(std::span<const Region> regions, bool* result, StreamHandle stream);

}  // namespace torch_ext::ops
