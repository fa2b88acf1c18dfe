// The passes that compute something for each entry, from its row and its source.
#include "ops/balanced/kernel.h"
#include "ops/balanced/walk.h"

namespace torch_ext::ops {
namespace {

// Calls on_tile(tile, the span's first row, pass) on this warp's share of the work.
template <typename OnTile>
__device__ void for_each_tile(const Entries& entries, const Groups& groups, const Divisor& spans,
                              const OnTile& on_tile) {
  for_each_span(spans, groups, [&](int64_t span, int64_t pass) {
    // Backwards, to start on what the pass before this one left in the cache.
    Walk walk(entries, spans.value() - 1 - span, [](int64_t /*row*/, unsigned /*empty*/) {});
    walk.mark_every_entry();
    walk.for_each_tile(
        false, [](int64_t /*first_id*/, const auto& /*ids*/) {},
        [&](const Tile& tile) { on_tile(tile, walk.span().begin.row, pass); });
  });
}

template <typename Args, typename... More>
void launch_walk(void (*kernel)(Args, Groups, Divisor, More...), Args args, const Groups& groups,
                 StreamHandle stream, More... more) {
  args.entries.span_length = span_length(kernel, args.entries.offsets, groups);
  launch(kernel, walk_policy(args.entries, groups), stream, args, groups,
         Divisor(args.entries.spans()), more...);
}

// Neighbouring groups take neighbouring entries, so that stores coalesce however narrow a row is.
template <typename T, int N, typename Combiner>
__global__ void __launch_bounds__(kWalkBlock, blocks_per_sm<T, N>(false))
    map_kernel(TORCH_EXT_GRID_CONSTANT const MapArgs args, const Groups groups,
               const Divisor spans) {
  using OfRow = typename Combiner::OfRow;
  const int64_t width = args.width;
  for_each_tile(
      args.entries, groups, spans, [&](const Tile& tile, int64_t first_row, int64_t pass) {
        const int64_t feature = groups.pack(pass) * N;
        if (feature >= width) return;
        const RowsFrom by_row(static_cast<const OfRow*>(args.by_row) + first_row * width + feature,
                              width);
        const RowsFrom by_source(
            static_cast<const T*>(args.by_source) + tile.first_source * width + feature, width);
        const RowsFrom out(static_cast<T*>(args.out) + tile.first_id * width + feature, width);
        for (int first = groups.own(); first < tile.count; first += groups.count() * kRun) {
          const auto slot = [&](int k) { return first + k * groups.count(); };
          Pack<T, N> values[kRun] = {};
          if constexpr (Combiner::kReadsSource) {
            TORCH_EXT_UNROLL
            for (int k = 0; k < kRun; ++k)
              values[k] = load_pack<T, N>(by_source[tile.sources[slot(k)]]);
          }
          TORCH_EXT_UNROLL
          for (int k = 0; k < kRun; ++k) {
            const auto of_row = load_pack<OfRow, N>(by_row[Mark::row(tile.marks[slot(k)])]);
            TORCH_EXT_UNROLL
            for (int f = 0; f < N; ++f)
              values[k].at[f] = Combiner::apply(of_row.at[f], values[k].at[f]);
          }
          TORCH_EXT_UNROLL
          for (int k = 0; k < kRun; ++k) {
            if (slot(k) < tile.count) store_pack(out[tile.ids[slot(k)]], values[k]);
          }
        }
      });
  // A row's Normalizer comes from a reduction, which has checked them.
  if (args.combine != MapArgs::Combine::kNormalize) check_offsets(args.entries.offsets);
  zero_strays(args.entries, args.width, static_cast<T*>(args.out));
}

template <typename T>
void map(const MapArgs& args, StreamHandle stream) {
  const bool in_packs = are_in_packs<T>(args.width, args.by_row, args.by_source);
  const Groups groups(args.width / (in_packs ? kPackSize<T> : 1));
  with_combiner<T>(args, [&](auto combiner) {
    using Combiner = decltype(combiner);
    launch_walk(in_packs ? map_kernel<T, kPackSize<T>, Combiner> : map_kernel<T, 1, Combiner>, args,
                groups, stream);
  });
}

// The dot product over N features, for each entry of a run.
template <typename T, int N, bool HasWinners>
__device__ void multiply_run(const DotArgs& args, const Tile& tile, int first, int64_t first_row,
                             uint32_t feature, Accumulator<T> (&sums)[kRun]) {
  const int64_t width = args.heads * args.head_width;
  const auto sources = load_run(tile.sources + first);
  const auto marks = load_run(tile.marks + first);
  const RowsFrom a(static_cast<const T*>(args.a) + first_row * width + feature, width);
  const RowsFrom b(static_cast<const T*>(args.b) + feature, width);
  const auto row = [&](int k) { return Mark::row(marks.at[k]); };

  Pack<T, N> of_source[kRun];
  TORCH_EXT_UNROLL
  for (int k = 0; k < kRun; ++k) of_source[k] = load_pack<T, N>(b[sources.at[k]]);
  const auto of_first_row = load_pack<T, N>(a[row(0)]);
  const auto multiply = [&](int k, const Pack<T, N>& of_row) {
    uint32_t id = 0;
    auto winners = Pack<uint32_t, N>::of(id);
    if constexpr (HasWinners) {
      id = static_cast<uint32_t>(tile.first_id + tile.ids[first + k]);
      const int64_t of = args.winners.by_source ? sources.at[k] : first_row + row(k);
      winners = load_pack<uint32_t, N>(args.winners.ids + of * width + feature);
    }
    sums[k] = 0;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) {
      if (winners.at[f] == id) sums[k] += of_row.at[f] * of_source[k].at[f];
    }
  };

