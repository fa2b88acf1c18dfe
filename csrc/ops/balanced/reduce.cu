// The balanced reduction. A row is merged at three levels, each in a fixed order: a lane folds its
// run of entries, a warp passes open rows from run to run, and a last kernel joins what spans cut.
#include "ops/balanced/kernel.h"
#include "ops/balanced/walk.h"

namespace torch_ext::ops {
namespace {

// One lane's part of one span: N features of every run that its group takes.
template <typename T, int N, typename Reducer, bool HasWinners>
class SpanReduction {
  using State = typename Reducer::State;
  using States = Pack<State, N>;
  using Out = typename Reducer::Out;

 public:
  __device__ SpanReduction(const ReduceArgs& args, const Reducer& reducer, const Groups& groups,
                           const Divisor& head_width, int64_t index, int64_t pass)
      : args_(args), reducer_(reducer), groups_(groups), index_(index) {
    // A lane past the end of the row repeats its start, and writes nothing.
    writes_ = groups.pack(pass) * N < args.width;
    feature_ = writes_ ? groups.pack(pass) * N : 0;
    head_ = head_width.divide(feature_);
  }

  __device__ void run() {
    const Span span = find_span(args_.entries, index_);
    const int64_t cut_row = args_.entries.cut_row(span);
    if (lane_id() == 0 && feature_ == 0) args_.cut_rows[index_] = cut_row;
    first_row_ = span.begin.row;
    is_first_row_cut_ = cut_row >= 0;
    walk<HasWinners>(
        args_.entries, span,
        [&](const Tile& tile) {
          for (int first = 0; first < tile.count; first += groups_.count() * kRun) {
            reduce_run(tile, first + groups_.own() * kRun);
          }
        },
        [&](int64_t row, unsigned empty) {
          for (int i = groups_.own(); i < kLanes; i += groups_.count()) {
            if (((empty >> i) & 1) != 0) write(row + i, Pack<Out, N>::of(Reducer::of_empty_row()));
          }
        });
    if (groups_.own() == 0) leave(args_.tail<State>(index_), open_);
  }

 private:
  __device__ static States identity() { return States::of(Reducer::identity()); }

  __device__ static States merge(const States& left, States right) {
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) right.at[f] = Reducer::merge(left.at[f], right.at[f]);
    return right;
  }

  __device__ void reduce_run(const Tile& tile, int first) {
    const auto width = static_cast<uint32_t>(args_.width);
    const auto sources = load_run(tile.staged.source + first);
    const auto ids = load_run(tile.staged.id + first);
    const auto marks = load_run(tile.staged.mark + first);

    // Every load is under way before the first is needed.
    const T* x =
        computed_once(static_cast<const T*>(args_.x) + tile.first_source * width + feature_);
    Pack<T, N> terms[kRun];
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) terms[k] = load_pack<T, N>(x + uint64_t{sources.at[k]} * width);
    auto weights = Pack<T, kRun>::of(static_cast<T>(1.0F));
    if (args_.weights != nullptr) {
      const auto heads = static_cast<uint32_t>(args_.heads);
      const T* of_head =
          computed_once(static_cast<const T*>(args_.weights) + tile.first_id * heads + head_);
      TORCH_EXT_UNROLL
      for (int k = 0; k < kRun; ++k)
        weights.at[k] = load_read_only(of_head + uint64_t{ids.at[k]} * heads);
    }

    // The first row to end here may have begun in an earlier run, so it has to wait for that.
    States waiting = identity();
    unsigned waiting_mark = 0;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) {
      const unsigned mark = marks.at[k];
      const auto id = static_cast<uint32_t>(tile.first_id + ids.at[k]);
      auto winners = Pack<uint32_t, N>::of(id);
      if constexpr (HasWinners) {
        const int64_t row =
            args_.winners.by_source ? sources.at[k] : first_row_ + Tile::row_of(mark);
        winners = load_pack<uint32_t, N>(args_.winners.ids + row * width + feature_);
      }
      TORCH_EXT_UNROLL
      for (int f = 0; f < N; ++f) {
        const State term = reducer_.lift(weights.at[k] * terms[k].at[f], id);
        if (first + k < tile.count && winners.at[f] == id)
          open_.at[f] = Reducer::merge(open_.at[f], term);
      }
      if ((mark & Tile::kEndsRow) == 0) continue;
      if (waiting_mark == 0) {
        waiting = open_;
        waiting_mark = mark;
      } else {
        finish(Tile::row_of(mark), open_);
      }
      open_ = identity();
    }

