#include "ops/search/kernel.h"

#include "core/warp.h"
#include "ops/search/index.h"
#include "ops/search/presort.h"
#include "ops/search/queries.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

// Queries a thread, where there are enough to go round.
constexpr int kSideBySide = SearchPlan::kLargestTile / kLanes;

// Rows this short stay in L1 while a warp bisects them.
constexpr int64_t kShortRow = 512;

// With so few keys, moving the queries and results is nearly all of the work.
constexpr int kScannedRow = 16;

// A large table leaves room for one block an SM, which must then hide all latency.
constexpr int kLargestBlock = 1024;

// A last tile moves back to end at `end`, and answers some queries twice. That is cheaper than
// bounds checks in every tile.
template <int N>
__device__ int64_t first_query(int64_t tile, int64_t end) {
  return lesser(tile, end - Tiles<N>::kItems) + lane_id();
}

template <typename Key>
__global__ void few_rounds_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs args) {
  for (const int64_t i : grid_stride(args.queries()))
    Queries<Key, 1, 1>(args, i).answer_in_few_rounds();
}

template <typename Key>
__global__ void sorter_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs args) {
  for (const int64_t i : grid_stride(args.queries()))
    Queries<Key, 1, 1>(args, i).answer_through_sorter();
}

template <typename Key>
__global__ void bisect_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs args) {
  for (const int64_t i : grid_stride(args.queries())) {
    Queries<Key, 1, 1>(args, i).template answer_by_bisection<int64_t>();
  }
}

template <typename Key>
__global__ void bisect_short_rows_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs args) {
  for (const int64_t tile : Tiles<kSideBySide>::of_warp(args.queries())) {
    // The rows can be on their way while the values are.
    const int64_t query = lesser(tile + int64_t{lane_id()} * kSideBySide, args.queries() - 1);
    prefetch_to_l2(args.row<Key>(args.per_row.divide(query)) + args.length / 2);
    Queries<Key, kSideBySide, kLanes>(args, first_query<kSideBySide>(tile, args.queries()))
        .template answer_by_bisection<uint32_t>();
  }
}

// A thread takes a pack of queries.
template <typename Key>
__global__ void scan_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs given, int64_t packs) {
  constexpr int kPack = kPackSize<Key>;
  SearchArgs args = given;
  args.value_dtype = args.key_dtype;  // so that the conversions fold away
  for (const int64_t pack : grid_stride(packs)) {
    const int64_t first = pack * kPack;
    const int64_t row = args.per_row.divide(first);
    // Once for each row. Every prefetch goes to L2, where those of one line take turns.
    if (first == row * args.per_row.value()) prefetch_to_l1(args.row<Key>(row));
    Queries<Key, kPack, 1>(args, first).answer_by_scan(args.row<Key>(row));
  }
}

template <typename Key>
__global__ void build_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs args,
                             TORCH_EXT_GRID_CONSTANT const SearchPlan plan, void* scratch,
                             Divisor row_size) {
  for (const int64_t i : grid_stride(args.rows * row_size.value())) {
    const int64_t row = row_size.divide(i);
    Tree<Key>(args, plan, scratch, row).build(static_cast<uint32_t>(i - row * row_size.value()));
  }
}

// A block takes `share` consecutive tiles, and fills its table again when it comes to a new row.
template <typename Key, typename Index, int N>
__global__ void __launch_bounds__(kLargestBlock, 1)
    index_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs args,
                 TORCH_EXT_GRID_CONSTANT const SearchPlan plan, void* scratch,
                 Divisor tiles_per_row, int64_t share) {
  auto* table = dynamic_shared<Comparable<Key>>();
  const int64_t begin = blockIdx.x * share;
  const int64_t end = lesser(begin + share, args.rows * tiles_per_row.value());

  for (int64_t row = tiles_per_row.divide(begin); row * tiles_per_row.value() < end; ++row) {
    const Index index(args, plan, scratch, row);
    __syncthreads();
    index.fill_table(table, threadIdx.x, blockDim.x);
    __syncthreads();

    const int64_t row_tile = row * tiles_per_row.value();
    const int64_t row_start = row * args.per_row.value();
    const int64_t from = row_start + greater<int64_t>(begin - row_tile, 0) * Tiles<N>::kItems;
    const int64_t row_end = row_start + args.per_row.value();
    const int64_t until = lesser(row_start + (end - row_tile) * Tiles<N>::kItems, row_end);
    const int64_t stride = int64_t{blockDim.x} * N;
    for (const int64_t tile :
         StridedRange(from + int64_t{threadIdx.x / kLanes} * Tiles<N>::kItems, until, stride)) {
      // With no other global load in flight, the next tile's values would wait for this one.
      if constexpr (std::is_same_v<Index, WholeTable<Key>>) {
        const int64_t next = tile + stride + int64_t{lane_id()} * N;
        if (next < until && args.value_dtype == args.key_dtype)
          prefetch_to_l2(static_cast<const Key*>(args.values) + next);
      }
      Queries<Key, N, kLanes>(args, first_query<N>(tile, row_end))
          .answer_by_index(row, index, table);
    }
  }
}

