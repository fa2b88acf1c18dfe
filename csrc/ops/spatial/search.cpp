// radius, knn and nearest. Each gives pairs as [2, count]: the queries' ids and then the points',
// or with `points_first` the reverse.
#include "ops/spatial/search.h"

#include <ATen/ops/linalg_vector_norm.h>

#include "binding/device.h"
#include "binding/registration.h"
#include "ops/spatial/operands.h"
#include "ops/spatial/tree.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

constexpr int64_t kBytesPerIdPair = 2 * sizeof(int64_t);
// Up to this many points, a GPU compares all pairs in less time than a tree's launches take. A
// batch has fewer pairs, and may have twice the points.
constexpr int64_t kMostForTiles = 4096;

struct Side {
  const char* name;
  const char* batch_name;
  Tensor points;
  Tensor batch;

  void check(const OpChecks& check) const {
    check.dtype(name, points, kCoordinateDtypes);
    TORCH_EXT_REQUIRE(check, points.dim() == 1 || points.dim() == 2, name,
                      " must be 1-D or 2-D, got shape ", points.sizes());
    check_point_count(check, name, points);
    check_batch(check, batch_name, batch, name, points);
  }
};

struct Request {
  int64_t most;
  std::optional<double> radius = std::nullopt;
  bool by_angle = false;
  bool skips_same_index = false;
  bool points_first = false;
  bool needs_candidates = false;
};

// Points on the unit sphere, whose distances order as their angles do. One of length 0 has no
// direction, and is put where it is farther from each of them than any other is.
Tensor directions_of(const Tensor& points) {
  if (points.numel() == 0) return points;
  // Scaled first, so that no square overflows or vanishes.
  const Tensor largest = points.abs().amax(1, true);
  const Tensor scaled = points.div(largest);
  return scaled.div(at::linalg_vector_norm(scaled, 2, 1, true)).masked_fill_(largest.eq(0), 4);
}

Tensor find(const OpChecks& check, const Side& of_points, const Side& of_queries,
            const Request& request) {
  const at::AutoDispatchBelowAutograd no_gradients;
  of_points.check(check);
  of_queries.check(check);
  check.same_device(of_queries.name, of_queries.points, of_points.name, of_points.points);
  const at::ScalarType dtype =
      c10::promoteTypes(dtype_for_distances(of_points.points.scalar_type()),
                        dtype_for_distances(of_queries.points.scalar_type()));
  const auto prepared = [&](const Tensor& given) {
    return request.by_angle ? directions_of(as_matrix(given, dtype)) : as_matrix(given, dtype);
  };
  const Tensor points = prepared(of_points.points);
  const bool are_same = of_queries.points.is_same(of_points.points);
  const Tensor queries = are_same ? points : prepared(of_queries.points);
  const int64_t count = points.size(0);
  const int64_t query_count = queries.size(0);
  const auto longs = points.options().dtype(at::kLong);
  if (query_count == 0 || (count == 0 && !request.needs_candidates))
    return at::empty({2, 0}, longs);
  if (count == 0) raise_fault(check, Faults::word_for(Fault::kNoCandidates, 0));
  TORCH_EXT_REQUIRE(check, queries.size(1) == points.size(1), of_queries.name, " must have the ",
                    points.size(1), " coordinates of ", of_points.name, ", got ", queries.size(1));

  const Tensor batch = contiguous_if_given(of_points.batch);
  const Tensor query_batch = contiguous_if_given(of_queries.batch);
  // Otherwise every row has the same length, which the host knows.
  const bool waits = request.radius || request.needs_candidates || batch.defined() ||
                     query_batch.defined() || (request.skips_same_index && query_count > count);
  const RowStarts rows(points, query_count, waits);
  Search search{.dtype = dtype_of(dtype),
                .points = points_of(points, batch),
                .queries = points_of(queries, query_batch),
                .most = std::min(request.most, count),
                .has_radius = request.radius.has_value(),
                .radius = request.radius.value_or(0),
                .skips_same_index = request.skips_same_index,
                .needs_candidates = request.needs_candidates,
                .faults = rows.faults(),
                .starts = rows.starts()};
  const bool are_many = count > kMostForTiles * (batch.defined() ? 2 : 1);
  const bool by_tree = points.size(1) <= kTreeDims && (points.is_cpu() || are_many);
  WorkspaceBeside workspace(points);
  const auto run_pass = [&] {
    if (by_tree) {
      on_device_of(points, cpu::search_tree, TORCH_EXT_ON_GPU(launch_search_tree), search,
                   workspace);
    } else {
      on_device_of(points, cpu::search_tiles, TORCH_EXT_ON_GPU(launch_search_tiles), search,
                   workspace);
    }
  };
  run_pass();
  rows.raise_known_fault(check);
  const int64_t total =
      waits ? rows.total(check)
            : query_count * std::min(request.most, count - (request.skips_same_index ? 1 : 0));
  require_room(check, total, points.device(), kBytesPerIdPair);

  Tensor pairs = at::empty({2, total}, longs);
  if (total == 0) return pairs;
  search.query_ids = pairs.mutable_data_ptr<int64_t>();
  search.point_ids = search.query_ids + total;
  if (request.points_first) std::swap(search.query_ids, search.point_ids);
  run_pass();
  return pairs;
}

