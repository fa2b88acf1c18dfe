// Two ways to put nodes into clusters. Both are a few whole-tensor steps, so they need no kernel.
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/minimum.h>
#include <ATen/ops/zeros.h>

#include "binding/registration.h"
#include "ops/spatial/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// The number of each point's voxel, with the first axis counting fastest.
Tensor grid_cluster(const Tensor& any_pos, const Tensor& size, const OptionalTensor& any_start,
                    const OptionalTensor& any_end) {
  constexpr OpChecks kCheck("cluster.grid_cluster");
  kCheck.dtype("pos", any_pos, kCoordinateDtypes);
  kCheck.not_0d("pos", any_pos);
  // As in torch_cluster, but for 16 bits, in which a quotient would be off by whole voxels.
  const at::ScalarType dtype = dtype_for_distances(any_pos.scalar_type());
  const Tensor pos = as_matrix(any_pos.detach(), dtype);
  const auto one_per_axis = [&](const char* name, const Tensor& given) {
    kCheck.same_device(name, given, "pos", pos);
    TORCH_EXT_REQUIRE(kCheck, holds(given.sym_numel().sym_eq(pos.sym_size(1))), name,
                      " must have a number for each of the ", pos.sym_size(1), " axes, got shape ",
                      given.sym_sizes());
    return given.detach().flatten().to(c10::promoteTypes(dtype, given.scalar_type()));
  };
  const Tensor sides = one_per_axis("size", size);
  if (TORCH_GUARD_OR_FALSE(pos.sym_size(0).sym_eq(0))) return pos.sum(1).to(at::kLong);
  const Tensor start = any_start ? one_per_axis("start", *any_start) : pos.amin(0);
  const Tensor end = any_end ? one_per_axis("end", *any_end) : pos.amax(0);
  const Tensor voxels = end.sub(start).div(sides).trunc();

  at::_assert_async(pos.isfinite().all(),
                    "torch_ext.cluster.grid_cluster: a coordinate is NaN or infinite");
  at::_assert_async(sides.gt(0).all(), "torch_ext.cluster.grid_cluster: size must be positive");
  at::_assert_async(voxels.add(1).prod(at::kDouble).lt(0x1p63),
                    "torch_ext.cluster.grid_cluster: the grid must have fewer than 2**63 voxels");
  const Tensor counts = voxels.to(at::kLong).add(1);
  const Tensor strides = counts.cumprod(0).roll(1);
  strides.slice(0, 0, 1).fill_(1);
  return pos.sub(start).div(sides).to(at::kLong).mul(strides).sum(1);
}

// The greedy matching of Graclus (Dhillon, Guan and Kulis, 2007), in rounds. Each free node
// proposes its heaviest edge to another free node. A proposal is taken if no other at either end
// has come earlier in `shuffle`, a permutation of the edges, which also breaks ties between
// weights.
Tensor graclus(const Tensor& row, const Tensor& col, const OptionalTensor& weight,
               c10::SymInt num_nodes, const Tensor& shuffle) {
  constexpr OpChecks kCheck("cluster.graclus_cluster");
  const at::AutoDispatchBelowAutograd no_gradients;
  kCheck.index_list("row", row);
  kCheck.index_list("col", col);
  kCheck.same_shape("col", col, "row", row);
  kCheck.same_device("col", col, "row", row);
  kCheck.not_negative("num_nodes", num_nodes);
  const int64_t nodes = num_nodes.expect_int();
  for (const Tensor& ids : {row, col}) {
    const Tensor strays = ids.masked_select(ids.lt(0).logical_or(ids.ge(nodes)));
    TORCH_CHECK_INDEX(strays.numel() == 0, "torch_ext.", kCheck.op(), ": node ",
                      strays[0].item<int64_t>(), " is out of range for ", nodes, " nodes");
  }
  // Places in the shuffle, by source and then in the order in which it prefers them.
  Tensor turns = at::arange(row.numel(), shuffle.options());
  if (weight) {
    kCheck.same_shape("weight", *weight, "row", row);
    kCheck.same_device("weight", *weight, "row", row);
    TORCH_CHECK_VALUE(!weight->isnan().any().item<bool>(), "torch_ext.", kCheck.op(),
                      ": a weight is NaN");
    turns = weight->index_select(0, shuffle).argsort(/*stable=*/true, 0, /*descending=*/true);
  }
  const auto of_turns = [&](const Tensor& ids) {
    return ids.index_select(0, shuffle.index_select(0, turns)).to(at::kLong);
  };
  turns = turns.index_select(0, of_turns(row).argsort(/*stable=*/true));
  Tensor sources = of_turns(row);
  Tensor targets = of_turns(col);
  const auto keep = [](const Tensor& flags, auto&... tensors) {
    const Tensor kept = flags.nonzero().squeeze(1);
    ((tensors = tensors.index_select(0, kept)), ...);
  };

  Tensor clusters = at::arange(nodes, turns.options());
  const Tensor is_taken = at::zeros({nodes}, turns.options().dtype(at::kBool));
  const Tensor earliest = at::empty_like(clusters);
  keep(sources.ne(targets), sources, targets, turns);
  while (sources.numel() > 0) {
    const Tensor is_first = sources.ne(sources.roll(1));
    is_first[0].fill_(true);
    auto [from, to, turn] = std::tuple(sources, targets, turns);
    keep(is_first, from, to, turn);
    for (const Tensor& end : {from, to}) earliest.index_fill_(0, end, INT64_MAX);
    for (const Tensor& end : {from, to}) earliest.scatter_reduce_(0, end, turn, "amin");
    keep(at::minimum(earliest.index_select(0, from), earliest.index_select(0, to)).eq(turn), from,
         to);
    for (const Tensor& end : {from, to}) {
      clusters.index_copy_(0, end, at::minimum(from, to));
      is_taken.index_fill_(0, end, true);
    }
    keep(is_taken.index_select(0, sources)
             .logical_or(is_taken.index_select(0, targets))
             .logical_not(),
         sources, targets, turns);
  }
  return clusters;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_composite<grid_cluster>(
      library, "_grid_cluster(Tensor pos, Tensor size, Tensor? start, Tensor? end) -> Tensor");
  OpDefinition(library,
               "_graclus(Tensor row, Tensor col, Tensor? weight, SymInt num_nodes, Tensor shuffle) "
               "-> Tensor",
               Traced::kButWaits)
      .kernel<graclus>({c10::DispatchKey::CPU, c10::DispatchKey::CUDA})
      .no_autograd();
}

}  // namespace torch_ext::ops
