#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/common/simd.h"
#include "ops/fill/kernel.h"

namespace torch_ext::ops::cpu {

// Elements [begin, end) of the layout.
template <typename T>
void fill(const FillArgs& args, int64_t begin, int64_t end) {
  const T value = args.value.as<T>();
  args.layout.for_each_stretch(begin, end, [&](int64_t offset, int64_t count, int64_t stride) {
    T* first = static_cast<T*>(args.data) + offset;
    if (stride == 1) {
      with_wide_vectors([=] { std::fill_n(first, count, value); });
    } else {
      for (int64_t i = 0; i < count; ++i) first[i * stride] = value;
    }
  });
}

}  // namespace torch_ext::ops::cpu
