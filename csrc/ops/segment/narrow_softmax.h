// A softmax of few heads whose scores lie in the order of their entries, for .cu files.
//
// The engine would read the scores twice, and a row of three heads leaves its lanes idle. Here a
// block copies a span to shared memory as one flat array, and a thread takes one head of a run of
// entries. A row inside the span is read once. The parts of cut rows are read again after the join.
#pragma once

#include <algorithm>

#include "engine/gpu.h"

namespace torch_ext::ops {

// The entries that one span has of a cut row.
struct CutPart {
  int64_t row;
  Range entries;
};

template <typename T>
struct NarrowSoftmax {
  // With more, most rows are cut, and the engine is quicker.
  static constexpr int kMostHeads = 15;
  static constexpr int kBlock = 256;
  static constexpr int kBlocksPerSm = 3;
  // SMs differ in speed. With several waves of blocks, the faster ones take more.
  static constexpr int kMostWaves = 4;
  // But a block begins with a search, so no wave is added that leaves it fewer spans than this.
  static constexpr int kLeastShare = 2;
  // Odd, so that the threads' runs start in different banks.
  static constexpr int kRunLength = sizeof(T) == 8 ? 13 : 25;

  Reduce<Exponentials<T>> cuts;
  const T* scores;
  T* out;
  CutPart* parts;  // each span's opening, and then its tail
  Divisor heads;
};

// One head of a run of entries. Bit k of `ends` says that a row ends with entry k. Testing those
// bits is most of the work, so it makes only three sweeps: up for the maxima, down for the sums,
// and up for the results.
template <typename T>
class ScoreRun {
  using Float = Accumulator<T>;
  using State = typename Exponentials<T>::State;
  static constexpr int kLength = NarrowSoftmax<T>::kRunLength;
  // Lost in any sum that has a term of 1, and so it only keeps a row of -inf from dividing by 0.
  static constexpr Float kEmptySum = 1e-30F;

 public:
  // What it has of the row that it starts in, and of the one that is open after it.
  State first{kLowest<Float>, kEmptySum};
  State last{kLowest<Float>, 0};

  __device__ ScoreRun(const Float* scores, int stride, uint32_t ends)
      : ends_(ends), last_end_(ends == 0 ? -1 : highest_bit(ends)) {
    Float maxima[kLength];
    TORCH_EXT_UNROLL
    for (int k = 0; k < kLength; ++k) {
      terms_[k] = scores[int64_t{k} * stride];
      maxima[k] = last.max = fmax(last.max, terms_[k]);
      if (ends_at(k)) last.max = kLowest<Float>;
    }
    first.max = last.max;
    TORCH_EXT_UNROLL
    for (int k = kLength - 1; k >= 0; --k) {
      if (k == last_end_) last.sum = first.sum;
      if (ends_at(k)) first = {maxima[k], kEmptySum};
      terms_[k] = exp_up_to_0(terms_[k] - first.max);
      sums_[k] = first.sum += terms_[k];
    }
    if (ends == 0) last = first;
  }

  __device__ void store(Float* results, int stride, const Normalizer<Float>& of_first,
                        const Normalizer<Float>& of_last) const {
    const Float last_factor = of_last(last.max);
    Float factor = of_first(first.max);
    TORCH_EXT_UNROLL
    for (int k = 0; k < kLength; ++k) {
      if (k > 0 && ends_at(k - 1)) factor = reciprocal(sums_[k]);
      if (k > 0 && k - 1 == last_end_) factor = last_factor;
      results[int64_t{k} * stride] = terms_[k] * factor;
    }
  }

 private:
  [[nodiscard]] __device__ bool ends_at(int k) const { return (ends_ & (1U << k)) != 0; }

