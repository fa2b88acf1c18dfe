// The result's size depends on every cloud's, so the host reads the batch and plans the clouds.
#include "ops/spatial/fps.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "binding/device.h"
#include "binding/registration.h"
#include "ops/spatial/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

constexpr OpChecks kFpsCheck("cluster.fps");

// The points of one graph, which may have none.
struct Run {
  int64_t graph;
  int64_t begin;
  int64_t end;
};

Tensor on_host(const Tensor& tensor, at::ScalarType dtype) {
  return tensor.cpu().to(dtype).contiguous();
}

std::vector<Run> runs_in_batch(const Tensor& any_batch) {
  const Tensor batch = on_host(any_batch, at::kLong);
  const auto* graphs = batch.const_data_ptr<int64_t>();
  std::vector<Run> runs;
  for (int64_t i = 0, count = batch.numel(); i < count; ++i) {
    if (i == 0 || graphs[i] != graphs[i - 1]) {
      if (graphs[i] < 0) raise_fault(kFpsCheck, Faults::word_for(Fault::kGraphOutOfRange, i));
      if (i > 0 && graphs[i] < graphs[i - 1]) {
        raise_fault(kFpsCheck, Faults::word_for(Fault::kBatchDescends, i));
      }
      runs.push_back({graphs[i], i, i});
    }
    ++runs.back().end;
  }
  return runs;
}

std::vector<Run> runs_in_ptr(const Tensor& any_ptr, int64_t points) {
  kFpsCheck.index_list("ptr", any_ptr);
  const Tensor ptr = on_host(any_ptr, at::kLong);
  const auto* starts = ptr.const_data_ptr<int64_t>();
  std::vector<Run> runs;
  for (int64_t i = 0; i + 1 < ptr.numel(); ++i) {
    TORCH_CHECK_VALUE(starts[i] >= 0 && starts[i] <= starts[i + 1] && starts[i + 1] <= points,
                      "torch_ext.", kFpsCheck.op(), ": ptr gives graph ", i, " the points ",
                      starts[i], " to ", starts[i + 1], ", which is not a range within the ",
                      points, " points");
    runs.push_back({i, starts[i], starts[i + 1]});
  }
  return runs;
}

std::vector<Cloud> plan(const std::vector<Run>& runs, const Tensor& any_ratios) {
  const Tensor ratios = on_host(any_ratios, at::kFloat);
  std::vector<Cloud> clouds;
  Cloud last{};
  for (const auto& [graph, begin, end] : runs) {
    TORCH_EXT_REQUIRE(kFpsCheck, ratios.numel() == 1 || graph < ratios.numel(),
                      "ratio must be one number, or one for each graph, and has none for graph ",
                      graph);
    const float ratio = ratios.const_data_ptr<float>()[ratios.numel() == 1 ? 0 : graph];
    TORCH_EXT_REQUIRE(kFpsCheck, ratio >= 0 && ratio <= 1, "ratio must be from 0 to 1, got ",
                      ratio);
    // In float32, as torch_cluster has it: in float64, 0.07 of 100 would round up to 8.
    const auto share = static_cast<int64_t>(std::ceil(static_cast<float>(end - begin) * ratio));
    if (share == 0) continue;
    last = {begin, end - begin, last.first_pick + last.picks, std::min(share, end - begin),
            last.first_column + last.stride()};
    clouds.push_back(last);
  }
  return clouds;
}

Tensor fps(const Tensor& src, const OptionalTensor& batch, const OptionalTensor& ptr,
           const Tensor& ratio, const OptionalTensor& any_seed) {
  const at::AutoDispatchBelowAutograd no_gradients;
  kFpsCheck.dtype("src", src, kCoordinateDtypes);
  kFpsCheck.not_0d("src", src);
  check_point_count(kFpsCheck, "src", src);
  check_batch(kFpsCheck, "batch", tensor_of(batch), "src", src);
  if (any_seed) kFpsCheck.seed(*any_seed, src);
  const Tensor points = as_matrix(src, dtype_for_distances(src.scalar_type()));
  if (const Tensor is_finite = points.isfinite(); !is_finite.all().item<bool>()) {
    const auto first = is_finite.logical_not().nonzero()[0][0].item<int64_t>();
    raise_fault(kFpsCheck, Faults::word_for(Fault::kPointNotFinite, first));
  }
  std::vector<Run> runs{{0, 0, src.size(0)}};
  if (ptr || batch) runs = ptr ? runs_in_ptr(*ptr, src.size(0)) : runs_in_batch(*batch);
  std::vector<Cloud> clouds = plan(runs, ratio);
  const Cloud last = clouds.empty() ? Cloud{} : clouds.back();
  Tensor picks = at::empty({last.first_pick + last.picks}, src.options().dtype(at::kLong));
  if (clouds.empty()) return picks;

  const auto bytes = static_cast<int64_t>(clouds.size() * sizeof(Cloud));
  const Tensor table = at::from_blob(clouds.data(), {bytes}, at::kByte).to(src.device());
  const Tensor seed = contiguous_if_given(tensor_of(any_seed));
  const FarthestPoints job{.dtype = dtype_of(points.scalar_type()),
                           .points = points_of(points, {}),
                           .clouds = static_cast<const Cloud*>(table.const_data_ptr()),
                           .cloud_count = std::ssize(clouds),
                           .largest = std::ranges::max(clouds, {}, &Cloud::size).size,
                           .columns = last.first_column + last.stride(),
                           .seed = static_cast<const int64_t*>(const_data_or_null(seed)),
                           .picks = picks.mutable_data_ptr<int64_t>()};
  on_device_of(src, cpu::pick_farthest, TORCH_EXT_ON_GPU(launch_pick_farthest), job,
               WorkspaceBeside(src));
  return picks;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  OpDefinition(library,
               "_fps(Tensor src, Tensor? batch, Tensor? ptr, Tensor ratio, Tensor? seed) -> Tensor",
               Traced::kButWaits)
      .kernel<fps>({c10::DispatchKey::CPU, c10::DispatchKey::CUDA})
      .no_autograd();
}

}  // namespace torch_ext::ops
