#include "engine/cpu.h"

#include "ops/attention/kernel.h"

namespace torch_ext::ops::cpu {

void attend_dot(const AttentionJob& job, const Pass& pass, Workspace& workspace) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T,
                           sweep<DotProduct<Accumulator<T>, false>>(job, pass, Engine{workspace}));
}

void attend_dot_with_edge(const AttentionJob& job, const Pass& pass, Workspace& workspace) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T,
                           sweep<DotProduct<Accumulator<T>, true>>(job, pass, Engine{workspace}));
}

void attend_gat(const AttentionJob& job, const Pass& pass, Workspace& workspace) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, sweep<Gat<Accumulator<T>>>(job, pass, Engine{workspace}));
}

void attend_gatv2(const AttentionJob& job, const Pass& pass, Workspace& workspace) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T,
                           sweep<Gatv2<Accumulator<T>, false>>(job, pass, Engine{workspace}));
}

void attend_gatv2_with_edge(const AttentionJob& job, const Pass& pass, Workspace& workspace) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T,
                           sweep<Gatv2<Accumulator<T>, true>>(job, pass, Engine{workspace}));
}

void score_nodes(const NodeScores& job, const Pass& pass, Workspace& workspace) {
  Engine{workspace}.run(job, pass);
}

void fill_dropout_factors(const DropoutFactors& job) {
  parallel_for(job.count, kStreamingGrain, [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, {
      auto* out = static_cast<Accumulator<T>*>(job.out);
      for (int64_t cell = begin; cell < end; ++cell)
        out[cell] = job.dropout.factor<Accumulator<T>>(cell);
    });
  });
}

}  // namespace torch_ext::ops::cpu
