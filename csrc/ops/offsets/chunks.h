// How a warp searches ascending keys for values that lie close together, for .cu files.
#pragma once

#include <type_traits>

#include "core/bits.h"
#include "core/warp.h"
#include "torch_ext/kernel/access.h"

namespace torch_ext::ops {

// The keys around the values from `low` to `high`, as kLanes chunks of a power of two. Each lane
// has the last key of one. Chunks are aligned, so that neighbouring warps probe the same keys and a
// bisection ends inside one sector. Keys that do not ascend give some position in range.
template <typename Index>
class Chunks {
  using Position = std::make_unsigned_t<Index>;

 public:
  // Zooms in for as long as the values span at most half of the chunks.
  __device__ Chunks(const Index* keys, int64_t count, Index low, Index high)
      : keys_(keys), count_(static_cast<Position>(count)), shift_(index_bits(count / kLanes + 1)) {
    for (int chunks = kLanes;;) {
      // The last chunk is known to reach `high`. Its lane and the later ones say so without a load.
      const Position last = start_of(lane_id() + 1) - 1;
      sample_ = lane_id() < chunks - 1 && last < count_ ? load_read_only(keys_ + last) : high;
      first_ = __popc(__ballot_sync(kAllLanes, sample_ < low));
      spanned_ = __popc(__ballot_sync(kAllLanes, sample_ < high)) - first_ + 1;
      if (spanned_ > kLanes / 2 || shift_ == 0) return;
      // As many halvings of each spanned chunk as there are lanes for.
      const int finer = lesser(shift_, __clz(spanned_ - 1) - __clz(kLanes - 1));
      begin_ = start_of(first_);
      shift_ -= finer;
      chunks = spanned_ << finer;
    }
  }

  // The keys before this are below `low`, and those after it are not below `high`.
  [[nodiscard]] __device__ Range near() const {
    return {static_cast<int64_t>(lesser(start_of(first_), count_)),
            static_cast<int64_t>(lesser(start_of(first_ + spanned_) - 1, count_))};
  }

  // Whether some chunk of those is one key repeated, which a bisection skips.
  [[nodiscard]] __device__ bool has_flat_chunk() const {
    const bool is_near = lane_id() > first_ && lane_id() < first_ + spanned_;
    const Index previous = shuffle(sample_, lane_id() - 1);
    return __any_sync(kAllLanes, is_near && previous == sample_) != 0;
  }

  // The number of keys below each value. The searches run side by side.
  template <int N>
  [[nodiscard]] __device__ Pack<Position, N> count_below(const Pack<Index, N>& values) const {
    Pack<Position, N> counts;
    TORCH_EXT_UNROLL
    for (int k = 0; k < N; ++k) {
      int chunk = 0;
      TORCH_EXT_UNROLL
      for (int step = kLanes / 2; step > 0; step /= 2) {
        chunk = advance_if(shuffle(sample_, chunk + step - 1) < values.at[k], chunk, step);
      }
      counts.at[k] = start_of(chunk);
    }
    for (Position step = (Position{1} << shift_) / 2; step > 0; step /= 2) {
      Index probed[N];
      TORCH_EXT_UNROLL
      for (int k = 0; k < N; ++k)
        probed[k] = load_read_only(keys_ + lesser(counts.at[k] + step, count_) - 1);
      TORCH_EXT_UNROLL
      for (int k = 0; k < N; ++k)
        counts.at[k] = advance_if(probed[k] < values.at[k], counts.at[k], step);
    }
    TORCH_EXT_UNROLL
    for (Position& count : counts.at) count = lesser(count, count_);
    return counts;
  }

 private:
  [[nodiscard]] __device__ Position start_of(int chunk) const {
    return begin_ + (static_cast<Position>(chunk) << shift_);
  }

  const Index* keys_;
  Position count_;
  Position begin_ = 0;
  int shift_;
  Index sample_;
  int first_;
  int spanned_;
};

}  // namespace torch_ext::ops
