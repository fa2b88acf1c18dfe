// The reduce pass on a GPU. A row is merged at three levels, each in a fixed order: a lane folds
// its run of entries, a warp passes open rows from run to run, and a last kernel joins the cuts.
#pragma once

#include <utility>

#include "engine/cuts.h"
#include "engine/lane_entry.h"
#include "engine/messages.h"
#include "engine/walk.h"

namespace torch_ext::ops {

// One lane's part of one span: N features of every run that its group takes.
template <int N, typename Message, typename Reducer>
class SpanReduction {
  using T = typename Message::Element;
  using Weight = Accumulator<T>;
  using States = Partial<Reducer, N>;
  using Out = typename Reducer::Out;
  using Entry = LaneEntry<T, N, ReadsRow<Message> ? Access::kLoad : Access::kLoadWithoutRow>;
  using Loaded = decltype(std::declval<Message>().load(std::declval<Entry>()));

  struct Run {
    LanePlace place;
    Loaded loaded[kRun];
    HeadOf<Reducer> heads[kRun];
    Pack<Weight, kRun> weights;
    Pack<uint32_t, kRun> sources;
    Pack<uint32_t, kRun> ids;
    Pack<uint16_t, kRun> marks;

    __device__ Entry operator[](int k) const {
      return {place, Mark::row(marks.at[k]), sources.at[k], ids.at[k], weights.at[k]};
    }
  };

 public:
  // A head has `head_room` features' worth of lanes: its own, or more if the message sums over it.
  __device__ SpanReduction(const Reduce<Reducer>& args, const Message& message,
                           const Groups& groups, const Divisor& head_room, int64_t index,
                           int64_t pass)
      : args_(args), message_(message), groups_(groups), index_(index), is_first_pass_(pass == 0) {
    // A lane without features repeats others, and writes nothing.
    const int64_t slot = groups.pack(pass) * N;
    if constexpr (SumsOverHead<Message>) {
      const int64_t head = head_room.divide(slot);
      const int64_t within = slot - head * head_room.value();
      writes_ = head < args.pass.heads && within < args.pass.head_width;
      head_ = static_cast<uint32_t>(lesser(head, args.pass.heads - 1));
      feature_ = static_cast<uint32_t>(head_ * args.pass.head_width + (writes_ ? within : 0));
      head_lanes_ = static_cast<int>(lesser<int64_t>(head_room.value() / N, kLanes));
    } else {
      writes_ = slot < args.pass.width;
      feature_ = writes_ ? static_cast<uint32_t>(slot) : 0;
      head_ = head_room.divide(feature_);
    }
  }

  __device__ void run() {
    const Entries& entries = args_.pass.entries;
    Walk walk(entries, index_, [&](int64_t row, unsigned empty) {
      for (int i = groups_.own(); i < kLanes; i += groups_.count()) {
        if (((empty >> i) & 1) == 0) continue;
        write(rows_of_out(row), i,
              [&](int f) { return States::of_empty_row(args_.reducer, {row + i, feature_ + f}); });
      }
    });
    if constexpr (ReadsRow<Message>) walk.mark_every_entry();
    span_ = walk.span();
    out_ = computed_once(rows_of_out(span_.begin.row));
    if (lane_id() == 0 && is_first_pass_) args_.first_rows[index_] = entries.first_row(span_);
    if (!walk.has_tail() && groups_.own() == 0) leave(args_.tail(index_), identity());

    bool stages_weights = false;
    if constexpr (HasWeights<Message>) {
      stages_weights = message_.weights != nullptr && args_.pass.heads == 1;
    }
    const auto on_share = [&](int64_t first_id, const Share& ids, const Share& sources) {
      stage_weights(stages_weights, first_id, ids, sources);
    };
    walk.for_each_tile(stages_weights, on_share, [&](const Tile& tile) {
      for (int first = 0; first < tile.count; first += groups_.count() * kRun) {
        reduce(load(tile, first + groups_.own() * kRun));
      }
    });
  }

 private:
  __device__ static Weight* staged_weights() {
    __shared__ Pack<Weight, kTileSize> of_each_warp[kWarpsPerBlock];
    return of_each_warp[threadIdx.x / kLanes].at;
  }

  // With one head, all lanes want the same weights, so the warp loads them together.
  __device__ void stage_weights([[maybe_unused]] bool are_given, [[maybe_unused]] int64_t first_id,
                                [[maybe_unused]] const Share& ids,
                                [[maybe_unused]] const Share& sources) const {
    if constexpr (WeighsSources<Message>) {
      stage(staged_weights(), message_.weights_of(sources));
    } else if constexpr (HasWeights<Message>) {
      auto weights = Pack<Weight, kRun>::of(1);
      if (are_given) {
        const RowsFrom<const T> all(message_.weights + first_id, 1);
        TORCH_EXT_UNROLL
        for (int k = 0; k < kRun; ++k) weights.at[k] = load_read_only(all[ids.at[k]]);
      }
      stage(staged_weights(), weights);
    }
  }

