// The reduce pass on a GPU. A row is merged at three levels, each in a fixed order: a lane folds
// its run of entries, a warp passes open rows from run to run, and a last kernel joins the cuts.
#pragma once

#include "core/early_launch.h"
#include "engine/cuts.h"
#include "engine/run.h"

namespace torch_ext::ops {

template <typename Message>
inline constexpr tuning::ByHead kTuningByHead = tuning::by_head<Message>();

// One lane's part of one span: N features of every run that its group takes.
template <int N, typename Message, typename Reducer>
class SpanReduction {
  using States = Partial<Reducer, N>;
  using Out = OutOf<Reducer>;

 public:
  __device__ SpanReduction(const Reduce<Reducer>& args, const Message& message,
                           const Groups& groups, const Divisor& head_room, int64_t index,
                           int64_t pass)
      : args_(args),
        message_(message),
        groups_(groups),
        index_(index),
        is_first_pass_(pass == 0),
        lane_(Lane::at<SumsOverHead<Message>>(groups.pack(pass) * N, args.pass, head_room)) {}

  __device__ void run() {
    const Entries& entries = args_.pass.entries;
    Walk walk(entries, index_, [&](int64_t row, unsigned empty) {
      for (int i = groups_.own(); i < kLanes; i += groups_.count()) {
        if (((empty >> i) & 1) == 0) continue;
        if constexpr (ByHead<Reducer>) {
          write_head(row + i, identity());
        } else {
          write(rows_of_out(row), i, [&](int f) {
            return States::of_empty_row(args_.reducer, {row + i, lane_.feature + f});
          });
        }
      }
    });
    if constexpr (ReadsRow<Message>) walk.mark_every_entry();
    span_ = walk.span();
    if constexpr (!ByHead<Reducer>) out_ = computed_once(rows_of_out(span_.begin.row));
    if (lane_id() == 0 && is_first_pass_) args_.first_rows[index_] = entries.first_row(span_);
    if (!walk.has_tail() && groups_.own() == 0) leave(args_.tail(index_), identity());

    const StagedWeights weights(message_, args_.pass);
    walk.for_each_tile(weights.are_given, weights, [&](const Tile& tile) {
      if constexpr (ByHead<Reducer>) {
        reduce_by_head(tile);
      } else {
        reduce(tile);
      }
    });
  }

 private:
  __device__ static States identity() { return States::identity(); }

  // Each group's run, of those that start at `first`.
  template <typename Run>
  [[nodiscard]] __device__ Run load(const Tile& tile, int first) const {
    return {message_,        args_.pass, lane_,
            span_.begin.row, tile,       first + groups_.own() * Run::kLength};
  }

  // The lanes in whose run a row ends.
  template <int Length>
  __device__ static unsigned enders_of(const Pack<uint16_t, Length>& marks) {
    unsigned any_mark = 0;
    TORCH_EXT_UNROLL
    for (const uint32_t pair : bit_cast<Pack<uint32_t, Length / 2>>(marks).at) any_mark |= pair;
    return __ballot_sync(kAllLanes, (any_mark & (Mark::kIsLast * 0x10001)) != 0);
  }

  __device__ void reduce(const Tile& tile) {
    for (int first = 0; first < tile.count; first += groups_.count() * kRun) {
      const auto run = load<PlainRun<N, Message>>(tile, first);
      if (const unsigned enders = enders_of(run.marks); enders == 0) {
        add_inside_row(run);
      } else {
        add_across_rows(run, enders);
      }
    }
  }

  // The group's next kRun entries. Each lane asks for its own features of one, and as eight lanes
  // share a cache line, that covers them all.
  __device__ void prefetch_after(const Tile& tile, int first) const {
    using Entry = LaneEntry<typename Message::Element, N, Access::kPrefetchToL2>;
    first += (groups_.count() + groups_.own()) * kRun;
    if (first >= tile.count) return;
    const LanePlace place{args_.pass, lane_.feature, lane_.head, span_.begin.row, 0, tile.first_id};
    const int slot = first + lane_id() % kRun;
    message_.load(Entry(place, Mark::row(tile.marks[slot]), tile.sources[slot], tile.ids[slot]));
  }

