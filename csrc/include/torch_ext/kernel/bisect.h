// Binary search, the same on the host and the device.
#pragma once

#include <type_traits>

#include "torch_ext/kernel/dispatch.h"

namespace torch_ext {

// The first index in [begin, end) at which `is_before(index)` is false, or `end`. Stays in range
// whatever the predicate answers. On the host, the predicate may be host code.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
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

namespace detail {

// Ascending, with NaN last.
template <typename Key>
TORCH_EXT_HOST_DEVICE bool sorts_before(const Key& a, const Key& b) {
  if constexpr (std::is_floating_point_v<Accumulator<Key>>) {
    return !is_nan(Accumulator<Key>{a}) && !(a >= b);
  } else {
    return a < b;
  }
}

}  // namespace detail

// Over `count` ascending keys. The result has the type of `count`. The value must have the keys'
// type, so that no conversion can round it unseen.

// The first index whose key is >= `value`.
template <typename Key, typename Index>
TORCH_EXT_HOST_DEVICE Index lower_bound(const Key* keys, Index count, const Key& value) {
  return partition_point<Index>(0, count,
                                [&](Index i) { return detail::sorts_before(keys[i], value); });
}

// The first index whose key is > `value`.
template <typename Key, typename Index>
TORCH_EXT_HOST_DEVICE Index upper_bound(const Key* keys, Index count, const Key& value) {
  return partition_point<Index>(0, count,
                                [&](Index i) { return !detail::sorts_before(value, keys[i]); });
}

// The first index whose key equals `value`, or else `count`.
template <typename Key, typename Index>
TORCH_EXT_HOST_DEVICE Index binary_search(const Key* keys, Index count, const Key& value) {
  const Index index = torch_ext::lower_bound(keys, count, value);
  return index < count && keys[index] == value ? index : count;
}

}  // namespace torch_ext
