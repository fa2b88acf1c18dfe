#include <cstring>

#include "core/cpu_steps.h"
#include "ops/sampling/kernel.h"

namespace torch_ext::ops::cpu {
namespace {

struct LoopTeam {
  double shared[kTeamSize];

  template <typename Work>
  void each(const Work& work) {
    for (int lane = 0; lane < kTeamSize; ++lane) work(lane);
  }

  template <typename Work>
  void once(const Work& work) {
    work();
  }
};

struct Runner : Steps {
  template <typename Step>
  void stretches(int64_t count, const Step& step) const {
    parallel_for(count, kGrain, step);
  }

  template <typename Step>
  void teams(int64_t count, const Step& step) const {
    parallel_for(count, kGrain / kTeamSize, [&](int64_t begin, int64_t end) {
      LoopTeam team{};
      for (int64_t i = begin; i < end; ++i) step(team, i);
    });
  }
};

}  // namespace

void measure(const Draw& draw, Workspace& workspace) { measure_with(Runner{{workspace}}, draw); }

void draw_neighbors(const Draw& draw, Workspace& workspace) {
  draw_with(Runner{{workspace}}, draw);
}

void relabel(const Relabelling& job, Workspace& workspace) {
  relabel_with(Runner{{workspace}}, job);
}

void walk(const Walks& walks) {
  const int64_t grain = ceil_div(Runner::kGrain, walks.length + 1);
  parallel_for(walks.count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      walks.entries == nullptr ? walks.walk<false>(i) : walks.walk<true>(i);
    }
  });
}

void read_rows(const RowReads& reads) {
  const int64_t grain = ceil_div(kStreamingGrain, reads.row_bytes);
  parallel_for(reads.count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::memcpy(reads.out + i * reads.row_bytes, reads.source_of(i), reads.row_bytes);
    }
  });
}

}  // namespace torch_ext::ops::cpu
