#include "ops/offsets/kernel.h"

#include "ops/common/bits.h"
#include "ops/common/warp.h"
#include "torch_ext/algorithm/elementwise.h"
#include "torch_ext/kernel/access.h"
#include "torch_ext/kernel/bisect.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

constexpr int kBlock = 128;
constexpr int kMostPerWarp = 1024;
constexpr int kMostKeysRead = 4096;
constexpr int kInFlight = 8;
constexpr int kLongestGap = 32;
constexpr int kUnwritten = -1;

using IdTiles = Tiles<kInFlight>;

template <typename Index>
__device__ void store_up_to(Index* out, const Pack<Index>& pack, int count) {
  if (count >= kPackSize<Index>) {
    store_pack(out, pack);
    return;
  }
  TORCH_EXT_UNROLL
  for (int i = 0; i < kPackSize<Index>; ++i) {
    if (i < count) out[i] = pack.at[i];
  }
}

// For few keys an output. A warp takes a tile of outputs, marks in shared memory those at which the
// count rises, and spreads each mark over the outputs that follow.
template <typename Index>
__device__ void count_by_marks(const CountArgs& args, const Range& outputs, const Range& near,
                               uint32_t* marks) {
  constexpr int kPack = kPackSize<Index>;
  const Index* keys = static_cast<const Index*>(args.keys) + near.begin;
  const auto size = static_cast<uint32_t>(near.size());
  const auto length = static_cast<int>(outputs.size());
  for (int i = lane_id() * 4; i < length; i += kLanes * 4)
    store_pack(marks + i, Pack<uint32_t>::of(0));
  __syncwarp();
  // A key first counts for the output whose limit is just above it.
  const auto first_key = static_cast<Index>(args.limit(outputs.begin) - 1);
  const auto last_key = static_cast<Index>(first_key + length - 1);
  for (uint32_t round = 0; round < size; round += kLanes * kInFlight) {
    Index own[kInFlight + 1];
    TORCH_EXT_UNROLL
    for (int k = 0; k <= kInFlight; ++k) {
      const uint32_t i = round + k * kLanes + lane_id();
      own[k] = i < size ? greater(load_read_only(keys + i), first_key) : last_key + 1;
    }
    TORCH_EXT_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const Index next = shuffle(lane_id() == 0 ? own[k + 1] : own[k], lane_id() + 1);
      if (own[k] != next && own[k] <= last_key)
        marks[own[k] - first_key] = round + k * kLanes + lane_id() + 1;
    }
  }
  __syncwarp();

  Index* out = static_cast<Index*>(args.out) + outputs.begin;
  uint32_t before = 0;
  for (int round = 0; round < length; round += kLanes * kPack) {
    const int first = round + lane_id() * kPack;
    auto counts = first < length ? load_mutable_pack<uint32_t, kPack>(marks + first)
                                 : Pack<uint32_t, kPack>::of(0);
    TORCH_EXT_UNROLL
    for (int i = 1; i < kPack; ++i) counts.at[i] = greater(counts.at[i], counts.at[i - 1]);
    const uint32_t own = counts.at[kPack - 1];
    const unsigned marked = __ballot_sync(kAllLanes, own != 0);
    const unsigned earlier = marked & ((1U << lane_id()) - 1);
    const uint32_t of_earlier = shuffle(own, kLanes - 1 - __clz(static_cast<int>(earlier)));
    before = earlier != 0 ? of_earlier : before;
    Pack<Index, kPack> results;
    TORCH_EXT_UNROLL
    for (int i = 0; i < kPack; ++i)
      results.at[i] = args.result(static_cast<Index>(near.begin + greater(counts.at[i], before)));
    store_up_to(out + first, results, length - first);
    before = shuffle(greater(own, before), kLanes - 1);
  }
}

struct CountPlan {
  int64_t warps;
  int64_t per_warp;    // outputs
  bool keeps_written;  // skips a warp's kLanes outputs if none is kUnwritten
  int64_t checked_keys;
  int64_t checked_step;
};