// For one row. Presorted queries have the second plan, and are taken across their chunks, a tile of
// each at a time.
template <typename Key>
__global__ void __launch_bounds__(kLargestBlock, 1)
    presorted_kernel(TORCH_EXT_GRID_CONSTANT const SearchArgs given,
                     TORCH_EXT_GRID_CONSTANT const Pack<SearchPlan, 2> plans, void* scratch,
                     const Presort presort, Divisor chunks) {
  auto* table = dynamic_shared<Key>();
  const bool is_presorted = *presort.is_used;
  SearchArgs args = given;
  if (is_presorted) args.values = presort.values;
  args.value_dtype = args.key_dtype;
  const Tree<Key> tree(args, plans.at[is_presorted], scratch, 0);
  tree.fill_table(table, threadIdx.x, blockDim.x);
  __syncthreads();

  constexpr int kTile = Tiles<kSideBySide>::kItems;
  for (const int64_t turn : detail::warp_stride(chunks.value() * (Presort::kChunk / kTile), 1)) {
    const int64_t within = chunks.divide(turn);
    const int64_t across = (turn - within * chunks.value()) * Presort::kChunk + within * kTile;
    const int64_t tile = is_presorted ? across : turn * kTile;
    if (tile >= args.queries()) continue;
    Queries<Key, kSideBySide, kLanes>(args, first_query<kSideBySide>(tile, args.queries()))
        .answer_by_index(0, tree, table);
  }
}

template <typename Key, typename Index, int N>
void launch_index(const SearchArgs& args, const SearchPlan& plan, void* scratch,
                  StreamHandle stream) {
  const int64_t tiles_per_row = ceil_div(args.per_row.value(), Tiles<N>::kItems);
  const int64_t tiles = args.rows * tiles_per_row;
  // A tiny table is no set-up to speak of, and many short blocks balance best.
  const bool is_tiny = plan.table.slots() <= 64;
  // Enough threads for a row's queries, and to fill the table in one round of loads.
  const int64_t wanted = std::max<int64_t>(tiles_per_row * kLanes, plan.table.slots() / 8);
  const auto block = static_cast<int>(std::clamp<int64_t>(
      detail::ceil_power_of_two(wanted), BlockRange{}.smallest, is_tiny ? 128 : kLargestBlock));
  // Few tiles still spread over the SMs, whose shared memories work in parallel.
  const int64_t least_blocks =
      std::max(args.rows, std::min<int64_t>(tiles, device_limits().sm_count));
  const int64_t tiles_per_warp = is_tiny ? 4 : 1;

  const auto kernel = index_kernel<Key, Index, N>;
  Vectorized policy(std::max(tiles * kLanes / tiles_per_warp, least_blocks * block));
  policy.block_range(block, block)
      .shared_bytes(plan.table.slots() * int64_t{sizeof(Comparable<Key>)});
  LaunchConfig config = (is_tiny ? policy : policy.resident()).plan(kernel);
  const int64_t share = ceil_div(tiles, config.grid);
  config.grid = ceil_div(tiles, share);
  launch(kernel, config, stream, args, plan, scratch, Divisor(tiles_per_row), share);
}

template <typename Key>
void launch_bisection(const SearchArgs& args, StreamHandle stream) {
  const int64_t count = args.queries();
  const bool is_few = count <= int64_t{256} * device_limits().sm_count;
  // A batch of such rows is read whole in any case, so extra loads cost no extra traffic.
  const bool rows_are_small = args.rows > 1 && args.length * sizeof(Key) <= 4096;
  if (args.sorter.data != nullptr) {
    launch(sorter_kernel<Key>, Vectorized(count), stream, args);
  } else if (!is_few && args.length <= kShortRow && args.per_row.value() <= kShortRow) {
    launch(bisect_short_rows_kernel<Key>, Tiles<kSideBySide>::policy(count), stream, args);
  } else {
    launch(is_few || rows_are_small ? few_rounds_kernel<Key> : bisect_kernel<Key>,
           Vectorized(count), stream, args);
  }
}