  Float terms_[kLength];
  Float sums_[kLength];  // of its row's terms, from this one to the end of the row or the run
  uint32_t ends_;
  int last_end_;
};

// A block's work on one span after another.
template <typename T>
class SpanSoftmax {
  using Float = Accumulator<T>;
  using Reducer = Exponentials<T>;
  using State = typename Reducer::State;
  static constexpr int kBlock = NarrowSoftmax<T>::kBlock;
  static constexpr int kLength = NarrowSoftmax<T>::kRunLength;
  static constexpr int64_t kCapacity = int64_t{kBlock} * kLength;

  // The row that is open after a run, as far as that.
  struct Open {
    State state;
    int name;  // one more than the last run in which a row ends, or 0
  };

 public:
  struct Shared {
    Float values[kCapacity];
    uint32_t ends[kBlock];  // by run
    int first_end;
    Open open[kBlock];                                                 // by thread
    Normalizer<Float> of_rows[kBlock + NarrowSoftmax<T>::kMostHeads];  // by name and head
  };

  __device__ SpanSoftmax(const NarrowSoftmax<T>& job, Shared& shared)
      : job_(job),
        entries_(job.cuts.pass.entries),
        shared_(shared),
        thread_(static_cast<int>(threadIdx.x)),
        heads_(static_cast<int>(job.heads.value())),
        run_(static_cast<int>(job.heads.divide(threadIdx.x))),
        head_(thread_ - run_ * heads_),
        runs_(static_cast<int>(job.heads.divide(uint32_t{kBlock}))) {}

  // Returns where the next span begins.
  __device__ Cursor run(int64_t index, const Cursor& begin) const {
    const int64_t left = entries_.offsets.entries - begin.entry;
    const auto most = static_cast<int>(lesser(left, entries_.span_length));
    const T* scores = computed_once(job_.scores + begin.entry * heads_ + thread_);
    // The loads are under way while the span's end is found.
    T loaded[kLength];
    if (left * heads_ >= kCapacity) {
      TORCH_EXT_UNROLL
      for (int k = 0; k < kLength; ++k) loaded[k] = load_read_only(scores + k * kBlock);
    } else {
      TORCH_EXT_UNROLL
      for (int k = 0; k < kLength; ++k) {
        loaded[k] = k * kBlock < most * heads_ - thread_ ? scores[int64_t{k} * kBlock] : T{};
      }
    }
    const Extent span = mark_ends(begin, most, (index + 1) * entries_.span_length);
    const Cursor end{begin.row + span.finished_rows, begin.entry + span.count};
    if (thread_ == 0) {
      job_.cuts.first_rows[index] = {begin.row, span.opening > 0};
      job_.parts[2 * index] = {begin.row, {begin.entry, begin.entry + span.opening}};
      job_.parts[2 * index + 1] = {end.row, {begin.entry + span.tail, end.entry}};
    }

    Float* own = shared_.values + thread_;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kLength; ++k) own[int64_t{k} * kBlock] = loaded[k];
    TORCH_EXT_UNROLL_BY(1)
    for (int at = (kLength - 1) * kBlock; at >= 0 && at + thread_ >= span.count * heads_;
         at -= kBlock) {
      own[at] = -kInfinity<Float>;
    }
    __syncthreads();
    normalize(index, span.opening > 0);
    __syncthreads();
    T* out = computed_once(job_.out + begin.entry * heads_ + thread_);
    const int skipped = span.opening * heads_ - thread_;
    const int finished = span.tail * heads_ - thread_;
    TORCH_EXT_UNROLL
    for (int k = 0; k < kLength; ++k) {
      const T result = static_cast<T>(own[int64_t{k} * kBlock]);
      if ((k * kBlock >= skipped) & (k * kBlock < finished))
        store_streaming(out + k * kBlock, result);
    }
    return end;
  }

 private:
  // Of a span, from its first row and entry.
  struct Extent {
    int finished_rows;
    int opening;  // where the first row ends if it is cut, and otherwise 0
    int tail;     // where the last finished row ends
    int count;
  };

