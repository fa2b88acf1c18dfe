// Compares each query with every point of its graph, in the tiles of a matrix product. Distances
// are sums of squared differences, and not |x|^2 - 2xy + |y|^2, which cancels for near points. They
// go from registers straight to the collectors.
#include "core/steps.h"
#include "ops/spatial/collectors.h"

namespace torch_ext::ops {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kLanes;
constexpr int kSlabDims = 16;
constexpr int kPointsPerLane = 4;
constexpr int kTilePoints = kPointsPerLane * kLanes;
template <typename T>
constexpr int kQueriesPerWarp = 32 / sizeof(T);

template <typename T, int Count>
struct alignas(16) Several {
  T at[Count];
};

// Some axes of `Rows` consecutive points, by axis.
template <typename T, int Rows>
struct Slab {
  // The padding spreads the transposing stores over the banks.
  alignas(16) T at[kSlabDims][Rows + 16 / sizeof(T)];

  // Past the last point, it repeats that.
  __device__ void load(const Points& points, int64_t first, int64_t last, int64_t first_axis) {
    const int axis = static_cast<int>(threadIdx.x % kSlabDims);
    if (first_axis + axis >= points.dims) return;
    constexpr int kRowsAtOnce = kThreads / kSlabDims;
    const int first_row = static_cast<int>(threadIdx.x / kSlabDims);
    const auto last_row = static_cast<int>(lesser<int64_t>(last - first, Rows - 1));
    const T* origin = points.at<T>(first) + first_axis + axis;
    TORCH_EXT_UNROLL
    for (int i = 0; i < Rows / kRowsAtOnce; ++i) {
      const int row = first_row + i * kRowsAtOnce;
      at[axis][row] = load_read_only(origin + lesser(row, last_row) * points.dims);
    }
  }

  // The `group`-th group of `Count` points.
  template <int Count>
  [[nodiscard]] __device__ Several<T, Count> read(int axis, int group) const {
    return reinterpret_cast<const Several<T, Count>*>(at[axis])[group];
  }
};

template <typename T, typename Collector>
__global__ void __launch_bounds__(kThreads, 2)
    tile_kernel(TORCH_EXT_GRID_CONSTANT const Search search) {
  constexpr int kQueries = kQueriesPerWarp<T>;
  constexpr int kTileQueries = kQueries * kWarps;
  __shared__ Slab<T, kTilePoints> points;
  __shared__ Slab<T, kTileQueries> queries;
  if (search.faults.any()) return;
  // Through a shuffle, so that the compiler knows that the lanes agree.
  const int warp = shuffle(static_cast<int>(threadIdx.x / kLanes), 0);

  for (int64_t first = int64_t{blockIdx.x} * kTileQueries; first < search.queries.count;
       first += int64_t{gridDim.x} * kTileQueries) {
    const int64_t last = lesser(first + kTileQueries, search.queries.count) - 1;
    const Span all{search.spans[first].begin, search.spans[last].end};
    // Past the last query, it is repeated and not finished.
    const int64_t own_first = first + int64_t{warp} * kQueries;
    const auto query = [&](int i) { return lesser(own_first + i, last); };
    Collector collectors[kQueries] = {};
    for (int round = 0, has_more = 1; has_more != 0; ++round) {
      TORCH_EXT_UNROLL
      for (int i = 0; i < kQueries; ++i) collectors[i].start(search, query(i), round);

      for (int32_t tile = all.begin; tile < all.end; tile += kTilePoints) {
        T distances[kQueries][kPointsPerLane] = {};
        for (int64_t first_axis = 0; first_axis < search.points.dims; first_axis += kSlabDims) {
          __syncthreads();
          points.load(search.points, tile, all.end - 1, first_axis);
          queries.load(search.queries, first, last, first_axis);
          __syncthreads();
          const auto axes =
              static_cast<int>(lesser<int64_t>(search.points.dims - first_axis, kSlabDims));
          TORCH_EXT_UNROLL_BY(4)
          for (int axis = 0; axis < axes; ++axis) {
            const auto xs = points.template read<kPointsPerLane>(axis, lane_id());
            const auto ys = queries.template read<kQueries>(axis, warp);
            TORCH_EXT_UNROLL
            for (int i = 0; i < kQueries; ++i) {
              TORCH_EXT_UNROLL
              for (int j = 0; j < kPointsPerLane; ++j) {
                distances[i][j] = plus_square(distances[i][j], xs.at[j] - ys.at[i]);
              }
            }
          }
        }
        TORCH_EXT_UNROLL
        for (int i = 0; i < kQueries; ++i) {
          const Span span = search.spans[query(i)];
          TORCH_EXT_UNROLL
          for (int j = 0; j < kPointsPerLane; ++j) {
            const int32_t id = tile + lane_id() * kPointsPerLane + j;
            collectors[i].offer({distances[i][j], id}, span.has(id));
          }
        }
      }

      has_more = 0;
      TORCH_EXT_UNROLL
      for (int i = 0; i < kQueries; ++i) {
        if (own_first + i <= last && collectors[i].finish(search, query(i), round)) has_more = 1;
      }
      has_more = __syncthreads_or(has_more);
    }
  }
}

template <typename T>
struct AllPairs {
  static const void* build(const Points& /*points*/, const Steps& /*steps*/) { return nullptr; }

  template <typename Collector>
  static void collect(const Search& search, const Steps& steps) {
    const int64_t threads = ceil_div(search.queries.count, kQueriesPerWarp<T>) * kLanes;
    launch(tile_kernel<T, Collector>, Vectorized(threads).block_range(kThreads, kThreads),
           steps.stream, search);
  }
};

}  // namespace

void launch_search_tiles(Search& search, Workspace& workspace, StreamHandle stream) {
  next_pass<AllPairs, Counter, Selector>(search, Steps{workspace, stream});
}

}  // namespace torch_ext::ops