template <typename Key, typename Result>
void launch_presorted(const SearchArgs& all, const SearchPlan& plan, void* scratch,
                      Workspace& workspace, StreamHandle stream) {
  const int64_t batches = ceil_div(all.queries(), Presort::kMostQueries);
  const int64_t most = ceil_div(all.queries(), batches);
  const auto [values, places, is_used] = workspace.take_each<Key, uint16_t, bool>(most, most, 1);
  const Presort presort{values, places, is_used};
  for (int64_t first = 0; first < all.queries(); first += most) {
    const int64_t count = std::min(most, all.queries() - first);
    Result* results = static_cast<Result*>(all.results) + first;
    SearchArgs args = all;
    args.values = static_cast<const Key*>(all.values) + first;
    args.results = results;
    args.per_row = Divisor(count);
    const auto resident = [count](int block, int per_thread, int64_t shared_bytes) {
      return Vectorized(count, per_thread)
          .block_range(block, block)
          .shared_bytes(shared_bytes)
          .resident();
    };
    launch(presort_kernel<Key>,
           resident(Presort::kBlock, Presort::kPerThread, Presort::kChunk * sizeof(Key)), stream,
           args, presort);
    launch(presorted_kernel<Key>, resident(kLargestBlock, 1, plan.table.slots() * sizeof(Key)),
           stream, args, {plan, plan_once_presorted(plan, sizeof(Key))}, scratch, presort,
           Divisor(ceil_div(count, Presort::kChunk)));
    launch(put_back_kernel<Result>,
           resident(Presort::kBlock, Presort::kPerThread, Presort::kChunk * sizeof(Result)), stream,
           results, count, presort);
  }
}

template <typename Key>
void launch_tree(const SearchArgs& args, const SearchPlan& plan, void* scratch,
                 Workspace& workspace, StreamHandle stream) {
  if (plan.depth > 0) {
    launch(build_kernel<Key>, Vectorized(args.rows * plan.scratch_size()), stream, args, plan,
           scratch, Divisor(plan.scratch_size()));
  }
  if constexpr (sizeof(Key) >= 4) {
    if (plan.presorts) {
      const auto run =
          args.int32_results ? launch_presorted<Key, int32_t> : launch_presorted<Key, int64_t>;
      return run(args, plan, scratch, workspace, stream);
    }
  }
  if (args.queries() < int64_t{kSideBySide} * kLargestBlock * device_limits().sm_count) {
    launch_index<Key, Tree<Key>, 1>(args, plan, scratch, stream);
  } else if (plan.aim) {
    launch_index<Key, Tree<Key>, kSideBySide>(args, plan, scratch, stream);
  } else if (plan.run_size == 2) {
    // So short a search leaves registers for more queries.
    constexpr int kQueries = sizeof(Key) == 8 ? kSideBySide : 2 * kSideBySide;
    static_assert(Tiles<kQueries>::kItems <= kTreeQueriesPerRow);
    launch_index<Key, Tree<Key, Runs::kOfTwo>, kQueries>(args, plan, scratch, stream);
  } else {
    launch_index<Key, Tree<Key, Runs::kNotAimed>, kSideBySide>(args, plan, scratch, stream);
  }
}

template <typename Key>
bool suits_scan(const SearchArgs& args) {
  const auto is_in_packs = [](const void* rows, int64_t length) {
    return fills_packs(static_cast<const Key*>(rows), length);
  };
  return args.length > 0 && args.length <= kScannedRow && args.sorter.data == nullptr &&
         args.value_dtype == args.key_dtype && is_in_packs(args.keys, args.length) &&
         is_in_packs(args.values, args.per_row.value()) &&
         is_in_packs(args.results, args.per_row.value());
}

template <typename Key>
void launch_for_key(const SearchArgs& args, const SearchPlan& plan, void* scratch,
                    Workspace& workspace, StreamHandle stream) {
  if constexpr (sizeof(Key) == 4) {
    if (suits_scan<Key>(args)) {
      return launch(scan_kernel<Key>, Vectorized(args.queries(), kPackSize<Key>), stream, args,
                    args.queries() / kPackSize<Key>);
    }
  }
  switch (plan.method) {
    case SearchMethod::kBisection:
      return launch_bisection<Key>(args, stream);
    case SearchMethod::kWholeTable:
      return launch_index<Key, WholeTable<Key>, kSideBySide>(args, plan, scratch, stream);
    case SearchMethod::kTree:
      return launch_tree<Key>(args, plan, scratch, workspace, stream);
  }
}

SearchMachine search_machine() {
  const DeviceLimits& device = device_limits();
  return {.workers = device.sm_count,
          .table_bytes = detail::floor_power_of_two(device.shared_per_block_opt_in),
          .free_slots = 4096,
          .cache_bytes = device.l2_bytes,
          .tree_queries = int64_t{kLargestBlock} * device.sm_count,
          .aims = true,
          .presorts = device.shared_per_block_opt_in >= Presort::kMostBytes};
}

}  // namespace

void launch_search(const SearchArgs& args, Workspace& workspace, StreamHandle stream) {
  const SearchPlan plan = plan_search(args, search_machine());
  void* scratch = take_scratch(args, plan, workspace);
  TORCH_EXT_DISPATCH_KEY(args.key_dtype, Key,
                         launch_for_key<Key>(args, plan, scratch, workspace, stream));
}

}  // namespace torch_ext::ops
