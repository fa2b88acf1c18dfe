#include "ops/scatter/kernel.h"

#include "core/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

template <typename Step>
__global__ void step_kernel(int64_t count, TORCH_EXT_GRID_CONSTANT const Step step) {
  for (const int64_t i : grid_stride(count)) step(i);
}

// For each element of src.
template <typename Step>
struct OnTerm {
  Step step;

  __device__ void operator()(int64_t element) const {
    const float value = step.value_of(element);
    if (step.skips(value)) return;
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

struct Gpu {
  StreamHandle stream;

  void clear(void* memory, int64_t bytes) const {
    if (bytes > 0) TORCH_EXT_CUDA_CHECK(cudaMemsetAsync(memory, 0, bytes, stream));
  }

  template <typename Step>
  void for_each(int64_t count, const Step& step) const {
    launch(step_kernel<Step>, Vectorized(count), stream, count, step);
  }

  template <typename Step>
  void for_each_term(int64_t elements, const Step& step) const {
    for_each(elements, OnTerm<Step>{step});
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
void copy_rows(const RowCopy& job, const Gpu& gpu) {
  if constexpr (Bytes > 1) {
    if ((reinterpret_cast<uintptr_t>(job.src) | job.row_bytes) % Bytes != 0)
      return copy_rows<Bytes / 2>(job, gpu);
  }
  using Word = typename CopyWord<Bytes>::Word;
  const int64_t width = job.row_bytes / Bytes;
  gpu.for_each(job.count * width, CopyWord<Bytes>{static_cast<const Word*>(job.src), job.targets,
                                                  Divisor(width), static_cast<Word*>(job.out)});
}

}  // namespace

void launch_scatter_atomically(const AtomicScatter& job, Workspace& workspace,
                               StreamHandle stream) {
  job.run(workspace, Gpu{stream});
}

void launch_copy_rows(const RowCopy& job, StreamHandle stream) { copy_rows(job, Gpu{stream}); }

}  // namespace torch_ext::ops
