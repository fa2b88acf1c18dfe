// The search behind radius, knn and nearest: for each query, its nearest points, up to a number and
// within a radius. One pass counts them, and another writes them, nearest first.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/launcher.h"
#include "core/workspace.h"
#include "ops/spatial/points.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops {

struct Search {
  DType dtype;
  Points points;
  Points queries;
  int64_t most;
  bool has_radius;
  double radius;
  bool skips_same_index;
  bool needs_candidates;

  Faults faults;
  int64_t* starts;  // of each query's row, and then the total

  // Set by the first pass.
  Span* spans = nullptr;  // the points of each query's graph
  const void* index = nullptr;

  // Set for the second.
  int64_t* query_ids = nullptr;
  int64_t* point_ids = nullptr;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool queries_are_the_points() const {
    return queries.data == points.data && queries.count == points.count;
  }

  // What a point must be before. Without a radius all are, even if their distance overflows.
  template <typename T>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Found<T> limit() const {
    if (!has_radius) return {static_cast<T>(INFINITY), INT32_MAX};
    return {static_cast<T>(radius * radius), -1};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int32_t skipped_by(int64_t query) const {
    return skips_same_index ? static_cast<int32_t>(query) : -1;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t wanted_by(int64_t query) const {
    return starts[query + 1] - starts[query];
  }

  // Points are counted by the boxful, and so with the one that the query skips. Counting may stop
  // once there are more than `most`.
  template <typename T>
  TORCH_EXT_HOST_DEVICE void record_count(int64_t query, int64_t count) const {
    if (skips_same_index && spans[query].has(query)) {
      Found<T> own{0, static_cast<int32_t>(query)};
      for (int64_t axis = 0; has_radius && axis < points.dims; ++axis) {
        own.distance =
            plus_square(own.distance, points.at<T>(query)[axis] - queries.at<T>(query)[axis]);
      }
      count -= own < limit<T>() ? 1 : 0;
    }
    starts[query + 1] = lesser(count, most);
  }

  TORCH_EXT_HOST_DEVICE void write(int64_t query, int64_t rank, int32_t point) const {
    query_ids[starts[query] + rank] = query;
    point_ids[starts[query] + rank] = point;
  }
};

// For each point and each query. Without a radius it also counts, since any point will do.
template <typename T>
struct Survey {
  Search search;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const Points& points = search.points;
    if (i == 0) search.starts[0] = 0;
    if (i < points.count) points.template expect_sound<T>(i, search.faults);
    if (i >= search.queries.count) return;
    if (!search.queries_are_the_points() || search.queries.batch.data != points.batch.data) {
      search.queries.template expect_sound<T>(i, search.faults, true);
    }
    const int64_t graph = search.queries.graph_of(i);
    const auto count = static_cast<int32_t>(points.count);
    Span span{};
    span.begin = partition_point(0, count, [&](int32_t j) { return points.graph_of(j) < graph; });
    span.end =
        partition_point(span.begin, count, [&](int32_t j) { return points.graph_of(j) <= graph; });
    search.spans[i] = span;
    if (search.needs_candidates && graph >= 0 && graph <= INT32_MAX) {
      search.faults.expect(span.size() > 0, Fault::kNoCandidates, graph);
    }
    search.starts[i + 1] = 0;
    if (!search.has_radius) search.template record_count<T>(i, span.size());
  }
};

// The first pass. `make_index()` is what both passes search in, and `count()` runs after it.
template <typename T, typename Steps, typename MakeIndex, typename Count>
void count_with(Search& search, const Steps& steps, const MakeIndex& make_index,
                const Count& count) {
  search.faults.clear(steps);
  search.spans = steps.workspace.template take<Span>(search.queries.count);
  steps.each(greater(search.points.count, search.queries.count), Survey<T>{search});
  search.index = make_index();
  if (search.has_radius) count();
  steps.scan(search.starts + 1, search.queries.count);
}

// There are queries. The tree needs points too.
namespace cpu {
void count_by_tiles(Search& search, Workspace& workspace);
void select_by_tiles(const Search& search);
void count_by_tree(Search& search, Workspace& workspace);
void select_by_tree(const Search& search);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_count_by_tiles(Search& search, Workspace& workspace,
                                              StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_select_by_tiles(const Search& search, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_count_by_tree(Search& search, Workspace& workspace,
                                             StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_select_by_tree(const Search& search, StreamHandle stream);

}  // namespace torch_ext::ops
