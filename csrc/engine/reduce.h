// The balanced reduction. A row is merged at three levels, each in a fixed order: a lane folds its
// run of entries, a warp passes open rows from run to run, and a last kernel joins what spans cut.
#include "ops/balanced/kernel.h"
#include "ops/balanced/walk.h"

namespace torch_ext::ops {
namespace {

// One lane's part of one span: N features of every run that its group takes.
template <typename T, int N, typename Reducer, bool HasWinners>
class SpanReduction {
  using Term = Accumulator<T>;
  using State = typename Reducer::State;
  using States = Pack<State, N>;
  using Out = typename Reducer::Out;

  struct Run {
    Pack<T, N> features[kRun];
    Pack<Term, kRun> weights;
    Pack<uint32_t, kRun> sources;
    Pack<uint32_t, kRun> ids;
    Pack<uint16_t, kRun> marks;
    uint32_t first_id;
  };

 public:
  __device__ SpanReduction(const ReduceArgs& args, const Reducer& reducer, const Groups& groups,
                           const Divisor& head_width, int64_t index, int64_t pass)
      : args_(args), reducer_(reducer), groups_(groups), index_(index) {
    // A lane past the end of the row repeats its start, and writes nothing.
    writes_ = groups.pack(pass) * N < args.width;
    feature_ = writes_ ? static_cast<uint32_t>(groups.pack(pass) * N) : 0;
    head_ = head_width.divide(feature_);
  }

  __device__ void run() {
    Walk walk(args_.entries, index_, [&](int64_t row, unsigned empty) {
      for (int i = groups_.own(); i < kLanes; i += groups_.count()) {
        if (((empty >> i) & 1) != 0)
          write(rows_of_out(row), i, Pack<Out, N>::of(Reducer::of_empty_row()));
      }
    });
    if constexpr (HasWinners) walk.mark_every_entry();
    span_ = walk.span();
    out_ = computed_once(rows_of_out(span_.begin.row));
    if (lane_id() == 0 && feature_ == 0) args_.first_rows[index_] = args_.entries.first_row(span_);
    if (!walk.has_tail() && groups_.own() == 0) leave(args_.tail<State>(index_), identity());

    const bool stages_weights = args_.weights != nullptr && args_.heads == 1;
    const auto stage_weights = [&](int64_t first_id, const Pack<uint32_t, kRun>& ids) {
      auto weights = Pack<Term, kRun>::of(1);
      if (stages_weights) {
        const RowsFrom<const T> all(static_cast<const T*>(args_.weights) + first_id, 1);
        TORCH_EXT_UNROLL
        for (int k = 0; k < kRun; ++k) weights.at[k] = load_read_only(all[ids.at[k]]);
      }
      stage(staged_weights(), weights);
    };
    walk.for_each_tile(stages_weights, stage_weights, [&](const Tile& tile) {
      for (int first = 0; first < tile.count; first += groups_.count() * kRun) {
        reduce(load(tile, first + groups_.own() * kRun));
      }
    });
  }

 private:
  __device__ static Term* staged_weights() {
    __shared__ Pack<Term, kTileSize> of_each_warp[kWarpsPerBlock];
    return of_each_warp[threadIdx.x / kLanes].at;
  }

  __device__ static States identity() { return States::of(Reducer::identity()); }

  __device__ static States merge(const States& left, States right) {
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) right.at[f] = Reducer::merge(left.at[f], right.at[f]);
    return right;
  }