  // Such a message holds much of each entry's row. So runs are long inside a row, and short across.
  __device__ void reduce_by_head(const Tile& tile) {
    constexpr int kLong = kTuningByHead<Message>.long_run;
    constexpr int kShort = kTuningByHead<Message>.short_run;
    constexpr bool kPrefetches = kTuningByHead<Message>.prefetches;
    for (int first = 0; first < tile.count;) {
      if (kPrefetches && (first & (groups_.count() * kRun - 1)) == 0) prefetch_after(tile, first);
      const int end = first + groups_.count() * kLong;
      const int own = first + groups_.own() * kLong;
      if (enders_of(load_run<kLong>(tile.marks + own)) == 0) {
        add_inside_row(load<RunByHead<N, Message, kLong, true>>(tile, first));
        first = end;
        continue;
      }
      TORCH_EXT_UNROLL_BY(1)
      for (; first < lesser(end, tile.count); first += groups_.count() * kShort) {
        const auto run = load<RunByHead<N, Message, kShort, false>>(tile, first);
        add_across_rows(run, enders_of(run.marks));
      }
    }
  }

  template <typename Run>
  __device__ void add(States& states, const Run& run, int k) const {
    if constexpr (ByHead<Reducer>) {
      states.add(message_.head(run.loaded[k]), message_.terms(run[k], run.loaded[k]));
    } else {
      const auto terms = message_.terms(run[k], run.loaded[k]);
      states.add({}, [&](int f) { return args_.reducer.lift(terms(f), run[k].id()); });
    }
  }

  // Inside a long row, each group just adds to its own part of it.
  template <typename Run>
  __device__ void add_inside_row(const Run& run) {
    TORCH_EXT_UNROLL
    for (int k = 0; k < Run::kLength; ++k) add(open_, run, k);
    is_spread_ = true;
  }

  // A span's last entry is marked, so whatever the slots after it add to open_ is never used.
  template <typename Run>
  __device__ void add_across_rows(const Run& run, unsigned enders) {
    States states = open_;
    if (groups_.count() > 1) states = open_before(run, enders);
    TORCH_EXT_UNROLL
    for (int k = 0; k < Run::kLength; ++k) {
      add(states, run, k);
      if ((run.marks.at[k] & Mark::kIsLast) == 0) continue;
      finish(run.marks.at[k], states);
      states = identity();
    }
    open_ = groups_.own() == groups_.count() - 1 ? states : identity();
    is_spread_ = false;
  }

  // All that comes before this run of the row that it starts in.
  template <typename Run>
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
    for (int k = 0; k < Run::kLength; ++k)
      tail = (run.marks.at[k] & Mark::kIsLast) != 0 ? k + 1 : tail;
    States open = groups_.own() == 0 && tail == 0 ? earlier : identity();
    TORCH_EXT_UNROLL
    for (int k = 0; k < Run::kLength; ++k) {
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
      const int64_t index = ByHead<Reducer> ? only_here(index_) : index_;
      leave(is_tail ? args_.tail(index) : args_.opening(index), states);
      return;
    }
    if constexpr (ByHead<Reducer>) {
      write_head(span_.begin.row + row, states);
    } else {
      int64_t length = 0;
      if constexpr (NeedsLength<Reducer>) {
        const IndexArray& indptr = args_.pass.entries.offsets.indptr;
        length = indptr[span_.begin.row + row + 1] - indptr[span_.begin.row + row];
      }
      write(out_, row, [&](int f) {
        return states.finish(args_.reducer, f, {span_.begin.row + row, lane_.feature + f}, length);
      });
    }
  }

