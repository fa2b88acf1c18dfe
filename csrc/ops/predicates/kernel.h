// Whether every element of some tensors passes a test.
#pragma once

#include <cstdint>
#include <span>

#include "core/launcher.h"
#include "core/layout.h"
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

// all_true takes regions of bytes, and all_finite regions of any floats.

namespace cpu {
void all_true(std::span<const Region> regions, bool* result);
void all_finite(std::span<const Region> regions, bool* result);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_all_true(std::span<const Region> regions, bool* result,
                                        StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_all_finite(std::span<const Region> regions, bool* result,
                                          StreamHandle stream);

}  // namespace torch_ext::ops
