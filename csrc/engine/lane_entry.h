// An entry as a message sees it on a GPU: through one lane, which has N features of one head.
#pragma once

#include <cstdint>

#include "core/warp.h"
#include "engine/pass.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// The rows of a contiguous matrix, from some element on. An address is one instruction.
template <typename T>
class RowsFrom {
 public:
  __device__ RowsFrom(T* first, int64_t width)
      : first_(first), row_bytes_(static_cast<uint32_t>(width * sizeof(T))) {}

  __device__ T* operator[](uint32_t row) const {
    T* address = nullptr;
    asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(row), "r"(row_bytes_), "l"(first_));
    __builtin_assume(__isGlobal(address));
    return address;
  }

 private:
  T* first_;
  uint32_t row_bytes_;
};

template <typename T, int N>
struct Features {
  Pack<T, N> pack;

  TORCH_EXT_HOST_DEVICE const T& operator[](int f) const { return pack.at[f]; }
};

// What a message's loads do.
enum class Access : uint8_t {
  kLoad,
  kLoadWithoutRow,  // in a reduction, which knows each entry's row only if the message asks
  kPrefetch,
  kPrefetchToL2,
};

// What is the same for all of a lane's entries in a tile.
struct LanePlace {
  const Pass& pass;
  uint32_t feature;
  uint32_t head;
  // An entry's row, source and id count from these.
  int64_t first_row;
  int64_t first_source;
  int64_t first_id;
};

template <typename T, int N, Access Kind = Access::kLoad>
class LaneEntry {
 public:
  __device__ LaneEntry(const LanePlace& place, unsigned row, uint32_t source, uint32_t id,
                       Accumulator<T> weight = 1)
      : place_(place), row_(row), source_(source), id_(id), weight_(weight) {}

  template <typename U>
  __device__ Features<U, N> of_row(const U* x) const {
    return features(x, place_.first_row, row());
  }
  template <typename U>
  __device__ Features<U, N> of_source(const U* x) const {
    return features(x, place_.first_source, source_);
  }
  template <typename U>
  __device__ Features<U, N> of_id(const U* x) const {
    return features(x, place_.first_id, id_);
  }
  template <typename U>
  __device__ Features<U, N> once_of_id(const U* x) const {
    if constexpr (Kind == Access::kPrefetchToL2) return of_id(x);
    return {load_streaming(reinterpret_cast<const Pack<U, N>*>(address(x, place_.first_id, id_)))};
  }

  template <typename U>
  __device__ Features<U, N> of_feature(const U* x) const {
    return {load_pack<U, N>(x + place_.feature)};
  }

  template <typename U>
  __device__ U head_of_row(const U* x) const {
    return of_head(x, place_.first_row, row());
  }
  template <typename U>
  __device__ U head_of_source(const U* x) const {
    return of_head(x, place_.first_source, source_);
  }
  template <typename U>
  __device__ U head_of_id(const U* x) const {
    return of_head(x, place_.first_id, id_);
  }

  [[nodiscard]] __device__ Accumulator<T> weight() const { return weight_; }
  [[nodiscard]] __device__ uint32_t id() const {
    return static_cast<uint32_t>(place_.first_id) + id_;
  }
  [[nodiscard]] __device__ int64_t cell() const { return id() * place_.pass.heads + place_.head; }

  template <typename Terms>
  __device__ void store(T* per_entry, const Terms& terms) const {
    Pack<T, N> values;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) values.at[f] = static_cast<T>(terms(f));
    store_streaming(reinterpret_cast<Pack<T, N>*>(address(per_entry, place_.first_id, id_)),
                    values);
  }

  template <typename U>
  __device__ void store_head(U* per_head, U value) const {
    *head_address(per_head, place_.first_id, id_) = value;
  }

 private:
  [[nodiscard]] __device__ unsigned row() const {
    static_assert(Kind != Access::kLoadWithoutRow, "the message must say kReadsRow");
    return row_;
  }

  template <typename U>
  __device__ U* address(U* x, int64_t first, uint32_t index) const {
    const int64_t width = place_.pass.width;
    return RowsFrom(x + first * width + place_.feature, width)[index];
  }

  template <typename U>
  __device__ Features<U, N> features(const U* x, int64_t first, uint32_t index) const {
    if constexpr (Kind == Access::kPrefetch) {
      prefetch_to_l1(address(x, first, index));
      return {};
    } else if constexpr (Kind == Access::kPrefetchToL2) {
      prefetch_to_l2(address(x, first, index));
      return {};
    } else {
      return {load_pack<U, N>(address(x, first, index))};
    }
  }

  template <typename U>
  __device__ U* head_address(U* x, int64_t first, uint32_t index) const {
    const int64_t heads = place_.pass.heads;
    return RowsFrom(x + first * heads + place_.head, heads)[index];
  }

  template <typename U>
  __device__ U of_head(const U* x, int64_t first, uint32_t index) const {
    if constexpr (Kind == Access::kPrefetchToL2) {
      prefetch_to_l2(head_address(x, first, index));
      return {};
    } else {
      return load_read_only(head_address(x, first, index));
    }
  }

  LanePlace place_;
  unsigned row_;
  uint32_t source_;
  uint32_t id_;
  Accumulator<T> weight_;
};

}  // namespace torch_ext::ops