  // Bad offsets give wrong marks and a wrong extent, but none past the `most` entries.
  __device__ Extent mark_ends(const Cursor& begin, int most, int64_t end_point) const {
    const FromCursor<2 * kCapacity> here(entries_.offsets, begin);
    const int rows_left = here.rows_left();
    const int length = here.steps_to(end_point);
    const bool began_earlier = here.start_of(0) < 0;
    shared_.ends[thread_] = 0;
    __syncthreads();
    int rows = 0;
    for (int finished = kBlock; finished == kBlock; rows += finished) {
      const int row = rows + thread_;
      const int end = here.start_of(lesser(row + 1, rows_left));
      const bool is_finished = row < rows_left && row + end <= length && end <= most;
      // An empty row marks the last entry of the row before it again.
      if (is_finished && end > 0) {
        const auto last = static_cast<uint32_t>(end - 1);
        atomicOr(&shared_.ends[last / kLength], 1U << last % kLength);
      }
      if (row == 0) shared_.first_end = end;
      finished = __syncthreads_count(is_finished);
    }
    const int tail = lesser(greater(here.start_of(rows), 0), most);
    return {rows, began_earlier ? lesser(greater(shared_.first_end, 0), tail) : 0, tail,
            rows < rows_left ? greater(tail, lesser(length - rows, most)) : tail};
  }

  __device__ void normalize(int64_t index, bool has_opening) const {
    // The few threads that are left over repeat the first run, and store nothing.
    const bool has_run = run_ < runs_;
    const int run = has_run ? run_ : 0;
    Float* values = shared_.values + run * kLength * heads_ + head_;
    const uint32_t ends = shared_.ends[run];
    const ScoreRun<T> scores(values, heads_, ends);

    const Open after = scan(run, {scores.last, ends != 0 ? run + 1 : 0});
    const Open before = run > 0 ? shared_.open[thread_ - heads_] : Open{Reducer::identity(), 0};
    const auto of_row = [&](const Open& open) {
      return &shared_.of_rows[open.name * heads_ + head_];
    };
    if (has_run && ends != 0) {
      const State whole = Reducer::merge(before.state, scores.first);
      *of_row(before) = Reducer::finish(whole);
      if (has_opening && before.name == 0) job_.cuts.opening(index)[head_].at[0] = whole;
    }
    if (run_ == runs_ - 1) job_.cuts.tail(index)[head_].at[0] = after.state;
    __syncthreads();
    if (has_run) scores.store(values, heads_, *of_row(before), *of_row(after));
  }

  // Over the runs, each reaching back only to the last in which a row ends. Short rows take few
  // steps. It leaves the results in shared memory too.
  __device__ Open scan(int run, Open own) const {
    for (int distance = 1;; distance *= 2) {
      shared_.open[thread_] = own;
      const bool reaches = own.name == 0 && distance <= run;
      if (__syncthreads_or(reaches) == 0) return own;
      if (reaches) {
        const Open earlier = shared_.open[thread_ - distance * heads_];
        own = {Reducer::merge(earlier.state, own.state), earlier.name};
      }
      __syncthreads();
    }
  }

  const NarrowSoftmax<T>& job_;
  const Entries& entries_;
  Shared& shared_;
  int thread_;
  int heads_;
  int run_;
  int head_;
  int runs_;
};

// A block takes `share` consecutive spans, and so searches only for the first. The `longer` blocks
// that start first take one more.
template <typename T>
__global__ void __launch_bounds__(NarrowSoftmax<T>::kBlock, NarrowSoftmax<T>::kBlocksPerSm)
    span_softmax_kernel(TORCH_EXT_GRID_CONSTANT const NarrowSoftmax<T> job, int64_t share,
                        int64_t longer) {
  __shared__ typename SpanSoftmax<T>::Shared shared;
  let_next_kernel_start();
  const Entries& entries = job.cuts.pass.entries;
  const SpanSoftmax<T> softmax(job, shared);
  const auto first_of = [&](int64_t block) { return block * share + lesser(block, longer); };
  const int64_t first = first_of(blockIdx.x);
  Cursor begin = cursor_together(entries, first * entries.span_length);
  for (int64_t span = first; span < first_of(blockIdx.x + 1); ++span) {
    begin = softmax.run(span, begin);
  }
}

