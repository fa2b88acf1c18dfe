#include "ops/lookup/kernel.h"

#include <cub/block/block_reduce.cuh>

#include "core/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

template <typename Index>
__global__ void find_sorted_kernel(TORCH_EXT_GRID_CONSTANT const FindArgs args) {
  const auto* indices = static_cast<const Index*>(args.indices);
  for (const int64_t i : grid_stride(args.queries())) {
    args.store(i, bisect_row(indices, args.offsets.entries, args.query<Index>(args.cell(i))));
  }
}

template <typename Index>
__global__ void find_hashed_kernel(TORCH_EXT_GRID_CONSTANT const FindArgs args) {
  for (const int64_t i : grid_stride(args.queries())) args.find_by_hash<Index>(i, args.cell(i));
}

__global__ void insert_kernel(const InsertArgs args) {
  for (const int64_t i : grid_stride(args.count)) args.insert(i);
}

// A warp makes a page in shared memory, a line at a time. Every block takes the same sample first,
// a query to a thread, so that the host need not wait for the decision.
template <typename Index>
__global__ void filter_kernel(TORCH_EXT_GRID_CONSTANT const FindArgs args, uint32_t* words,
                              LineFilter* made) {
  static_assert(LineFilter::kLine == kLanes);
  using BlockSum = cub::BlockReduce<float, FindArgs::kSampled>;
  __shared__ BlockSum::TempStorage for_sum;
  __shared__ uint32_t of_each_warp[FindArgs::kSampled / kLanes][LineFilter::kWords];
  const float scans =
      BlockSum(for_sum).Sum(args.sampled_scan<Index>(static_cast<int>(threadIdx.x)));
  const bool repays = __syncthreads_or(threadIdx.x == 0 && args.repays_filter(scans)) != 0;
  if (blockIdx.x == 0 && threadIdx.x == 0) *made = {repays ? words : nullptr};
  if (!repays) return;

  const auto* indices = static_cast<const Index*>(args.indices);
  const int64_t nnz = args.offsets.entries;
  uint32_t* const own = of_each_warp[threadIdx.x / kLanes];
  for (const int64_t page : detail::warp_stride(LineFilter::pages(nnz), 1)) {
    const int64_t first = page * LineFilter::kPage;
    const auto last = static_cast<int>(lesser<int64_t>(nnz - first, LineFilter::kPage) - 1);
    for (int word = lane_id(); word < LineFilter::kWords; word += kLanes) own[word] = 0;
    __syncwarp();
    TORCH_EXT_UNROLL_BY(16)
    for (int line = 0; line < LineFilter::kPage / kLanes; ++line) {
      const Index col = load_read_only(indices + first + lesser(line * kLanes + lane_id(), last));
      LineFilter::for_each_word(col, [&](uint32_t word) { atomicOr(own + word, 1U << line); });
    }
    __syncwarp();
    for (int word = lane_id(); word < LineFilter::kWords; word += kLanes) {
      words[page * LineFilter::kWords + word] = own[word];
    }
  }
}

// All lanes of a warp scan one row, an aligned piece each. `piece` is a power of two.
template <typename Index>
__device__ int64_t scan_together(const FindArgs& args, const LineFilter& filter, int64_t piece,
                                 const RowQuery& query) {
  for (int64_t first = query.begin & -piece; first < query.end; first += kLanes * piece) {
    const int64_t own = first + lane_id() * piece;
    const int64_t found = args.scan<Index>(
        {greater(own, query.begin), lesser(own + piece, query.end), query.col}, filter);
    const unsigned finders = __ballot_sync(kAllLanes, found != kAbsent);
    if (finders != 0) return shuffle(found, trailing_zeros(finders));
  }
  return kAbsent;
}

// Small, since a block stays until its longest row is done.
constexpr int kScanBlock = 128;
constexpr int kScanBlocksPerSm = 8;

