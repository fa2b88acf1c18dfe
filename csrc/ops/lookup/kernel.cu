#include "ops/lookup/kernel.h"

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

// All lanes of a warp scan one row, a sector each.
template <typename Index>
__device__ int64_t scan_row_together(const Index* indices, int64_t nnz, const RowQuery& query) {
  constexpr int64_t kSectorSize = Sector<Index>::kSize;
  // The last round reaches a sector further, since the row may start inside one.
  for (int64_t first = query.begin; first < query.end + kSectorSize;
       first += kLanes * kSectorSize) {
    const int64_t position = lesser(first + lane_id() * kSectorSize, query.end - 1);
    const int64_t found = Sector<Index>(indices, nnz, position).first_match(query);
    const unsigned finders = __ballot_sync(kAllLanes, found != kAbsent);
    if (finders != 0) return __shfl_sync(kAllLanes, found, trailing_zeros(finders));
  }
  return kAbsent;
}

// A lane scans its own row if that is short. The warp then takes the long ones in turn.
template <typename Index>
__global__ void find_unsorted_kernel(TORCH_EXT_GRID_CONSTANT const FindArgs args, int per_warp) {
  constexpr int kShortRow = 8 * Sector<Index>::kSize;
  const auto* indices = static_cast<const Index*>(args.indices);
  for (const int64_t tile : Tiles<1>::of_warp(ceil_div(args.queries(), per_warp) * kLanes)) {
    const int64_t i = tile / kLanes * per_warp + lane_id();
    const bool is_live = lane_id() < per_warp && i < args.queries();
    const RowQuery own = is_live ? args.query<Index>(args.cell(i)) : RowQuery{};
    const bool is_long = own.end - own.begin > kShortRow;
    int64_t position = is_long ? kAbsent : scan_row(indices, args.offsets.entries, own);

    for (unsigned waiting = __ballot_sync(kAllLanes, is_long); waiting != 0;
         waiting &= waiting - 1) {
      const int owner = trailing_zeros(waiting);
      const RowQuery shared{__shfl_sync(kAllLanes, own.begin, owner),
                            __shfl_sync(kAllLanes, own.end, owner),
                            __shfl_sync(kAllLanes, own.col, owner)};
      const int64_t found = scan_row_together(indices, args.offsets.entries, shared);
      if (lane_id() == owner) position = found;
    }
    if (is_live) args.store(i, position);
  }
}

template <typename Index>
void find(const FindArgs& args, StreamHandle stream) {
  const bool is_hashed = args.hash.slots != nullptr;
  if (is_hashed || args.sorted_indices) {
    launch(is_hashed ? find_hashed_kernel<Index> : find_sorted_kernel<Index>,
           Vectorized(args.queries()), stream, args);
    return;
  }
  // Few queries spread over more warps, so that their long rows do not wait for each other.
  const auto per_warp =
      static_cast<int>(lesser<int64_t>(ceil_div(args.queries(), resident_warps()), kLanes));
  launch(find_unsorted_kernel<Index>, Vectorized(ceil_div(args.queries(), per_warp) * kLanes),
         stream, args, per_warp);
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

void launch_find(const FindArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_INDEX(args.index_dtype, Index, find<Index>(args, stream));
}

void launch_insert(const InsertArgs& args, StreamHandle stream) {
  launch(insert_kernel, Vectorized(args.count), stream, args);
}

void launch_gather(const GatherArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_WORD(args.dtype, T, gather<T>(args, stream));
}

}  // namespace torch_ext::ops
