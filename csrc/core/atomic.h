// Atomics on integers, the same on the host and the device.
#pragma once

#include <cstdint>
#include <type_traits>

#include "torch_ext/platform.h"

namespace torch_ext::ops {

// Leaves the smaller of the two in the slot, and returns what the slot held.
template <typename Word>
TORCH_EXT_HOST_DEVICE Word keep_smaller(Word* slot, Word word) {
  static_assert(std::is_same_v<Word, uint32_t> || std::is_same_v<Word, uint64_t>);
#ifdef TORCH_EXT_DEVICE_PASS
  using Native = std::conditional_t<sizeof(Word) == 4, unsigned, unsigned long long>;
  return atomicMin(reinterpret_cast<Native*>(slot), Native{word});
#else
  Word held = __atomic_load_n(slot, __ATOMIC_RELAXED);
  while (word < held && !__atomic_compare_exchange_n(slot, &held, word, true, __ATOMIC_RELAXED,
                                                     __ATOMIC_RELAXED)) {
  }
  return held;
#endif
}

// Returns what the slot held.
template <typename Integer>
TORCH_EXT_HOST_DEVICE Integer add_to(Integer* slot, Integer amount) {
#ifdef TORCH_EXT_DEVICE_PASS
  using Native = std::conditional_t<sizeof(Integer) == 4, unsigned, unsigned long long>;
  return atomicAdd(reinterpret_cast<Native*>(slot), static_cast<Native>(amount));
#else
  return __atomic_fetch_add(slot, amount, __ATOMIC_RELAXED);
#endif
}

}  // namespace torch_ext::ops
