#include "engine/cpu.h"

#include <cstring>

#include "core/huge_pages.h"
#include "ops/scatter/cpu_atomic.h"

namespace torch_ext::ops::cpu {

void scatter_atomically(const AtomicScatter& job, Workspace& workspace) {
  run_atomic_steps(job, workspace);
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
  prefer_huge_pages(job.positions, pass.entries.offsets.rows * pass.width);
  Engine{workspace}.run(job, pass);
}

}  // namespace torch_ext::ops::cpu
