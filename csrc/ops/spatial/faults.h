// What can be wrong with coordinates, batches and cells, which only the kernels see. An op that
// waits for its result's size anyway reads the first fault with it, and raises an ordinary error.
#pragma once

#include <cstdint>

#include "core/atomic.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

// A cause comes before what it may lead to.
enum class Fault : uint8_t {
  kGraphOutOfRange,
  kBatchDescends,
  kQueryBatchDescends,
  kPointNotFinite,
  kQueryNotFinite,
  kCellNotFinite,
  kCellSingular,
  kTooManyImages,
  kFarFromCell,
  kNoCandidates,
  kTooManyPairs,
};

// As TORCH_EXT_EXPECT does: an exception on the host, and an assert on the device.
TORCH_EXT_HOST_DEVICE inline void announce(Fault fault, int64_t at) {
  const auto say = [&](Fault which, const char* message) {
    static_cast<void>(TORCH_EXT_EXPECT(fault != which, message, at));
  };
  say(Fault::kGraphOutOfRange,
      "torch_ext: batch[%lld] is out of range. It must be from 0 to below 2**31, below the "
      "number of cells where each graph has its own, and 0 where only x or y has a batch");
  say(Fault::kBatchDescends, "torch_ext: batch must be sorted, but batch[%lld] steps down");
  say(Fault::kQueryBatchDescends,
      "torch_ext: the queries' batch must be sorted, but its element %lld steps down");
  say(Fault::kPointNotFinite, "torch_ext: point %lld has a coordinate that is NaN or infinite");
  say(Fault::kQueryNotFinite, "torch_ext: query %lld has a coordinate that is NaN or infinite");
  say(Fault::kCellNotFinite, "torch_ext: cell %lld has an element that is NaN or infinite");
  say(Fault::kCellSingular,
      "torch_ext: cell %lld is singular: its periodic lattice vectors are not independent");
  say(Fault::kTooManyImages,
      "torch_ext: cell %lld is nearly singular, or too small for the cutoff, which may span 1,023 "
      "images each way along an axis, and 2**24 in all");
  say(Fault::kFarFromCell, "torch_ext: point %lld lies more than 2**29 cells from its cell");
  say(Fault::kNoCandidates, "torch_ext: graph %lld has queries, but no candidates for them");
  say(Fault::kTooManyPairs, "torch_ext: the result is too large for memory, with over %lld pairs");
}

struct Faults {
  static constexpr int kPlaceBits = 56;
  static constexpr uint64_t kNone = ~uint64_t{0};
  static constexpr int kWords = 2;

  uint64_t* first;  // and then the tally
  // If the host will not read it, a fault is announced where it is found.
  bool is_read;

  template <typename Steps>
  void clear(const Steps& steps) const {
    steps.set_bytes(first, 0xFF, kWords);
  }

  // For a running count of pairs. It starts at -1.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t* tally() const {
    return reinterpret_cast<int64_t*>(first + 1);
  }

  TORCH_EXT_HOST_DEVICE static uint64_t word_for(Fault fault, int64_t at) {
    return (uint64_t{static_cast<uint8_t>(fault)} << kPlaceBits) | at;
  }

  TORCH_EXT_HOST_DEVICE void report(Fault fault, int64_t at) const {
    keep_smaller(first, word_for(fault, at));
    if (!is_read) announce(fault, at);
  }

  TORCH_EXT_HOST_DEVICE bool expect(bool condition, Fault fault, int64_t at) const {
    if (!condition) report(fault, at);
    return condition;
  }

  // Later steps then do nothing, since what they would read may be unset. A GPU may not yet see
  // what the same kernel has reported.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool any() const {
#ifdef TORCH_EXT_DEVICE_PASS
    return *first != kNone;
#else
    return __atomic_load_n(first, __ATOMIC_RELAXED) != kNone;
#endif
  }

  static void announce_first(uint64_t word) {
    if (word == kNone) return;
    const auto at = static_cast<int64_t>(word & ((uint64_t{1} << kPlaceBits) - 1));
    announce(static_cast<Fault>(word >> kPlaceBits), at);
  }
};

}  // namespace torch_ext::ops
