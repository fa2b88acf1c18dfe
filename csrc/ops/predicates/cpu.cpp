#pragma once

#include <cstdint>

#include "ops/common/simd.h"
#include "ops/predicates/kernel.h"

namespace torch_ext::ops::cpu {

template <typename Test, typename T>
bool stretch_passes(const T* first, int64_t count, int64_t stride) {
  decltype(Test::fault(T{})) faults = 0;
  for (int64_t i = 0; i < count; ++i) faults |= Test::fault(first[i * stride]);
  return faults == 0;
}

// Elements [begin, end) of the region.
template <typename Test>
bool passes(const Region& region, int64_t begin, int64_t end) {
  bool passed = true;
  region.layout.for_each_stretch(begin, end, [&](int64_t offset, int64_t count, int64_t stride) {
    const auto* first = static_cast<const typename Test::Element*>(region.data) + offset;
    passed &= stride == 1 ? with_wide_vectors([=] { return stretch_passes<Test>(first, count, 1); })
                          : stretch_passes<Test>(first, count, stride);
  });
  return passed;
}

}  // namespace torch_ext::ops::cpu
