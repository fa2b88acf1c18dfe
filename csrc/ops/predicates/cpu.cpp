#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/parallel.h"
#include "core/simd.h"
#include "ops/predicates/kernel.h"

namespace torch_ext::ops::cpu {
namespace {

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

template <typename Test>
bool region_passes(const Region& region) {
  std::atomic<bool> passed = true;
  parallel_for(region.layout.numel(), kStreamingGrain, [&](int64_t begin, int64_t end) {
    // In pieces, so that all threads stop soon after one finds a fault.
    for (; begin < end && passed.load(std::memory_order_relaxed); begin += kStreamingGrain) {
      if (!passes<Test>(region, begin, std::min(begin + kStreamingGrain, end))) {
        passed = false;
      }
    }
  });
  return passed;
}

bool is_finite(const Region& region) {
  TORCH_EXT_DISPATCH_FLOAT(region.dtype, T, return region_passes<Finite<T>>(region));
}

}  // namespace

void all_true(std::span<const Region> regions, bool* result) {
  *result = std::ranges::all_of(regions, region_passes<NonZero>);
}

void all_finite(std::span<const Region> regions, bool* result) {
  *result = std::ranges::all_of(regions, is_finite);
}

}  // namespace torch_ext::ops::cpu
