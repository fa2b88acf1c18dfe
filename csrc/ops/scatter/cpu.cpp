#include "engine/cpu.h"

#include <cstring>

#include "ops/scatter/kernel.h"

namespace torch_ext::ops::cpu {
namespace {

struct OneThread {
  static void clear(void* memory, int64_t bytes) {
    if (bytes > 0) std::memset(memory, 0, bytes);
  }

  // The step is a copy, which stores cannot alias.
  static void for_each(int64_t count, const auto step) {
    with_wide_vectors([&] {
      for (int64_t i = 0; i < count; ++i) step(i);
    });
  }
};

}  // namespace

void scatter_atomically(const AtomicScatter& job, Workspace& workspace) {
  job.run(workspace, OneThread{});
}

void copy_rows(const RowCopy& job) {
  parallel_for(
      job.count, ceil_div(4 * kStreamingGrain, job.row_bytes), [job](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t row = job.targets.index[i];
          if (!job.targets.expect(row, i)) continue;
          std::memcpy(static_cast<char*>(job.out) + i * job.row_bytes,
                      static_cast<const char*>(job.src) + row * job.row_bytes, job.row_bytes);
        }
      });
}

void find_extremes(const GroupedExtreme& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
