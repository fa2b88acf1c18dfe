#include "ops/offsets/kernel.h"

#include "ops/common/bits.h"
#include "ops/common/warp.h"
#include "torch_ext/kernel/access.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

// A warp takes consecutive outputs and narrows the keys down to theirs. Each lane then bisects what
// is left, a pack of outputs side by side. So neither a long row nor many empty ones cost extra.
template <typename Index, int N>
__global__ void count_kernel(const CountArgs args, int64_t per_warp, int64_t checked_step) {
  const auto* keys = static_cast<const Index*>(args.keys);
  auto* out = static_cast<Index*>(args.out);
  for (const int64_t warp : grid_stride_of_warp(ceil_div(args.out_count, per_warp))) {
    const int64_t begin = warp * per_warp;
    const int64_t end = lesser(begin + per_warp, args.out_count);
    const Range near =
        narrow_together(keys, args.key_count, args.limit(begin), args.limit(end - 1));

    for (int64_t first = begin + lane_id() * N; first < end; first += kLanes * N) {
      const auto limit = static_cast<Index>(args.limit(first) - 1);
      auto next = Pack<const Index*, N>::of(keys + near.begin);
      for (int64_t size = near.size(); size > 0; size /= 2) {
        TORCH_EXT_UNROLL
        for (int i = 0; i < N; ++i) {
          if (load_read_only(next.at[i] + (size - 1) / 2) - i <= limit)
            next.at[i] += (size + 1) / 2;
        }
      }
      Pack<Index, N> results;
      TORCH_EXT_UNROLL
      for (int i = 0; i < N; ++i)
        results.at[i] = static_cast<Index>(args.result(next.at[i] - keys));
      if (first + N <= end) {
        store_pack(out + first, results);
        continue;
      }
      TORCH_EXT_UNROLL
      for (int i = 0; i < N; ++i) {
        if (first + i < end) out[first + i] = results.at[i];
      }
    }
  }
  for (const int64_t i : grid_stride(ceil_div(args.key_count, checked_step))) {
    args.check_key<Index>(i * checked_step);
  }
  if (blockIdx.x == 0 && threadIdx.x == 0 && args.key_count > 0) {
    args.check_key<Index>(args.key_count - 1);
  }
}

template <typename Index>
void count(const CountArgs& args, StreamHandle stream) {
  constexpr int kPack = kPackSize<Index>;
  const int64_t threads = resident_warps() * kLanes;
  const bool in_packs = args.out_count > threads;
  const int64_t round = int64_t{kLanes} * (in_packs ? kPack : 1);
  const int64_t per_warp = round * lesser<int64_t>(args.out_count / (threads * kPack) + 1, 8);
  // The search never reads most ids of long rows, and checking them all would triple its time.
  const bool checks_all = args.kind == CountArgs::Keys::kOffsets || args.key_count <= 1 << 20;
  const int64_t checked = checks_all ? args.key_count : 1 << 12;
  launch(in_packs ? count_kernel<Index, kPack> : count_kernel<Index, 1>,
         Vectorized(greater(ceil_div(args.out_count, per_warp) * kLanes, checked / kPack + 1)),
         stream, args, per_warp, checks_all ? 1 : args.key_count / checked);
}

}  // namespace

void launch_count(const CountArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_INDEX(args.dtype, Index, count<Index>(args, stream));
}

}  // namespace torch_ext::ops
