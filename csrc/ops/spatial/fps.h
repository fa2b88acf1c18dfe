// Farthest point sampling: each pick is the point that is farthest from all earlier picks.
#pragma once

#include <cstdint>

#include "core/launcher.h"
#include "core/random.h"
#include "core/workspace.h"
#include "ops/spatial/points.h"

namespace torch_ext::ops {

// One that has picks.
struct Cloud {
  int64_t first_point;
  int64_t size;
  int64_t first_pick;
  int64_t picks;
  // The sum of the strides before it.
  int64_t first_column;

  // Coordinates are copied into a row for each axis, and these start on whole cache lines.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t stride() const { return ceil_div(size, 32) * 32; }
};

struct FarthestPoints {
  // In place of the distance of a point that has been picked, so that equal points all get a turn.
  static constexpr int kTaken = -1;

  DType dtype;
  Points points;
  const Cloud* clouds;
  int64_t cloud_count;
  int64_t largest;
  int64_t columns;      // the sum of all strides
  const int64_t* seed;  // null to start at each cloud's first point
  int64_t* picks;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int32_t start_of(int64_t cloud) const {
    if (seed == nullptr) return 0;
    return static_cast<int32_t>(philox(load_seed(seed), cloud).below(clouds[cloud].size));
  }
};

namespace cpu {
void pick_farthest(const FarthestPoints& job, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_pick_farthest(const FarthestPoints& job, Workspace& workspace,
                                             StreamHandle stream);

}  // namespace torch_ext::ops