Tensor radius(const Tensor& x, const Tensor& y, const OptionalTensor& batch_x,
              const OptionalTensor& batch_y, double r, c10::SymInt max_num_neighbors,
              bool skips_same_index, bool points_first) {
  constexpr OpChecks kCheck("cluster.radius");
  TORCH_EXT_REQUIRE(kCheck, r >= 0, "r, the cutoff, must not be negative or NaN, got ", r);
  kCheck.not_negative("max_num_neighbors", max_num_neighbors);
  return find(kCheck, {"x", "batch_x", x, tensor_of(batch_x)},
              {"y", "batch_y", y, tensor_of(batch_y)},
              {.most = max_num_neighbors.expect_int(),
               .radius = r,
               .skips_same_index = skips_same_index,
               .points_first = points_first});
}

Tensor knn(const Tensor& x, const Tensor& y, const OptionalTensor& batch_x,
           const OptionalTensor& batch_y, c10::SymInt k, bool cosine, bool skips_same_index,
           bool points_first) {
  constexpr OpChecks kCheck("cluster.knn");
  kCheck.not_negative("k", k);
  return find(kCheck, {"x", "batch_x", x, tensor_of(batch_x)},
              {"y", "batch_y", y, tensor_of(batch_y)},
              {.most = k.expect_int(),
               .by_angle = cosine,
               .skips_same_index = skips_same_index,
               .points_first = points_first});
}

// Here the queries are x, as in torch_cluster. It gives only the points' ids.
Tensor nearest(const Tensor& x, const Tensor& y, const OptionalTensor& batch_x,
               const OptionalTensor& batch_y) {
  constexpr OpChecks kCheck("cluster.nearest");
  return find(kCheck, {"y", "batch_y", y, tensor_of(batch_y)},
              {"x", "batch_x", x, tensor_of(batch_x)},
              {.most = 1, .points_first = true, .needs_candidates = true})[0];
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::initializer_list<c10::DispatchKey> devices{c10::DispatchKey::CPU,
                                                        c10::DispatchKey::CUDA};
  const std::string sides = "(Tensor x, Tensor y, Tensor? batch_x, Tensor? batch_y";
  const std::string rest = ", bool skips_same_index, bool points_first) -> Tensor";
  OpDefinition(library, "_radius" + sides + ", float r, SymInt max_num_neighbors" + rest,
               Traced::kButWaits)
      .kernel<radius>(devices)
      .no_autograd();
  OpDefinition(library, "_knn" + sides + ", SymInt k, bool cosine" + rest, Traced::kButWaits)
      .kernel<knn>(devices)
      .no_autograd();
  OpDefinition(library, "_nearest" + sides + ") -> Tensor", Traced::kButWaits)
      .kernel<nearest>(devices)
      .no_autograd();
}

}  // namespace torch_ext::ops