  __device__ static States identity() { return States::identity(); }

  // Every load is under way before the first is needed.
  [[nodiscard]] __device__ Run load(const Tile& tile, int first) const {
    Run run{.place = {args_.pass, feature_, head_, span_.begin.row, tile.first_source,
                      tile.first_id, head_lanes_}};
    run.sources = load_run(tile.sources + first);
    run.ids = load_run(tile.ids + first);
    run.marks = load_run(tile.marks + first);
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) run.loaded[k] = message_.load(run[k]);
    if constexpr (WeighsSources<Message>) {
      run.weights = load_run(staged_weights() + first);
    } else if constexpr (HasWeights<Message>) {
      if (args_.pass.heads == 1 || message_.weights == nullptr) {
        run.weights = load_run(staged_weights() + first);
      } else {
        TORCH_EXT_UNROLL
        for (int k = 0; k < kRun; ++k) run.weights.at[k] = run[k].head_of_id(message_.weights);
      }
    }
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) {
      run.heads[k] = head_of(args_.reducer, message_, run[k], run.loaded[k]);
    }
    if constexpr (Emits<Message>) {
      const int count = writes_ && message_.per_entry != nullptr ? tile.count - first : 0;
      TORCH_EXT_UNROLL
      for (int k = 0; k < kRun; ++k) {
        if (k < count) run[k].store(message_.per_entry, message_.emit(run[k], run.loaded[k]));
      }
    }
    return run;
  }

  __device__ void add(States& states, const Run& run, int k) const {
    const auto terms = message_.terms(run[k], run.loaded[k]);
    states.add(run.heads[k], [&](int f) { return args_.reducer.lift(terms(f), run[k].id()); });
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
      leave(is_tail ? args_.tail(index_) : args_.opening(index_), states);
      return;
    }
    int64_t length = 0;
    if constexpr (NeedsLength<Reducer>) {
      const IndexArray& indptr = args_.pass.entries.offsets.indptr;
      length = indptr[span_.begin.row + row + 1] - indptr[span_.begin.row + row];
    }
    write(out_, row, [&](int f) {
      return states.finish(args_.reducer, f, {span_.begin.row + row, feature_ + f}, length);
    });
  }

  [[nodiscard]] __device__ Out* rows_of_out(int64_t first) const {
    return args_.out + first * args_.pass.width + feature_;
  }

  template <typename ResultOf>
  __device__ void write(Out* first, unsigned row, const ResultOf& result_of) const {
    if (NeedsPlace<Reducer> && !writes_) return;
    Pack<Out, N> results;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) results.at[f] = result_of(f);
    const RowsFrom out(first, args_.pass.width);
    if (writes_) store_streaming(reinterpret_cast<Pack<Out, N>*>(out[row]), results);
  }

  __device__ void leave(Partial<Reducer>* cells, const States& states) const {
    Pack<Partial<Reducer>, N> each;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) each.at[f] = states.feature(f);
    if (writes_) store_pack(cells + feature_, each);
  }

  const Reduce<Reducer>& args_;
  const Message& message_;
  const Groups& groups_;
  int64_t index_;
  bool is_first_pass_;
  uint32_t feature_;
  uint32_t head_;
  int head_lanes_ = 1;
  bool writes_;
  Span span_{};
  Out* out_ = nullptr;
  // The row that is open between runs: with the last group, or spread over all.
  States open_ = identity();
  bool is_spread_ = false;
};

template <int N, typename Message, typename Reducer>
__global__ void __launch_bounds__(kWalkBlock,
                                  tuning::blocks_per_sm<typename Message::Element, N>(
                                      IsLean<Message>&& IsLean<Reducer>, IsHeavy<Message>))
    reduce_kernel(TORCH_EXT_GRID_CONSTANT const Reduce<Reducer> args,
                  TORCH_EXT_GRID_CONSTANT const Message message, const Groups groups,
                  const Divisor spans, const Divisor head_room) {
  for_each_span(spans, groups, [&](int64_t span, int64_t pass) {
    SpanReduction<N, Message, Reducer>(args, message, groups, head_room, span, pass).run();
  });
  check_offsets(args.pass.entries.offsets);
  if constexpr (Emits<Message>) {
    if (message.per_entry != nullptr)
      zero_strays(args.pass.entries, args.pass.width, message.per_entry);
  }
}

template <typename Reducer>
__global__ void bundle_kernel(const Reduce<Reducer> args, const Divisor width) {
  for (const int64_t item : grid_stride(args.bundles() * width.value())) {
    const int64_t bundle = width.divide(item);
    args.merge_bundle(bundle, item - bundle * width.value());
  }
}

template <typename Reducer>
__global__ void join_kernel(const Reduce<Reducer> args, const Divisor width) {
  for (const int64_t item : grid_stride(args.spans * width.value())) {
    const int64_t span = width.divide(item);
    args.join_cut_row(span, item - span * width.value());
  }
}

}  // namespace torch_ext::ops