    if (groups_.count() > 1) {
      // The first group's open row went on from the last group's, and will do so again.
      const States before = open_before(waiting_mark != 0);
      if (groups_.own() > 0) waiting = merge(before, waiting);
      open_ = groups_.own() > 0 ? identity() : before;
    }
    if (waiting_mark == Tile::kEndsRow && is_first_row_cut_) {
      leave(args_.head<State>(index_), waiting);
    } else if (waiting_mark != 0) {
      finish(Tile::row_of(waiting_mark), waiting);
    }
  }

  // All of the row that is open after the previous group's run: a scan that stops at row ends.
  __device__ States open_before(bool ends_a_row) const {
    const unsigned enders = __ballot_sync(kAllLanes, ends_a_row) << (kLanes - 1 - lane_id());
    const int reach =
        enders == 0
            ? lane_id()
            : lane_id() - ((lane_id() - __clz(static_cast<int>(enders))) & -groups_.lanes());
    States open = open_;
    TORCH_EXT_UNROLL_BY(1)
    for (int distance = groups_.lanes(); distance < kLanes; distance *= 2) {
      const States earlier = shuffle(open, lane_id() - distance);
      if (distance <= reach) open = merge(earlier, open);
    }
    return shuffle(open, lane_id() - groups_.lanes());
  }

  __device__ void finish(unsigned row_in_span, const States& states) const {
    const int64_t row = first_row_ + row_in_span;
    const IndexArray& indptr = args_.entries.offsets.indptr;
    const int64_t length = reducer_.needs_length() ? indptr[row + 1] - indptr[row] : 0;
    Pack<Out, N> results;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) results.at[f] = reducer_.finish(states.at[f], length);
    write(row, results);
  }

  __device__ void write(int64_t row, const Pack<Out, N>& results) const {
    Out* out = static_cast<Out*>(args_.out) + row * args_.width + feature_;
    if (writes_) store_streaming(reinterpret_cast<Pack<Out, N>*>(out), results);
  }

  __device__ void leave(State* scratch, const States& states) const {
    if (writes_) store_pack(scratch + feature_, states);
  }

  const ReduceArgs& args_;
  const Reducer& reducer_;
  const Groups& groups_;
  int64_t index_;
  int64_t feature_;
  int64_t head_;
  bool writes_;
  int64_t first_row_ = 0;
  bool is_first_row_cut_ = false;
  States open_ = identity();
};

template <typename T, int N, typename Reducer, bool HasWinners>
__global__ void __launch_bounds__(kWalkBlock)
    reduce_kernel(TORCH_EXT_GRID_CONSTANT const ReduceArgs args, const Reducer reducer,
                  const Groups groups, const Divisor spans, const Divisor head_width) {
  for (const int64_t item : grid_stride_of_warp(spans.value() * groups.passes)) {
    const int64_t pass = spans.divide(item);
    SpanReduction<T, N, Reducer, HasWinners>(args, reducer, groups, head_width,
                                             item - pass * spans.value(), pass)
        .run();
  }
}

template <typename Reducer>
__global__ void bundle_kernel(const ReduceArgs args, const Divisor width) {
  for (const int64_t item : grid_stride(args.bundles() * args.width)) {
    const int64_t bundle = width.divide(item);
    merge_bundle<Reducer>(args, bundle, item - bundle * args.width);
  }
}

template <typename Reducer>
__global__ void join_kernel(const ReduceArgs args, const Reducer reducer, const Divisor width) {
  for (const int64_t item : grid_stride(args.entries.spans() * args.width)) {
    const int64_t span = width.divide(item);
    join_cut_row(args, reducer, span, item - span * args.width);
  }
}

template <typename T>
void reduce(const ReduceArgs& args, StreamHandle stream) {
  with_reducer<T>(args, [&](auto reducer, auto has_winners) {
    using Reducer = decltype(reducer);
    constexpr bool kHasWinners = decltype(has_winners)::value;
    const bool in_packs = are_in_packs<T>(args.head_width, args.x, args.winners.ids);
    const Groups groups(args.width / (in_packs ? kPackSize<T> : 1));
    const int64_t spans = args.entries.spans();
    launch(in_packs ? reduce_kernel<T, kPackSize<T>, Reducer, kHasWinners>
                    : reduce_kernel<T, 1, Reducer, kHasWinners>,
           walk_policy(args.entries, groups), stream, args, reducer, groups, Divisor(spans),
           Divisor(args.head_width));
    if (spans == 1) return;
    const Divisor width(args.width);
    launch(bundle_kernel<Reducer>, Vectorized(args.bundles() * args.width), stream, args, width);
    launch(join_kernel<Reducer>, Vectorized(spans * args.width), stream, args, reducer, width);
  });
}

}  // namespace

int64_t span_length(const Offsets& offsets, int64_t row_bytes, StreamHandle /*stream*/) {
  const int64_t packs = ceil_div(row_bytes, kPackBytes);
  // Long enough to repay finding its ends, and short enough that the last ones leave no SM idle.
  const int64_t longest = packs >= 16 ? 512 : 2048;
  const int64_t shortest = packs >= 4 ? 64 : kTileSize;
  const int64_t work = (offsets.rows + offsets.entries) * ceil_div(packs, kLanes);
  const int64_t length = int64_t{1} << index_bits(work / (2 * resident_warps()));
  return lesser(greater(length, shortest), longest);
}

void launch_reduce(const ReduceArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, reduce<T>(args, stream));
}

}  // namespace torch_ext::ops
