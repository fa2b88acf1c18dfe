// Where the elements of a strided tensor lie.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "torch_ext/kernel/pack.h"

namespace torch_ext::ops {

// Whether `count` consecutive elements make up whole aligned packs.
template <typename T>
bool fills_packs(const T* data, int64_t count) {
  return elements_until_aligned(data) == 0 && count % kPackSize<T> == 0;
}

// Division by a fixed positive number. GPUs have no divide instruction, so a dividend below 2^31
// takes a multiply and a shift (Granlund and Montgomery, 1994).
class Divisor {
 public:
  Divisor() = default;

  // 0 is harmless, as the size of a launch that has nothing to divide.
  explicit Divisor(int64_t value) : value_(value) {
    if (value > INT32_MAX) {
      multiplier_ = 0;
      return;
    }
    shift_ += index_bits(value);
    multiplier_ = static_cast<uint32_t>(ceil_div(int64_t{1} << shift_, greater<int64_t>(value, 1)));
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t value() const { return value_; }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t divide(int64_t dividend) const {
    return dividend > INT32_MAX ? dividend / value_ : divide(static_cast<uint32_t>(dividend));
  }

  // For a dividend that is known to be below 2^31.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t divide(uint32_t dividend) const {
    return static_cast<uint32_t>((uint64_t{multiplier_} * dividend) >> shift_);
  }

 private:
  int64_t value_ = 1;
  uint32_t multiplier_ = 1U << 31;
  int shift_ = 31;
};

// Sizes and strides in elements, innermost dimension first, with neighbours merged where they can
// be. Never empty of elements, and never of rank 0.
class Layout {
 public:
  static constexpr int kMaxRank = 6;

  // Adds an outer dimension. False if that would take more than kMaxRank.
  [[nodiscard]] bool append(int64_t size, int64_t stride) {
    if (size == 1) return true;
    const int last = rank_ - 1;
    if (numel_ == 1) {
      dims_[0] = {Divisor(size), stride};
    } else if (stride == dims_[last].size.value() * dims_[last].stride) {
      dims_[last].size = Divisor(dims_[last].size.value() * size);
    } else if (rank_ < kMaxRank) {
      dims_[rank_++] = {Divisor(size), stride};
    } else {
      return false;
    }
    numel_ *= size;
    return true;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t numel() const { return numel_; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_dense() const {
    return rank_ == 1 && dims_[0].stride == 1;
  }

  // Whether the elements at `data`, in order, make up whole aligned packs.
  template <typename T>
  [[nodiscard]] bool is_in_packs(const T* data) const {
    bool whole = dims_[0].stride == 1 && fills_packs(data, dims_[0].size.value());
    for (int dim = 1; dim < rank_; ++dim) whole &= dims_[dim].stride % kPackSize<T> == 0;
    return whole;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t offset(int64_t index) const {
    int64_t offset = 0;
    for (int dim = 0; dim < rank_ - 1; ++dim) {
      const int64_t outer = dims_[dim].size.divide(index);
      offset += (index - outer * dims_[dim].size.value()) * dims_[dim].stride;
      index = outer;
    }
    return offset + index * dims_[rank_ - 1].stride;
  }

  // Calls visit(offset, count, stride) for each evenly spaced stretch of elements [begin, end).
  template <typename Visit>
  void for_each_stretch(int64_t begin, int64_t end, const Visit& visit) const {
    const int64_t size = dims_[0].size.value();
    const int64_t rows = rank_ > 1 ? dims_[1].size.value() : 1;
    while (begin < end) {
      // Rows may be very short, so it steps from one to the next without dividing.
      int64_t skipped = begin % size;
      int64_t row_offset = offset(begin - skipped);
      for (int64_t row = begin / size % rows; row < rows && begin < end; ++row) {
        const int64_t count = lesser(size - skipped, end - begin);
        visit(row_offset + skipped * dims_[0].stride, count, dims_[0].stride);
        begin += count;
        row_offset += dims_[1].stride;
        skipped = 0;
      }
    }
  }

 private:
  struct Dim {
    Divisor size;
    int64_t stride = 1;
  };

  Dim dims_[kMaxRank];
  int64_t numel_ = 1;
  int rank_ = 1;
};

}  // namespace torch_ext::ops