  // Every load is under way before the first is needed.
  [[nodiscard]] __device__ Run load(const Tile& tile, int first) const {
    Run run;
    run.sources = load_run(tile.sources + first);
    const RowsFrom<const T> x(
        static_cast<const T*>(args_.x) + tile.first_source * args_.width + feature_, args_.width);
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) run.features[k] = load_pack<T, N>(x[run.sources.at[k]]);
    run.ids = load_run(tile.ids + first);
    run.marks = load_run(tile.marks + first);
    run.first_id = static_cast<uint32_t>(tile.first_id);
    if (args_.heads == 1) {
      run.weights = load_run(staged_weights() + first);
      return run;
    }
    const RowsFrom<const T> weights(
        static_cast<const T*>(args_.weights) + tile.first_id * args_.heads + head_, args_.heads);
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) run.weights.at[k] = load_read_only(weights[run.ids.at[k]]);
    return run;
  }

  __device__ void add(States& states, const Run& run, int k) const {
    const uint32_t id = run.first_id + run.ids.at[k];
    auto winners = Pack<uint32_t, N>::of(id);
    if constexpr (HasWinners) {
      const int64_t row = args_.winners.by_source ? run.sources.at[k]
                                                  : span_.begin.row + Mark::row(run.marks.at[k]);
      winners = load_pack<uint32_t, N>(args_.winners.ids + row * args_.width + feature_);
    }
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) {
      const State term = reducer_.lift(run.weights.at[k] * run.features[k].at[f], id);
      if (winners.at[f] == id) states.at[f] = Reducer::merge(states.at[f], term);
    }
  }

  // A span's last entry is marked, so whatever the slots after it add to open_ is never used.
  __device__ void reduce(const Run& run) {
    unsigned any_mark = 0;
    TORCH_EXT_UNROLL
    for (const uint32_t pair : bit_cast<Pack<uint32_t, kRun / 2>>(run.marks).at) any_mark |= pair;
    const unsigned enders = __ballot_sync(kAllLanes, (any_mark & (Mark::kIsLast * 0x10001)) != 0);
    // Inside a long row, each group just adds to its own part of it.
    if (enders == 0) {
      TORCH_EXT_UNROLL
      for (int k = 0; k < kRun; ++k) add(open_, run, k);
      is_spread_ = true;
      return;
    }

    States states = open_;
    if (groups_.count() > 1) states = open_before(run, enders);
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) {
      add(states, run, k);
      if ((run.marks.at[k] & Mark::kIsLast) == 0) continue;
      finish(run.marks.at[k], states);
      states = identity();
    }
    open_ = groups_.own() == groups_.count() - 1 ? states : identity();
    is_spread_ = false;
  }

  // All that comes before this run of the row that it starts in.
  [[nodiscard]] __device__ States open_before(const Run& run, unsigned enders) const {
    States earlier = open_;
    TORCH_EXT_UNROLL_BY(1)
    for (int distance = groups_.lanes(); is_spread_ && distance < kLanes; distance *= 2) {
      earlier = merge(shuffle(earlier, lane_id() ^ distance), earlier);
    }
    // The last group now has all that earlier runs left open, and hands it to the first.
    earlier = shuffle(earlier, lane_id() - groups_.lanes());

    int tail = 0;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) tail = (run.marks.at[k] & Mark::kIsLast) != 0 ? k + 1 : tail;
    States open = groups_.own() == 0 && tail == 0 ? earlier : identity();
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) {
      if (k >= tail) add(open, run, k);
    }

    // A scan over the groups, which reaches back only to the last in which a row ends.
    const int since_end = __clz(static_cast<int>(enders << (kLanes - 1 - lane_id())));
    const int reach = lane_id() - (greater(lane_id() - since_end, 0) & -groups_.lanes());
    TORCH_EXT_UNROLL
    for (int distance = 1; distance < kLanes; distance *= 2) {
      if (distance < groups_.lanes()) continue;
      const States before = shuffle(open, lane_id() - distance);
      if (distance <= reach) open = merge(before, open);
    }
    open = shuffle(open, lane_id() - groups_.lanes());
    return groups_.own() == 0 ? earlier : open;
  }

  __device__ void finish(unsigned mark, const States& states) const {
    const unsigned row = Mark::row(mark);
    if ((mark & Mark::kIsCut) != 0) {
      const bool is_tail = row == static_cast<unsigned>(span_.end.row - span_.begin.row);
      leave(is_tail ? args_.tail<State>(index_) : args_.head<State>(index_), states);
      return;
    }
    int64_t length = 0;
    if constexpr (std::is_same_v<Reducer, Mean<T>>) {
      const IndexArray& indptr = args_.entries.offsets.indptr;
      length = indptr[span_.begin.row + row + 1] - indptr[span_.begin.row + row];
    }
    Pack<Out, N> results;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) results.at[f] = reducer_.finish(states.at[f], length);
    write(out_, row, results);
  }

  [[nodiscard]] __device__ Out* rows_of_out(int64_t first) const {
    return static_cast<Out*>(args_.out) + first * args_.width + feature_;
  }

  __device__ void write(Out* first, unsigned row, const Pack<Out, N>& results) const {
    const RowsFrom out(first, args_.width);
    if (writes_) store_streaming(reinterpret_cast<Pack<Out, N>*>(out[row]), results);
  }

  __device__ void leave(State* scratch, const States& states) const {
    if (writes_) store_pack(scratch + feature_, states);
  }

  const ReduceArgs& args_;
  const Reducer& reducer_;
  const Groups& groups_;
  int64_t index_;
  uint32_t feature_;
  uint32_t head_;
  bool writes_;
  Span span_{};
  Out* out_ = nullptr;
  // The row that is open between runs: with the last group, or spread over all.
  States open_ = identity();
  bool is_spread_ = false;
};