  if (__all_sync(kAllLanes, row(0) == row(kRun - 1) && first + kRun <= tile.count)) {
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) multiply(k, of_first_row);
    return;
  }
  // There are registers for the rows of half a run. The other half's wait in the cache.
  constexpr int kHalf = kRun / 2;
  TORCH_EXT_UNROLL
  for (int k = kHalf; k < kRun; ++k) {
    if (row(k) != row(k - 1)) prefetch_to_l1(a[row(k)]);
  }
  TORCH_EXT_UNROLL
  for (int half = 0; half < kRun; half += kHalf) {
    if (half > 0) __syncwarp();  // keeps the compiler from starting these loads early
    Pack<T, N> of_row[kHalf];
    TORCH_EXT_UNROLL
    for (int k = 0; k < kHalf; ++k)
      of_row[k] = half + k == 0 ? of_first_row : load_pack<T, N>(a[row(half + k)]);
    TORCH_EXT_UNROLL
    for (int k = 0; k < kHalf; ++k) multiply(half + k, of_row[k]);
  }
}

// Sums each of a run's values over `lanes` neighbours. At each step two lanes trade halves of what
// they hold, which takes 7 shuffles for 8 lanes where one value at a time would take 24. Returns
// the part of the run that this lane ends up with, at the front of `sums`.
template <typename Float>
__device__ Range sum_over_lanes(Float (&sums)[kRun], int lanes) {
  int first = 0;
  TORCH_EXT_UNROLL
  for (int distance = 1; distance < kRun; distance *= 2) {
    if (distance >= lanes) break;
    const int half = kRun / 2 / distance;
    const bool keeps_upper = (lane_id() & distance) != 0;
    TORCH_EXT_UNROLL
    for (int k = 0; k < half; ++k) {
      const Float traded = keeps_upper ? sums[k] : sums[half + k];
      sums[k] =
          (keeps_upper ? sums[half + k] : sums[k]) + __shfl_xor_sync(kAllLanes, traded, distance);
    }
    first += keeps_upper ? half : 0;
  }
  for (int distance = kRun; distance < lanes; distance *= 2) {
    sums[0] += __shfl_xor_sync(kAllLanes, sums[0], distance);
  }
  const bool is_spare = (lane_id() & (lanes - 1)) >= kRun;
  return {first, first + (is_spare ? 0 : greater(kRun >> trailing_zeros(lanes), 1))};
}

// Each head has 2^head_bits lanes of a group.
template <typename T, int N, bool HasWinners>
__global__ void __launch_bounds__(kWalkBlock, blocks_per_sm<T, N>(!HasWinners))
    dot_kernel(TORCH_EXT_GRID_CONSTANT const DotArgs args, const Groups groups, const Divisor spans,
               int head_bits) {
  const int head_lanes = 1 << head_bits;
  const auto heads = static_cast<uint32_t>(args.heads);
  const auto head_width = static_cast<int>(args.head_width);
  for_each_tile(
      args.entries, groups, spans, [&](const Tile& tile, int64_t first_row, int64_t pass) {
        const auto head = static_cast<uint32_t>(groups.pack(pass) >> head_bits);
        const RowsFrom out(static_cast<T*>(args.out) + tile.first_id * heads + head, heads);
        for (int step = 0; step < tile.count; step += groups.count() * kRun) {
          const int first = step + groups.own() * kRun;
          Accumulator<T> sums[kRun];
          Range own;
          // Only a head that has the whole warp takes several rounds, and a lane then has one sum.
          Accumulator<T> of_earlier_rounds = 0;
          int round = 0;
          do {
            const int feature = round + (lane_id() & (head_lanes - 1)) * N;
            const bool is_live = head < heads && feature < head_width;
            multiply_run<T, N, HasWinners>(args, tile, first, first_row,
                                           is_live ? head * head_width + feature : 0, sums);
            TORCH_EXT_UNROLL
            for (Accumulator<T>& sum : sums) sum = is_live ? sum : 0;
            own = sum_over_lanes(sums, head_lanes);
            of_earlier_rounds = sums[0] += of_earlier_rounds;
          } while ((round += head_lanes * N) < head_width);
          const int slot = first + static_cast<int>(own.begin);
          const int count =
              head < heads ? lesser(static_cast<int>(own.size()), tile.count - slot) : 0;
          TORCH_EXT_UNROLL
          for (int k = 0; k < kRun; ++k) {
            if (k >= count) break;
            store_streaming(out[tile.ids[slot + k]], static_cast<T>(sums[k]));
          }
        }
      });
  check_offsets(args.entries.offsets);
  zero_strays(args.entries, args.heads, static_cast<T*>(args.out));
}

template <typename T, bool HasWinners>
void dot(const DotArgs& args, StreamHandle stream) {
  const bool in_packs = are_in_packs<T>(args.head_width, args.a, args.b, args.winners.ids);
  const int64_t packs = args.head_width / (in_packs ? kPackSize<T> : 1);
  const int head_bits = index_bits(lesser<int64_t>(packs, kLanes));
  const Groups groups(args.heads << head_bits);
  launch_walk(in_packs ? dot_kernel<T, kPackSize<T>, HasWinners> : dot_kernel<T, 1, HasWinners>,
              args, groups, stream, head_bits);
}

}  // namespace

void launch_map(const MapArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, map<T>(args, stream));
}

void launch_dot(const DotArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_FLOAT(
      args.dtype, T, (args.winners.ids != nullptr ? dot<T, true> : dot<T, false>)(args, stream));
}

}  // namespace torch_ext::ops
