// A warp takes consecutive outputs and narrows the keys down to theirs, so neither a long row nor
// many empty ones cost extra. It then bisects those keys, or reads them all if they are few.
// Many ids that have to be checked take the way of sweep.h instead.
#include "ops/offsets/kernel.h"

#include "ops/offsets/chunks.h"
#include "ops/offsets/sweep.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

constexpr int kBlock = 128;
constexpr int kMostPerWarp = 2048;
constexpr int kMostKeysRead = 4096;
constexpr int kInFlight = 8;
// So few that checking them all, beside a search, costs little.
constexpr int64_t kFewIds = 1 << 20;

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
      const Index mine = own[k], later = own[k + 1];
      const Index next = shuffle(lane_id() == 0 ? later : mine, lane_id() + 1);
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

template <int SideBySide, typename Index>
__device__ void count_by_bisection(const CountArgs& args, const Range& outputs,
                                   const Chunks<Index>& chunks) {
  Index* out = static_cast<Index*>(args.out) + outputs.begin;
  const auto low = static_cast<Index>(args.limit(outputs.begin));
  const auto length = static_cast<int>(outputs.size());
  TORCH_EXT_UNROLL_BY(1)
  for (int round = 0; round < length; round += kLanes * SideBySide) {
    const auto own = [&](int k) { return round + k * kLanes + lane_id(); };
    Pack<Index, SideBySide> limits;
    TORCH_EXT_UNROLL
    for (int k = 0; k < SideBySide; ++k) limits.at[k] = low + lesser(own(k), length - 1);
    const auto counts = chunks.count_below(limits);
    TORCH_EXT_UNROLL
    for (int k = 0; k < SideBySide; ++k) {
      if (own(k) < length) out[own(k)] = args.result(static_cast<Index>(counts.at[k]));
    }
  }
}

// For outputs that no key lies among.
template <typename Index>
__device__ void fill_with(const CountArgs& args, const Range& outputs, int64_t count) {
  constexpr int kPack = kPackSize<Index>;
  Index* out = static_cast<Index*>(args.out) + outputs.begin;
  const auto length = static_cast<int>(outputs.size());
  const auto results = Pack<Index>::of(args.result(static_cast<Index>(count)));
  TORCH_EXT_UNROLL_BY(1)
  for (int i = lane_id() * kPack; i < length; i += kLanes * kPack)
    store_up_to(out + i, results, length - i);
}

// A kernel for each kind, since ids are only bisected, which takes far fewer registers. A warp has
// one output, or whole packs of them.
template <typename Index, CountArgs::Keys Kind>
__global__ void __launch_bounds__(kBlock) count_kernel(CountArgs args, int per_warp) {
  args.kind = Kind;  // so that every test of it folds away
  for (const int64_t first : detail::warp_stride(args.out_count, per_warp)) {
    const Range outputs{first, lesser(first + per_warp, args.out_count)};
    const Chunks<Index> chunks(static_cast<const Index*>(args.keys), args.key_count,
                               args.limit(outputs.begin), args.limit(outputs.end - 1));
    const Range near = chunks.near();
    if (near.size() == 0) {
      fill_with<Index>(args, outputs, near.begin);
    } else if constexpr (Kind == CountArgs::Keys::kRowIds) {
      // Among even rows that are fairly short, the searches touch most sectors more than once.
      // With two under way in each lane, L2 would not hold them in between.
      const bool is_fairly_short =
          near.size() >= 4 * outputs.size() && near.size() <= 1024 * outputs.size();
      if (is_fairly_short && !chunks.has_flat_chunk()) {
        count_by_bisection<1>(args, outputs, chunks);
      } else {
        count_by_bisection<2>(args, outputs, chunks);
      }
    } else if (near.size() <= kMostKeysRead) {
      __shared__ Pack<uint32_t, kMostPerWarp> marks[kBlock / kLanes];
      count_by_marks<Index>(args, outputs, near, marks[threadIdx.x / kLanes].at);
      __syncwarp();
    } else {
      count_by_bisection<2 * kPackSize<Index>>(args, outputs, chunks);
    }
  }
  TORCH_EXT_UNROLL_BY(1)
  for (const int64_t i : grid_stride(args.keys_to_check())) args.check_key<Index>(i);
}

// Enough outputs to repay the narrowing, but not so many that their keys are no longer few.
int outputs_per_warp(const CountArgs& args) {
  const int64_t to_fill_the_gpu = args.out_count / resident_warps();
  if (to_fill_the_gpu == 0 && args.key_count / kLanes > args.out_count) return 1;
  const int64_t to_keep_keys_few = args.out_count / ceil_div(args.key_count + 1, kMostKeysRead / 2);
  // A handful of keys takes no narrowing, and stores go fastest in short stretches.
  int64_t most = args.key_count < kLanes ? kMostPerWarp / 4 : kMostPerWarp;
  // Ids are bisected, two outputs a lane. Where they are sparse that is short, so a warp repeats
  // it.
  if (args.kind == CountArgs::Keys::kRowIds)
    most = args.key_count > 4 * args.out_count ? 2 * kLanes : 8 * kLanes;
  const int64_t wanted = lesser(to_fill_the_gpu, to_keep_keys_few);
  return static_cast<int>(lesser((wanted / kLanes + 1) * kLanes, most));
}

template <typename Index>
void count(const CountArgs& args, StreamHandle stream) {
  using Keys = CountArgs::Keys;
  if (args.kind == Keys::kRowIds && args.keys_to_check() > greater(kFewIds, args.out_count)) {
    launch(sweep_kernel<Index>,
           SweepTiles<Index>::policy(args.key_count + 1).block_range(kSweepBlock, kSweepBlock),
           stream, args);
    return;
  }
  const int per_warp = outputs_per_warp(args);
  const int64_t threads =
      greater(ceil_div(args.out_count, per_warp) * kLanes, ceil_div(args.keys_to_check(), 2));
  launch(args.kind == Keys::kRowIds ? count_kernel<Index, Keys::kRowIds>
                                    : count_kernel<Index, Keys::kOffsets>,
         Vectorized(threads).block_range(kBlock, kBlock), stream, args, per_warp);
}

}  // namespace

void launch_count_keys(const CountArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_INDEX(args.dtype, Index, count<Index>(args, stream));
}

}  // namespace torch_ext::ops
