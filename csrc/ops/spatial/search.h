// The search behind radius, knn and nearest: for each query, its nearest points, up to a number and
// within a radius. A first pass learns how many there are, and a second writes them, nearest first.
//
//   request              first pass                        second pass
//   no radius            takes the size of each graph      selects
//   a radius, few        selects, into padded rows         copies
//   a radius, many       counts                            selects
#pragma once

#include <cmath>
#include <cstdint>

#include "core/launcher.h"
#include "core/workspace.h"
#include "ops/spatial/points.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops {

struct Search {
  static constexpr int64_t kMostPadded = 64;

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
  int32_t* padded = nullptr;  // [queries, most]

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
    return padded != nullptr ? most : starts[query + 1] - starts[query];
  }

  // Points are counted by the boxful, and so with the one that the query skips. Counting may stop
  // once there are more than `most`.
  template <typename T>
  TORCH_EXT_HOST_DEVICE void record_count(int64_t query, int64_t count) const {
    if (skips_same_index && spans[query].has(skipped_by(query))) {
      Found<T> own{0, static_cast<int32_t>(query)};
      for (int64_t axis = 0; has_radius && axis < points.dims; ++axis) {
        own.distance =
            plus_square(own.distance, points.at<T>(query)[axis] - queries.at<T>(query)[axis]);
      }
      count -= own < limit<T>() ? 1 : 0;
    }
    starts[query + 1] = lesser(count, most);
  }

  // `is_last` of those that the query has selected so far.
  TORCH_EXT_HOST_DEVICE void record_point(int64_t query, int64_t rank, int32_t point,
                                          bool is_last) const {
    if (padded == nullptr) return write(query, rank, point);
    padded[query * most + rank] = point;
    if (is_last) starts[query + 1] = rank + 1;
  }

  TORCH_EXT_HOST_DEVICE void write(int64_t query, int64_t rank, int32_t point) const {
    query_ids[starts[query] + rank] = query;
    point_ids[starts[query] + rank] = point;
  }
};

// For each place in the padded rows.
struct Unpad {
  Search search;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const int64_t query = i / search.most;
    const int64_t rank = i % search.most;
    if (rank < search.starts[query + 1] - search.starts[query]) {
      search.write(query, rank, search.padded[i]);
    }
  }
};

// For each point and each query. Without a radius it also counts, since any point will do.
template <typename T>
struct Survey {
  Search search;

  TORCH_EXT_HOST_DEVICE void operator()(int64_t i) const {
    const Points& points = search.points;
    if (i == 0) search.starts[0] = 0;
    const bool both_have_batches =
        points.batch.data != nullptr && search.queries.batch.data != nullptr;
    const int64_t graphs = both_have_batches ? INT32_MAX : 1;
    if (i < points.count) points.template expect_sound<T>(i, search.faults, false, graphs);
    if (i >= search.queries.count) return;
    if (!search.queries_are_the_points() || search.queries.batch.data != points.batch.data) {
      search.queries.template expect_sound<T>(i, search.faults, true, graphs);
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

// An Index has `build(points, steps)` and `collect<Collector>(search, steps)`.
template <typename T, typename Index, typename Counter, typename Selector, typename Steps>
void first_pass(Search& search, const Steps& steps) {
  const bool pads = search.has_radius && search.most <= Search::kMostPadded;
  const int64_t queries = search.queries.count;
  const auto [spans, padded] =
      steps.workspace.template take_each<Span, int32_t>(queries, pads ? queries * search.most : 0);
  search.spans = spans;
  search.padded = pads ? padded : nullptr;
  search.faults.clear(steps);
  steps.each(greater(search.points.count, queries), Survey<T>{search});
  search.index = Index::build(search.points, steps);
  if (pads) {
    Index::template collect<Selector>(search, steps);
  } else if (search.has_radius) {
    Index::template collect<Counter>(search, steps);
  }
  steps.scan(search.starts + 1, queries);
}

// Runs the first pass, or once the search has its output, the second.
template <template <typename> typename Index, template <typename> typename Counter,
          template <typename> typename Selector, typename Steps>
void next_pass(Search& search, const Steps& steps) {
  const auto run = [&]<typename T>() {
    if (search.point_ids == nullptr) {
      first_pass<T, Index<T>, Counter<T>, Selector<T>>(search, steps);
    } else if (search.padded != nullptr) {
      steps.each(search.queries.count * search.most, Unpad{search});
    } else {
      Index<T>::template collect<Selector<T>>(search, steps);
    }
  };
  TORCH_EXT_DISPATCH_FLOAT(search.dtype, T, run.template operator()<Accumulator<T>>());
}

// Each is next_pass(). There are both points and queries.
namespace cpu {
void search_tiles(Search& search, Workspace& workspace);
void search_tree(Search& search, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_search_tiles(Search& search, Workspace& workspace,
                                            StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_search_tree(Search& search, Workspace& workspace,
                                           StreamHandle stream);

}  // namespace torch_ext::ops
