// The order of the steps of sampling, once for both devices. A Runner has what core/steps.h does,
// and
//
//   stretches(count, step)      step(begin, end) on stretches that cover every i
//   teams(count, step)          step(team, i)
#pragma once

#include <algorithm>
#include <tuple>

#include "core/launcher.h"
#include "core/workspace.h"
#include "ops/sampling/draw.h"
#include "ops/sampling/relabel.h"
#include "ops/sampling/rows.h"
#include "ops/sampling/walk.h"

namespace torch_ext::ops {

// Leaves `rows` and `starts`, from which the host may learn how many slots there are.
template <typename Runner>
void measure_with(const Runner& runner, const Draw& draw) {
  const int64_t rows = draw.frontier.capacity;
  if (rows == 0 && draw.starts != nullptr) runner.set_bytes(draw.starts, 0, 1);
  runner.each(rows, Measure{draw});
  if (draw.starts != nullptr) runner.scan(draw.starts + 1, rows);
}

template <typename Runner>
void draw_with(const Runner& runner, const Draw& draw) {
  if (draw.slots == 0) return;
  if (draw.is_weighted()) {
    double* scores = runner.workspace.template take<double>(draw.fanout.replace ? 0 : draw.slots);
    runner.teams(draw.frontier.capacity, PickByWeight{draw, scores});
  } else if (draw.is_by_floyd()) {
    runner.each(draw.frontier.capacity, PickUniformly{draw});
  }
  runner.stretches(draw.slots, Read{draw});
}

template <typename Runner>
void relabel_with(const Runner& runner, Relabelling job) {
  const int64_t slots = job.drawn_count.most;
  if (slots > 0) {
    std::tie(job.table, job.new_so_far) =
        runner.workspace.template take_each<uint32_t, int64_t>(job.table_size() + slots, slots);
    job.places = job.table + job.table_size();
    runner.set_bytes(job.table, 0xFF, job.table_size());
    runner.each(job.items(), Insert{job});
    runner.each(slots, FlagNew{job});
    runner.scan(job.new_so_far, slots);
  }
  runner.each(std::max({slots, job.node_capacity, int64_t{1}}), Number{job});
}

namespace cpu {
void measure(const Draw& draw, Workspace& workspace);
void draw_neighbors(const Draw& draw, Workspace& workspace);
void relabel(const Relabelling& job, Workspace& workspace);
void walk(const Walks& walks);
void read_rows(const RowReads& reads);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_measure(const Draw& draw, Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_draw_neighbors(const Draw& draw, Workspace& workspace,
                                              StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_relabel(const Relabelling& job, Workspace& workspace,
                                       StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_walks(const Walks& walks, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_row_reads(const RowReads& reads, StreamHandle stream);

}  // namespace torch_ext::ops