// A lane scans its own row if that is a few pieces. The warp then takes the longer ones in turn.
template <typename Index>
__global__ void __launch_bounds__(kScanBlock, kScanBlocksPerSm)
    find_unsorted_kernel(TORCH_EXT_GRID_CONSTANT const FindArgs args, const LineFilter* made,
                         int per_warp) {
  constexpr int kMostOwnPieces = 8;
  const LineFilter filter = made != nullptr ? *made : LineFilter{};
  const int piece = filter.words != nullptr ? LineFilter::kPage : Sector<Index>::kSize;
  for (const int64_t first : detail::warp_stride(args.queries(), per_warp)) {
    const int64_t i = first + lane_id();
    const bool is_live = lane_id() < per_warp && i < args.queries();
    const RowQuery own = is_live ? args.query<Index>(args.cell(i)) : RowQuery{};
    const bool is_long = own.end - own.begin > int64_t{kMostOwnPieces} * piece;
    int64_t position = is_long ? kAbsent : args.scan<Index>(own, filter);

    for (unsigned waiting = __ballot_sync(kAllLanes, is_long); waiting != 0;
         waiting &= waiting - 1) {
      const int owner = trailing_zeros(waiting);
      const int64_t found = scan_together<Index>(args, filter, piece, shuffle(own, owner));
      if (lane_id() == owner) position = found;
    }
    if (is_live) args.store(i, position);
  }
}

template <typename Index>
void find(const FindArgs& args, Workspace& workspace, StreamHandle stream) {
  const bool is_hashed = args.hash.slots != nullptr;
  if (is_hashed || args.sorted_indices) {
    launch(is_hashed ? find_hashed_kernel<Index> : find_sorted_kernel<Index>,
           Vectorized(args.queries()), stream, args);
    return;
  }
  const LineFilter* made = nullptr;
  if (args.may_filter()) {
    const int64_t pages = LineFilter::pages(args.offsets.entries);
    const auto [words, filter] =
        workspace.take_each<uint32_t, LineFilter>(pages * LineFilter::kWords, 1);
    launch(
        filter_kernel<Index>,
        Vectorized(pages * kLanes).block_range(FindArgs::kSampled, FindArgs::kSampled).resident(),
        stream, args, words, filter);
    made = filter;
  }
  // Few queries spread over more warps, so that their long rows do not wait for each other.
  const auto per_warp =
      static_cast<int>(lesser<int64_t>(ceil_div(args.queries(), resident_warps()), kLanes));
  launch(
      find_unsorted_kernel<Index>,
      Vectorized(ceil_div(args.queries(), per_warp) * kLanes).block_range(kScanBlock, kScanBlock),
      stream, args, made, per_warp);
}

// An item is N features of one query.
template <typename T, int N>
__global__ void gather_kernel(TORCH_EXT_GRID_CONSTANT const GatherArgs args,
                              Divisor items_per_query, T fill) {
  for (const int64_t item : grid_stride(args.count * items_per_query.value())) {
    const int64_t query = items_per_query.divide(item);
    const int64_t feature = (item - query * items_per_query.value()) * N;
    const int64_t id = load_read_only(args.ids + query);
    auto pack = Pack<T, N>::of(fill);
    if (id != kAbsent) {
      pack = load_pack<T, N>(static_cast<const T*>(args.values) + id * args.value_stride +
                             args.features.offset(feature));
    }
    store_pack(static_cast<T*>(args.out) + item * N, pack);
  }
}

template <typename T>
void gather(const GatherArgs& args, StreamHandle stream) {
  constexpr int kSize = kPackSize<T>;
  const bool in_packs = args.features.is_in_packs(static_cast<const T*>(args.values)) &&
                        args.value_stride % kSize == 0;
  const int size = in_packs ? kSize : 1;
  const int64_t width = args.features.numel();
  launch(in_packs ? gather_kernel<T, kSize> : gather_kernel<T, 1>,
         Vectorized(args.count * width, size), stream, args, Divisor(width / size),
         args.fill.as<T>());
}

}  // namespace

void launch_find(const FindArgs& args, Workspace& workspace, StreamHandle stream) {
  TORCH_EXT_DISPATCH_INDEX(args.index_dtype, Index, find<Index>(args, workspace, stream));
}

void launch_insert(const InsertArgs& args, StreamHandle stream) {
  launch(insert_kernel, Vectorized(args.count), stream, args);
}

void launch_gather(const GatherArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_WORD(args.dtype, T, gather<T>(args, stream));
}

}  // namespace torch_ext::ops