template <typename T, int N, typename Reducer, bool HasWinners>
__global__ void __launch_bounds__(kWalkBlock, blocks_per_sm<T, N>(std::is_same_v<Reducer, Sum<T>> &&
                                                                  !HasWinners))
    reduce_kernel(TORCH_EXT_GRID_CONSTANT const ReduceArgs args, const Reducer reducer,
                  const Groups groups, const Divisor spans, const Divisor head_width) {
  for_each_span(spans, groups, [&](int64_t span, int64_t pass) {
    SpanReduction<T, N, Reducer, HasWinners>(args, reducer, groups, head_width, span, pass).run();
  });
  check_offsets(args.entries.offsets);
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

// Calls visit(kernel, reducer, groups).
template <typename T, typename Visit>
void with_kernel(const ReduceArgs& args, const Visit& visit) {
  with_reducer<T>(args, [&](auto reducer, auto has_winners) {
    using Reducer = decltype(reducer);
    constexpr bool kHasWinners = decltype(has_winners)::value;
    const bool in_packs = are_in_packs<T>(args.head_width, args.x, args.winners.ids);
    visit(in_packs ? reduce_kernel<T, kPackSize<T>, Reducer, kHasWinners>
                   : reduce_kernel<T, 1, Reducer, kHasWinners>,
          reducer, Groups(args.width / (in_packs ? kPackSize<T> : 1)));
  });
}

}  // namespace

int64_t span_length(const ReduceArgs& args, StreamHandle /*stream*/) {
  int64_t length = 0;
  const auto plan = [&](auto kernel, auto /*reducer*/, const Groups& groups) {
    length = span_length(kernel, args.entries.offsets, groups);
  };
  TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, with_kernel<T>(args, plan));
  return length;
}

void launch_reduce(const ReduceArgs& args, StreamHandle stream) {
  const auto run = [&](auto kernel, auto reducer, const Groups& groups) {
    using Reducer = decltype(reducer);
    const int64_t spans = args.entries.spans();
    launch(kernel, walk_policy(args.entries, groups), stream, args, reducer, groups, Divisor(spans),
           Divisor(args.head_width));
    if (spans == 1) return;
    const Divisor width(args.width);
    launch(bundle_kernel<Reducer>, Vectorized(args.bundles() * args.width), stream, args, width);
    launch(join_kernel<Reducer>, Vectorized(spans * args.width), stream, args, reducer, width);
  };
  TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, with_kernel<T>(args, run));
}

}  // namespace torch_ext::ops
