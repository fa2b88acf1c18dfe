#include <cstring>
#include <initializer_list>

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

// One walk is a chain of cache misses. Those of several overlap.
constexpr int kWalkersInStep = 32;

template <bool WithEntries>
void walk_in_step(const Walks walks, int64_t first, int count) {
  Walks::Walker walkers[kWalkersInStep];
  int64_t chosen[kWalkersInStep];
  for (int i = 0; i < count; ++i) walkers[i] = walks.start(first + i);
  for (int64_t step = 0; step < walks.length; ++step) {
    for (int i = 0; i < count; ++i) {
      chosen[i] = walks.choose(walkers[i], step);
      if (chosen[i] >= 0) __builtin_prefetch(walks.indices.address(chosen[i]));
    }
    for (int i = 0; i < count; ++i) walks.follow<WithEntries>(chosen[i], walkers[i], step);
    // A biased step bisects the row.
    for (int i = 0; walks.is_biased() && i < count; ++i) {
      const Range& row = walkers[i].here.row;
      for (const int64_t at : {row.begin, row.begin + row.size() / 2, row.end}) {
        __builtin_prefetch(walks.indices.address(at));
      }
    }
  }
}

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
    for (int64_t first = begin; first < end; first += kWalkersInStep) {
      const auto count = static_cast<int>(lesser<int64_t>(end - first, kWalkersInStep));
      walks.entries == nullptr ? walk_in_step<false>(walks, first, count)
                               : walk_in_step<true>(walks, first, count);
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