  [[nodiscard]] __device__ Out* rows_of_out(int64_t first) const {
    return args_.out + first * args_.pass.width + lane_.feature;
  }

  template <typename ResultOf>
  __device__ void write(Out* first, unsigned row, const ResultOf& result_of) const {
    if (NeedsPlace<Reducer> && !lane_.writes) return;
    Pack<Out, N> results;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) results.at[f] = result_of(f);
    const RowsFrom out(first, args_.pass.width);
    if (lane_.writes) store_streaming(reinterpret_cast<Pack<Out, N>*>(out[row]), results);
  }

  __device__ void write_head(int64_t row, const States& states) const {
    const HeadPart<N> part{args_.pass, row, only_here(lane_.head), only_here(lane_.feature)};
    if (lane_.writes) args_.reducer.write(states.head(), states.at, part);
  }

  __device__ void leave(Partial<Reducer>* cells, const States& states) const {
    Pack<Partial<Reducer>, N> each;
    TORCH_EXT_UNROLL
    for (int f = 0; f < N; ++f) each.at[f] = states.feature(f);
    if (lane_.writes) store_pack(cells + lane_.feature, each);
  }

  const Reduce<Reducer>& args_;
  const Message& message_;
  const Groups& groups_;
  int64_t index_;
  bool is_first_pass_;
  Lane lane_;
  Span span_{};
  Out* out_ = nullptr;
  // The row that is open between runs: with the last group, or spread over all.
  States open_ = identity();
  bool is_spread_ = false;
};

template <int N, typename Message, typename Reducer>
inline constexpr int kReduceBlocksPerSm = tuning::blocks_per_sm<typename Message::Element, N>(
    IsLean<Message> && IsLean<Reducer>, IsHeavy<Message>);

template <int N, typename Message, ByHead Reducer>
inline constexpr int kReduceBlocksPerSm<N, Message, Reducer> = tuning::kByHeadBlocksPerSm;

// `inner` is the number of spans. For a message that sums over a head it is that of passes: those
// of one span may read the same features, and so run side by side.
template <int N, typename Message, typename Reducer>
__global__ void __launch_bounds__(kWalkBlock, kReduceBlocksPerSm<N, Message, Reducer>)
    reduce_kernel(TORCH_EXT_GRID_CONSTANT const Reduce<Reducer> args,
                  TORCH_EXT_GRID_CONSTANT const Message message, const Groups groups,
                  const Divisor inner, const Divisor head_room) {
  const auto reduce = [&](int64_t span, int64_t pass) {
    SpanReduction<N, Message, Reducer>(args, message, groups, head_room, span, pass).run();
  };
  if constexpr (SumsOverHead<Message>) {
    for_each_item(inner, args.spans, [&](int64_t pass, int64_t span) { reduce(span, pass); });
  } else {
    for_each_item(inner, groups.passes, reduce);
  }
  const Pass& pass = args.pass;
  check_offsets(pass.entries.offsets);
  if constexpr (Emits<Message>) {
    if (message.per_entry != nullptr) zero_strays(pass.entries, pass.width, message.per_entry);
  }
  if constexpr (EmitsHead<Message>) {
    if (message.per_head != nullptr) zero_strays(pass.entries, pass.heads, message.per_head);
  }
}

template <typename Reducer>
__global__ void bundle_kernel(const Reduce<Reducer> args, const Divisor width) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (const int64_t item : grid_stride(args.bundles() * width.value())) {
    const int64_t bundle = width.divide(item);
    args.merge_bundle(bundle, item - bundle * width.value());
  }
}

template <typename Reducer>
__global__ void join_kernel(const Reduce<Reducer> args, const Divisor width) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (const int64_t item : grid_stride(args.spans * width.value())) {
    const int64_t span = width.divide(item);
    args.join_cut_row(span, item - span * width.value());
  }
}

}  // namespace torch_ext::ops