// A warp takes consecutive outputs and narrows the keys down to theirs, so neither a long row nor
// many empty ones cost extra. It reads all of those keys if they are few, and otherwise bisects.
template <typename Index>
__global__ void count_kernel(const CountArgs args, const CountPlan plan) {
  __shared__ Pack<uint32_t, kMostPerWarp> marks[kBlock / kLanes];
  const auto key_at = [&](int64_t i) {
    return load_read_only(static_cast<const Index*>(args.keys) + i);
  };
  auto* out = static_cast<Index*>(args.out);
  for (const int64_t warp : grid_stride_of_warp(plan.warps)) {
    const Range outputs{warp * plan.per_warp, lesser((warp + 1) * plan.per_warp, args.out_count)};
    const int64_t own = outputs.begin + lane_id();
    if (plan.keeps_written && __all_sync(kAllLanes, own >= outputs.end || out[own] != kUnwritten))
      continue;
    const Range near = narrow_together(key_at, args.key_count, args.limit(outputs.begin),
                                       args.limit(outputs.end - 1));
    if (near.size() <= kMostKeysRead) {
      count_by_marks<Index>(args, outputs, near, marks[threadIdx.x / kLanes].at);
      __syncwarp();
      continue;
    }
    for (int64_t i = own; i < outputs.end; i += kLanes) {
      const auto is_below = [&](int64_t k) { return key_at(k) < args.limit(i); };
      out[i] = args.result(static_cast<Index>(partition_point(near.begin, near.end, is_below)));
    }
  }
  TORCH_EXT_UNROLL_BY(1)
  for (const int64_t i : grid_stride(plan.checked_keys))
    args.check_key<Index>(i * plan.checked_step);
  if (blockIdx.x == 0 && threadIdx.x == 0 && args.key_count > 0) {
    args.check_key<Index>(args.key_count - 1);
  }
}

// Where rows are short, a search would touch all the ids anyway, and out of order. So they are read
// in order, and each that starts a row writes its offset. That leaves long gaps unwritten.
template <typename Index>
__global__ void write_row_starts_kernel(const CountArgs args) {
  const auto* all = static_cast<const Index*>(args.keys);
  const auto rows = static_cast<Index>(args.out_count - 1);
  for (const int64_t tile : IdTiles::of_warp(args.key_count - 1)) {
    // The last tile overlaps the one before it, so that every tile is whole.
    const int64_t first = lesser(tile, args.key_count - 1 - IdTiles::kItems);
    if (load_read_only(all + first) == load_read_only(all + first + IdTiles::kItems)) continue;
    const Index* ids = computed_once(all + first + lane_id());
    unsigned changes = 0;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      if (load_read_only(ids + k * kLanes) != load_read_only(ids + k * kLanes + 1))
        changes |= 1U << k;
    }
    for (; changes != 0; changes &= changes - 1) {
      const int at = trailing_zeros(changes) * kLanes + 1;
      const Index before = load_read_only(ids + at - 1);
      const Index row = load_read_only(ids + at);
      const auto position = static_cast<Index>(first + lane_id() + at);
      if (before < 0 || row < before || row >= rows) {
        args.check_key<Index>(position);
      } else if (row - before <= kLongestGap) {
        Index* out = static_cast<Index*>(args.out) + row;
        TORCH_EXT_UNROLL_BY(1)
        for (auto gap = static_cast<int>(row - before); gap > 0; --gap) *out-- = position;
      }
    }
  }
}

template <typename Index>
void count(const CountArgs& args, StreamHandle stream) {
  // Of long rows most ids are never read, and checking them all would triple the time.
  const bool has_many_ids = args.kind == CountArgs::Keys::kRowIds && args.key_count > 1 << 20;
  const int64_t checked = has_many_ids ? 1 << 12 : args.key_count;
  const bool has_short_rows = has_many_ids && args.key_count / 64 <= args.out_count;
  if (has_short_rows) {
    fill(stream, args.out_count, kUnwritten, static_cast<Index*>(args.out));
    launch(write_row_starts_kernel<Index>, IdTiles::policy(args.key_count), stream, args);
  }
  // Enough outputs to repay the narrowing, but not so many that their keys are no longer few.
  const int64_t wanted = lesser(args.out_count / ceil_div(args.key_count + 1, kMostKeysRead / 2),
                                args.out_count / resident_warps());
  const int64_t per_warp =
      has_short_rows ? kLanes : lesser<int64_t>((wanted / kLanes + 1) * kLanes, kMostPerWarp);
  const CountPlan plan{ceil_div(args.out_count, per_warp), per_warp, has_short_rows, checked,
                       has_many_ids ? args.key_count / checked : 1};
  const int64_t threads = greater(plan.warps * kLanes, ceil_div(checked, 2));
  launch(count_kernel<Index>, Vectorized(threads).block_range(kBlock, kBlock), stream, args, plan);
}

}  // namespace

void launch_count(const CountArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_INDEX(args.dtype, Index, count<Index>(args, stream));
}

}  // namespace torch_ext::ops
