// Binary search, the same on the host and the device.
#pragma once

#include "torch_ext/platform.h"

namespace torch_ext {

// The first index in [begin, end) at which `is_before(index)` is false, or `end`. Stays in range
// whatever the predicate answers.
template <typename Index, typename IsBefore>
TORCH_EXT_HOST_DEVICE Index partition_point(Index begin, Index end, const IsBefore& is_before) {
  while (begin < end) {
    const Index middle = begin + (end - begin) / 2;
    if (is_before(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

}  // namespace torch_ext