// 2^slice_bits warps take a part.
template <typename T>
__global__ void cut_softmax_kernel(TORCH_EXT_GRID_CONSTANT const NarrowSoftmax<T> job,
                                   int slice_bits) {
  const auto heads = static_cast<uint32_t>(job.heads.value());
  check_offsets(job.cuts.pass.entries.offsets);
  zero_strays(job.cuts.pass.entries, heads, job.out);
  wait_for_previous_kernel();
  for (const int64_t i : detail::warp_stride(2 * job.cuts.spans << slice_bits, 1)) {
    // Backwards, to start on what is still in the cache.
    const CutPart part = job.parts[2 * job.cuts.spans - 1 - (i >> slice_bits)];
    const auto slice = static_cast<uint32_t>(i & ((1 << slice_bits) - 1));
    const T* scores = job.scores + part.entries.begin * heads;
    T* out = job.out + part.entries.begin * heads;
    const auto* of_row = job.cuts.out + part.row * heads;
    const auto count = static_cast<uint32_t>(part.entries.size()) * heads;
    for (uint32_t first = slice * kTileSize + lane_id(); first < count;
         first += kTileSize << slice_bits) {
      const auto at = [&](int k) { return first + k * kLanes; };
      T loaded[kRun];
      TORCH_EXT_UNROLL
      for (int k = 0; k < kRun; ++k)
        loaded[k] = at(k) < count ? load_streaming(scores + at(k)) : T{};
      TORCH_EXT_UNROLL
      for (int k = 0; k < kRun; ++k) {
        const auto normalizer = of_row[at(k) - job.heads.divide(at(k)) * heads];
        loaded[k] = static_cast<T>(normalizer(loaded[k]));
      }
      TORCH_EXT_UNROLL
      for (int k = 0; k < kRun; ++k) {
        if (at(k) < count) store_streaming(out + at(k), loaded[k]);
      }
    }
  }
}

inline bool is_narrow_and_in_order(const Pass& pass) {
  const Entries& entries = pass.entries;
  return pass.width <= NarrowSoftmax<float>::kMostHeads && entries.offsets.rows > 0 &&
         entries.sources.data == nullptr && entries.ids.data == nullptr;
}

template <typename T>
void narrow_softmax(Pass pass, const T* scores, T* out, const GpuEngine& engine) {
  using Job = NarrowSoftmax<T>;
  pass.entries.span_length = Job::kBlock / pass.width * Job::kRunLength;
  const int64_t spans = pass.entries.spans();
  // Only those of cut rows are written.
  const auto [normalizers, parts] = engine.workspace.take_each<Normalizer<Accumulator<T>>, CutPart>(
      pass.entries.offsets.rows * pass.width, 2 * spans);
  const Job job{{pass, {}, normalizers, engine.workspace}, scores, out, parts, Divisor(pass.width)};

  const auto kernel = span_softmax_kernel<T>;
  LaunchConfig config =
      Vectorized(spans * Job::kBlock).block_range(Job::kBlock, Job::kBlock).resident().plan(kernel);
  config.grid *= std::clamp<int64_t>(spans / (Job::kLeastShare * config.grid), 1, Job::kMostWaves);
  config = detail::under_debug_cap(config);
  launch(kernel, config, engine.stream, job, spans / config.grid, spans % config.grid);
  engine.join(job.cuts);
  const int slice_bits = index_bits(lesser<int64_t>(resident_warps() / spans, 8));
  launch_early(cut_softmax_kernel<T>,
               Vectorized(2 * spans * kLanes << slice_bits).block_range(kWalkBlock, kWalkBlock),
               engine.stream, job, slice_bits);
}

}  // namespace torch_ext::ops
