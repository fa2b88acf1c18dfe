// Aligned vector access: several elements in one load or store.
#pragma once

#include <cstddef>
#include <cstdint>

#include "torch_ext/platform.h"

namespace torch_ext {

// The widest access that one thread makes in one instruction.
inline constexpr size_t kPackBytes = 16;

// 1 for a type such as float3 or float[2], whose elements may straddle a 16-byte boundary.
template <typename T>
inline constexpr int kPackSize =
    sizeof(T) == alignof(T) && sizeof(T) < kPackBytes ? kPackBytes / sizeof(T) : 1;

template <typename T, int N = kPackSize<T>>
struct alignas(N == 1 ? alignof(T) : greater(lesser(N * sizeof(T), kPackBytes), alignof(T))) Pack {
  T at[N];

  TORCH_EXT_HOST_DEVICE static Pack of(T value) {
    Pack pack;
    TORCH_EXT_UNROLL
    for (T& element : pack.at) element = value;
    return pack;
  }
};

// How many elements lie between `data` and the next multiple of `bytes`, a power of two.
template <typename T>
TORCH_EXT_HOST_DEVICE int64_t elements_until_aligned(const T* data, size_t bytes = kPackBytes) {
  return static_cast<int64_t>(((0 - reinterpret_cast<uintptr_t>(data)) & (bytes - 1)) / sizeof(T));
}

// An array seen as whole aligned packs, and the few loose elements before and after them.
template <typename T>
class PackedSpan {
 public:
  static constexpr int kSize = kPackSize<T>;

  PackedSpan() = default;

  TORCH_EXT_HOST_DEVICE PackedSpan(T* data, int64_t count) {
    head_ = kSize == 1 ? 0 : static_cast<int>(lesser(count, elements_until_aligned(data)));
    body_ = data + head_;
    packs_ = (count - head_) / kSize;
    loose_ = static_cast<int>(count - packs_ * kSize);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t pack_count() const { return packs_; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int loose_count() const { return loose_; }

  // The first element of pack `index`.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE T* pack(int64_t index) const { return body_ + index * kSize; }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE T* loose(int64_t index) const {
    return body_ + (index - head_) + (index < head_ ? 0 : packs_ * kSize);
  }

 private:
  T* body_ = nullptr;
  int64_t packs_ = 0;
  int head_ = 0;
  int loose_ = 0;
};

}  // namespace torch_ext
