#include "ops/sampling/kernel.h"

#include "core/steps.h"
#include "core/warp.h"
#include "torch_ext/kernel/grid_stride.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

static_assert(kTeamSize == kLanes);

struct WarpTeam {
  double* shared;

  template <typename Work>
  __device__ void each(const Work& work) {
    __syncwarp();
    work(lane_id());
    __syncwarp();
  }

  template <typename Work>
  __device__ void once(const Work& work) {
    if (lane_id() == 0) work();
    __syncwarp();
  }
};

template <typename Step>
__global__ void stretch_kernel(int64_t count, TORCH_EXT_GRID_CONSTANT const Step step) {
  for (const int64_t i : grid_stride(count)) step(i, i + 1);
}

template <typename Step>
__global__ void team_kernel(int64_t count, TORCH_EXT_GRID_CONSTANT const Step step) {
  constexpr int kLargestBlock = 1024;
  __shared__ double shared[kLargestBlock];
  WarpTeam team{shared + (threadIdx.x - lane_id())};
  for (const int64_t i : detail::warp_stride(count, 1)) step(team, i);
}

struct Runner : Steps {
  template <typename Step>
  void stretches(int64_t count, const Step& step) const {
    launch(stretch_kernel<Step>, Vectorized(count), stream, count, step);
  }

  template <typename Step>
  void teams(int64_t count, const Step& step) const {
    launch(team_kernel<Step>, Vectorized(count * kLanes), stream, count, step);
  }
};

// A thread a word. Over PCIe each line of 128 bytes that a load touches is a request of its own, so
// a row's threads are shifted until their groups fall on its lines.
template <typename Word>
struct ReadWords : RowReads {
  static constexpr int64_t kLineWords = 128 / sizeof(Word);

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t words() const {
    return row_bytes / int64_t{sizeof(Word)};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool shifts() const { return words() > kLineWords; }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t threads_per_row() const {
    return shifts() ? ceil_div(words() + kLineWords - 1, kLineWords) * kLineWords : words();
  }

  __device__ void operator()(int64_t thread) const {
    const int64_t i = thread / threads_per_row();
    const auto* source = reinterpret_cast<const Word*>(source_of(i));
    const auto address = reinterpret_cast<uintptr_t>(source);
    const int64_t shift = shifts() ? address / sizeof(Word) % kLineWords : 0;
    const int64_t word = thread - i * threads_per_row() - shift;
    if (source != nullptr && word >= 0 && word < words()) {
      reinterpret_cast<Word*>(out)[i * words() + word] = load_read_only(source + word);
    }
  }
};

template <typename Word>
void read_in(const RowReads& reads, StreamHandle stream) {
  const ReadWords<Word> step{reads};
  run_loops(stream, Loop{reads.count * step.threads_per_row(), step});
}

}  // namespace

void launch_measure(const Draw& draw, Workspace& workspace, StreamHandle stream) {
  measure_with(Runner{{workspace, stream}}, draw);
}

void launch_draw_neighbors(const Draw& draw, Workspace& workspace, StreamHandle stream) {
  draw_with(Runner{{workspace, stream}}, draw);
}

void launch_relabel(const Relabelling& job, Workspace& workspace, StreamHandle stream) {
  relabel_with(Runner{{workspace, stream}}, job);
}

void launch_walks(const Walks& walks, StreamHandle stream) {
  const auto run = [&](const auto& step) { run_loops(stream, Loop{walks.count, step}); };
  walks.entries == nullptr ? run(Walk<false>{walks}) : run(Walk<true>{walks});
}

void launch_row_reads(const RowReads& reads, StreamHandle stream) {
  const auto bits = [](const char* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const uintptr_t all = bits(reads.table) | bits(reads.cache) | bits(reads.out) | reads.row_bytes;
  if (all % sizeof(uint4) == 0) return read_in<uint4>(reads, stream);
  if (all % sizeof(uint32_t) == 0) return read_in<uint32_t>(reads, stream);
  read_in<uint8_t>(reads, stream);
}

}  // namespace torch_ext::ops
