#include "ops/scatter/kernel.h"

#include "core/run_loops.h"
#include "ops/scatter/bucket_sum.h"

namespace torch_ext::ops {
namespace {

template <typename Step>
struct TakeTerms : OnTerms<Step> {
  // One that skips is bound by its loads, so a thread has several under way.
  static constexpr int kElements = SkipsTerms<Step> ? 4 : 1;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t threads() const {
    return ceil_div(this->elements, kElements);
  }

  __device__ void operator()(int64_t thread) const {
    if constexpr (SkipsTerms<Step>) {
      const auto element = [&](int k) { return thread + k * threads(); };
      float values[kElements];
      TORCH_EXT_UNROLL
      for (int k = 0; k < kElements; ++k)
        values[k] = this->step.value_of(lesser(element(k), this->elements - 1));
      TORCH_EXT_UNROLL
      for (int k = 0; k < kElements; ++k) {
        if (element(k) < this->elements && !this->step.skips(values[k]))
          take(element(k), values[k]);
      }
    } else {
      take(thread, this->step.value_of(thread));
    }
  }

  __device__ void take(int64_t element, float value) const {
    const Step& step = this->step;
    const int64_t entry = step.width.divide(element);
    const int64_t target = step.targets.index[entry];
    if (!step.targets.expect(target, entry)) return;
    const Term term{element, entry, element + (target - entry) * step.width.value(), value};
    if constexpr (TakesPowers<Step>) {
      step(term, exp_up_to_0(step.below_peak(term)));
    } else {
      step(term);
    }
  }
};

template <typename Step>
Loop<Step> loop_of(const Loop<Step>& stage) {
  return stage;
}

template <typename Step>
Loop<TakeTerms<Step>> loop_of(const OnTerms<Step>& stage) {
  const TakeTerms<Step> step{stage};
  return {step.threads(), step};
}

struct Gpu {
  Workspace& workspace;
  StreamHandle stream;

  void run(const auto&... stages) const { run_loops(stream, loop_of(stages)...); }

  template <typename T>
  void sum(const Operands<T>& operands, int64_t entries) const {
    const int64_t width = operands.width.value();
    const auto buckets = Buckets::plan(entries, operands.targets.size, width, device_limits());
    if (buckets) return sum_in_buckets(operands, entries * width, *buckets, workspace, stream);
    sum_in_stages(take_sums(operands, workspace), entries * width, *this);
  }
};

template <int Bytes>
struct CopyWord {
  using Word = Pack<uint8_t, Bytes>;

  const Word* src;
  Targets targets;
  Divisor width;
  Word* out;

  __device__ void operator()(int64_t i) const {
    const int64_t entry = width.divide(i);
    const int64_t row = targets.index[entry];
    if (targets.expect(row, entry))
      store_streaming(out + i, load_read_only(src + i + (row - entry) * width.value()));
  }
};

// In the widest words that the rows are made of.
template <int Bytes = kPackBytes>
void copy_rows(const RowCopy& job, StreamHandle stream) {
  if constexpr (Bytes > 1) {
    if ((reinterpret_cast<uintptr_t>(job.src) | job.row_bytes) % Bytes != 0)
      return copy_rows<Bytes / 2>(job, stream);
  }
  using Word = typename CopyWord<Bytes>::Word;
  const int64_t width = job.row_bytes / Bytes;
  const CopyWord<Bytes> step{static_cast<const Word*>(job.src), job.targets, Divisor(width),
                             static_cast<Word*>(job.out)};
  run_loops(stream, Loop{job.count * width, step});
}

}  // namespace

void launch_scatter_atomically(const AtomicScatter& job, Workspace& workspace,
                               StreamHandle stream) {
  job.run(workspace, Gpu{workspace, stream});
}

void launch_copy_rows(const RowCopy& job, StreamHandle stream) { copy_rows(job, stream); }

}  // namespace torch_ext::ops
