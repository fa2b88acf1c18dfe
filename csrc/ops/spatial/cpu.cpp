#include "core/huge_pages.h"
#include "ops/spatial/cpu_cell_list.h"
#include "ops/spatial/cpu_fps.h"
#include "ops/spatial/cpu_search.h"

namespace torch_ext::ops::cpu {

void count_pairs(CellList& list, Workspace& workspace) {
  const Steps steps{workspace};
  TORCH_EXT_DISPATCH_FLOAT(list.dtype, T, build<Accumulator<T>>(list, steps));
  find_pairs<false>(list, {});
  if (!list.faults.any()) steps.scan(list.starts + 1, list.points.count);
}

void write_pairs(const CellList& list, const PairList& out, int64_t known, Workspace& workspace) {
  prefer_huge_pages(out.row, out.capacity);
  prefer_huge_pages(out.col, out.capacity);
  prefer_huge_pages(out.shift, out.capacity);
  find_pairs<true>(list, out);
  Pad{list, out, known}.run(Steps{workspace});
}

void search_tiles(Search& search, Workspace& workspace) {
  next_pass<AllPairs, Counter, Selector>(search, Steps{workspace});
}

void search_tree(Search& search, Workspace& workspace) {
  next_pass<TreeIndex, Counter, Selector>(search, Steps{workspace});
}

void pick_farthest(const FarthestPoints& job, Workspace& workspace) {
  TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, pick_in_each_cloud<Accumulator<T>>(job, workspace));
}

}  // namespace torch_ext::ops::cpu
