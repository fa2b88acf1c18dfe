#include "ops/negatives/kernel.h"

#include "torch_ext/kernel/grid_stride.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

template <typename Draws>
__global__ void draw_kernel(TORCH_EXT_GRID_CONSTANT const Draws draws) {
  for (const int64_t i : grid_stride(draws.count)) draws.draw(i);
}

}  // namespace

void launch_cell_draws(const CellDraws& draws, StreamHandle stream) {
  launch(draw_kernel<CellDraws>, Vectorized(draws.count), stream, draws);
}

void launch_col_draws(const ColDraws& draws, StreamHandle stream) {
  launch(draw_kernel<ColDraws>, Vectorized(draws.count), stream, draws);
}

}  // namespace torch_ext::ops
