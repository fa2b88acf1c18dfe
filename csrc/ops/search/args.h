// One call of a sorted search.
#pragma once

#include <cstdint>

#include "core/index_array.h"
#include "core/layout.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

enum class SearchKind : uint8_t { kLowerBound, kUpperBound, kExact };

// Contiguous keys [rows, length], and values and results [rows, per_row].
struct SearchArgs {
  SearchKind kind;
  const void* keys;
  DType key_dtype;
  int64_t rows;
  int64_t length;
  IndexArray sorter;  // if not null, the order of each row's keys; not for kExact
  const void* values;
  DType value_dtype;
  Divisor per_row;
  void* results;
  bool int32_results;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t queries() const { return rows * per_row.value(); }

  template <typename Key>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE const Key* row(int64_t index) const {
    return static_cast<const Key*>(keys) + index * length;
  }
};

}  // namespace torch_ext::ops
