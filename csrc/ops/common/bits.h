// Small things that steer code generation.
#pragma once

#include <cstdint>

#include "torch_ext/platform.h"

namespace torch_ext::ops {

using detail::trailing_zeros;

// Never a branch, which a search would mispredict every second time.
template <typename Position>
TORCH_EXT_HOST_DEVICE Position advance_if(bool condition, Position position, Position step) {
#ifdef TORCH_EXT_DEVICE_PASS
  if (condition) position += step;
  return position;
#else
  return position + (step & -static_cast<Position>(condition));
#endif
}

// Keeps nvcc from folding a pointer's own arithmetic into every address that is derived from it,
// which doubles the instructions of a search step.
template <typename T>
TORCH_EXT_HOST_DEVICE const T* computed_once(const T* pointer) {
#ifdef TORCH_EXT_DEVICE_PASS
  asm("" : "+l"(pointer));
#endif
  return pointer;
}

}  // namespace torch_ext::ops
