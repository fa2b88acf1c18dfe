// A loop, as an algorithm hands it to either device.
#pragma once

#include <cstdint>

namespace torch_ext::ops {

// Up to this count, a launch costs the host more than a loop costs a GPU.
inline constexpr int64_t kShortLoop = 1 << 19;

// Calls step(i) on each i below `count`, in any order.
template <typename Step>
struct Loop {
  int64_t count;
  Step step;
};

template <typename Step>
Loop(int64_t, Step) -> Loop<Step>;

}  // namespace torch_ext::ops
