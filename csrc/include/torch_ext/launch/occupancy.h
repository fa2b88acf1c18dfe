// Facts about a real kernel on the current device, asked of the runtime once.
#pragma once

#include <cstdint>

#include "torch_ext/launch/device.h"
#include "torch_ext/launch/residency.h"

namespace torch_ext {

// The address of a __global__ function of any signature.
class Kernel {
 public:
  template <typename... Params>
  Kernel(void (*function)(Params...)) : address_(reinterpret_cast<const void*>(function)) {}

  [[nodiscard]] const void* address() const { return address_; }
  [[nodiscard]] int64_t id() const { return reinterpret_cast<intptr_t>(address_); }

 private:
  const void* address_;
};

namespace detail {

// A kernel on the current device. Asking which device that is costs as much as all the rest of a
// plan, so it is asked once.
class TORCH_EXT_LIBRARY_LOCAL PlacedKernel {
 public:
  explicit PlacedKernel(Kernel kernel)
      : kernel_(kernel),
        index_(current_device()),
        device_(device_limits(index_)),
        limits_(query_limits()) {}

  [[nodiscard]] const DeviceLimits& device() const { return device_; }
  [[nodiscard]] const KernelLimits& limits() const { return limits_; }

  // Opts in to more dynamic shared memory than the default, if `bytes` needs that.
  void allow_shared(int64_t bytes) const {
    if (limits_.static_shared + bytes <= device_.shared_per_block) return;
    // Always the most, so that threads which ask for different sizes cannot undo each other.
    static Memo<2, bool> opted_in;
    opted_in.get({kernel_.id(), index_}, [&] {
      const auto most = static_cast<int>(most_dynamic_shared(device_, limits_));
      TORCH_EXT_CUDA_CHECK(cudaFuncSetAttribute(kernel_.address(),
                                                cudaFuncAttributeMaxDynamicSharedMemorySize, most));
      return true;
    });
  }

  // As `resident` in residency.h. Not cached: a search asks for many sizes that never come again.
  int operator()(int block, int64_t shared_bytes) const {
    if (!is_launchable(device_, limits_, block, shared_bytes)) return 0;
    allow_shared(shared_bytes);
    int blocks = 0;
    TORCH_EXT_CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &blocks, kernel_.address(), block, static_cast<size_t>(shared_bytes)));
    return blocks;
  }

  [[nodiscard]] int resident(int block, int64_t shared_bytes) const {
    static Memo<4, int> known;
    return known.get({kernel_.id(), index_, block, shared_bytes},
                     [&] { return (*this)(block, shared_bytes); });
  }

  [[nodiscard]] int64_t spare(int block, int blocks_per_sm) const {
    static Memo<4, int64_t> known;
    return known.get({kernel_.id(), index_, block, blocks_per_sm}, [&] {
      return spare_shared_bytes(device_, limits_, block, blocks_per_sm, *this);
    });
  }

  [[nodiscard]] const LaunchConfig& fullest(const OccupancyRequest& request) const {
    constexpr int64_t kAutomatic = INT64_MIN;
    const int64_t shared =
        request.shared_bytes.value_or(kAutomatic + (request.claim_spare_shared ? 1 : 0));
    static Memo<5, LaunchConfig> known;
    return known.get({kernel_.id(), index_, request.block ? *request.block : kAutomatic, shared,
                      request.largest_block},
                     [&] { return fullest_config(device_, limits_, request, *this); });
  }

 private:
  [[nodiscard]] const KernelLimits& query_limits() const {
    static Memo<2, KernelLimits> known;
    return known.get({kernel_.id(), index_}, [&] {
      cudaFuncAttributes attributes{};
      TORCH_EXT_CUDA_CHECK(cudaFuncGetAttributes(&attributes, kernel_.address()));
      return KernelLimits{attributes.maxThreadsPerBlock, attributes.numRegs,
                          static_cast<int64_t>(attributes.sharedSizeBytes)};
    });
  }

  Kernel kernel_;
  int index_;
  const DeviceLimits& device_;
  const KernelLimits& limits_;
};

}  // namespace detail

inline const KernelLimits& kernel_limits(Kernel kernel) {
  return detail::PlacedKernel(kernel).limits();
}

// How many such blocks one SM runs at a time; 0 if such a block cannot run.
inline int resident_blocks(Kernel kernel, int block, int64_t shared_bytes = 0) {
  return detail::PlacedKernel(kernel).resident(block, shared_bytes);
}

// The most dynamic shared memory that each block can have while `blocks_per_sm` stay resident.
inline int64_t spare_shared_bytes(Kernel kernel, int block, int blocks_per_sm) {
  return detail::PlacedKernel(kernel).spare(block, blocks_per_sm);
}

}  // namespace torch_ext
