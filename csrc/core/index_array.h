// Indices of either width. A uniform branch a load costs less than a kernel for each mix of widths,
// and far less than converting a graph on every call.
#pragma once

#include <cstdint>

#include "torch_ext/kernel/access.h"

namespace torch_ext::ops {

struct IndexArray {
  const void* data = nullptr;
  bool is_int64 = false;

  TORCH_EXT_HOST_DEVICE int64_t operator[](int64_t i) const {
    return is_int64 ? load_read_only(static_cast<const int64_t*>(data) + i)
                    : load_read_only(static_cast<const int32_t*>(data) + i);
  }

  [[nodiscard]] const void* address(int64_t i) const {
    return static_cast<const char*>(data) + i * (is_int64 ? 8 : 4);
  }
};

struct MutableIndexArray {
  void* data = nullptr;
  bool is_int64 = false;

  TORCH_EXT_HOST_DEVICE void store(int64_t i, int64_t value) const {
    if (is_int64) {
      static_cast<int64_t*>(data)[i] = value;
    } else {
      static_cast<int32_t*>(data)[i] = static_cast<int32_t>(value);
    }
  }
};

}  // namespace torch_ext::ops
