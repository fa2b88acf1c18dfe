// The `index` of a scatter or a gather, which is checked as it is read.
#pragma once

#include <cstdint>

#include "core/index_array.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

struct Targets {
  IndexArray index;
  int64_t size;

  // A negative target wraps, so one comparison does for both ends.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool allow(int64_t target) const {
    return static_cast<uint64_t>(target) < static_cast<uint64_t>(size);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool expect(int64_t target, int64_t i) const {
    return TORCH_EXT_EXPECT(allow(target),
                            "torch_ext: index[%lld] is %lld, out of range for a dim_size of %lld",
                            i, target, size);
  }
};

}  // namespace torch_ext::ops
