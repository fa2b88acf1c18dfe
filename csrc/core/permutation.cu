#include "core/permutation.h"

#include "core/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

using TermTiles = Tiles<8>;

// One block takes this many in less time than a second launch would cost.
constexpr int64_t kMostForOneBlock = 1 << 15;
constexpr int kBlock = 512;

// Sums the ids' terms, or else `partials`. A lone block has the total, and each of several leaves
// its part in `sums`.
__global__ void sum_kernel(const Permutation ids, const uint64_t* partials, int64_t count,
                           uint64_t* sums) {
  __shared__ unsigned long long of_block;
  if (threadIdx.x == 0) of_block = 0;
  __syncthreads();
  uint64_t sum = 0;
  TermTiles::for_each(count, [&](int64_t i) {
    sum += partials != nullptr ? partials[i] : Permutation::term(ids[i], i);
  });
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    sum += shuffle(sum, lane_id() ^ distance);
  }
  if (lane_id() == 0) atomicAdd(&of_block, sum);
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (sums == nullptr) {
    ids.expect_sum(of_block);
  } else {
    sums[blockIdx.x] = of_block;
  }
}

}  // namespace

void launch_check_permutation(const Permutation& ids, Workspace& workspace, StreamHandle stream) {
  const Vectorized one_block = Vectorized(kBlock).block_range(kBlock, kBlock);
  if (ids.count <= kMostForOneBlock) {
    launch(sum_kernel, one_block, stream, ids, nullptr, ids.count, nullptr);
    return;
  }
  const LaunchConfig config = TermTiles::policy(ids.count).resident().plan(sum_kernel);
  auto* partials = workspace.take<uint64_t>(config.grid);
  launch(sum_kernel, config, stream, ids, nullptr, ids.count, partials);
  launch(sum_kernel, one_block, stream, ids, partials, config.grid, nullptr);
}

}  // namespace torch_ext::ops
