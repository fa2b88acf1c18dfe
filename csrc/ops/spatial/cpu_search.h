// A thread takes a query. It works on 32 points or boxes at a time, in loops that vectorise.
#pragma once

#include <algorithm>
#include <vector>

#include "core/cpu_steps.h"
#include "core/simd.h"
#include "ops/spatial/cpu_masks.h"
#include "ops/spatial/tree.h"

namespace torch_ext::ops::cpu {

// These two are as in collectors.h, but take a point at a time, and need no rounds.
template <typename T>
class Counter {
 public:
  void start(const Search& search, int64_t /*query*/) {
    limit_ = search.limit<T>().distance;
    most_ = search.most;
    count_ = 0;
  }

  [[nodiscard]] T bound() const { return limit_; }
  void offer(const Found<T>& found) { count_ += found.distance < limit_ ? 1 : 0; }

  [[nodiscard]] bool wants(const Found<T>& found) const {
    return count_ <= most_ && found.distance < limit_;
  }

  bool settles(const Reach<T>& reach) {
    if (reach.farthest < limit_) count_ += reach.points;
    return reach.farthest < limit_;
  }

  void finish(const Search& search, int64_t query) const { search.record_count<T>(query, count_); }

 private:
  T limit_ = 0;
  int64_t most_ = 0;
  int64_t count_ = 0;
};

template <typename T>
class Selector {
 public:
  void start(const Search& search, int64_t query) {
    wanted_ = search.wanted_by(query);
    skipped_ = search.skipped_by(query);
    bound_ = wanted_ > 0 ? search.limit<T>() : Found<T>::before_all();
    held_.clear();
  }

  [[nodiscard]] T bound() const { return bound_.distance; }

  // A short list is kept sorted. A long one is cut back whenever it has doubled.
  void offer(const Found<T>& found) {
    if (!wants(found) || found.id == skipped_) return;
    held_.push_back(found);
    if (wanted_ <= kMostSorted) {
      auto place = held_.end() - 1;
      // Ties are rare, so the distances alone take it most of the way.
      for (; place != held_.begin() && found.distance < place[-1].distance; --place) {
        *place = place[-1];
      }
      for (; place != held_.begin() && found < place[-1]; --place) *place = place[-1];
      *place = found;
      if (held_.size() >= wanted_) cut_back();
    } else if (held_.size() == 2 * wanted_) {
      std::nth_element(held_.begin(), held_.begin() + (wanted_ - 1), held_.end());
      cut_back();
    }
  }

  [[nodiscard]] bool wants(const Found<T>& found) const { return found < bound_; }
  static bool settles(const Reach<T>& /*reach*/) { return false; }

  void finish(const Search& search, int64_t query) {
    if (wanted_ > kMostSorted) std::sort(held_.begin(), held_.end());
    const auto count = static_cast<int64_t>(lesser(held_.size(), wanted_));
    for (int64_t rank = 0; rank < count; ++rank) {
      search.record_point(query, rank, held_[rank].id, rank + 1 == count);
    }
  }

 private:
  static constexpr size_t kMostSorted = 64;

  void cut_back() {
    held_.resize(wanted_);
    bound_ = held_.back();
  }

  std::vector<Found<T>> held_;
  Found<T> bound_{};
  size_t wanted_ = 0;
  int32_t skipped_ = -1;
};

// A bit for each of 32 distances that is not above the bound.
template <typename T>
uint32_t within(const T (&distances)[kFanout], T bound) {
  return mask_of<uint32_t>(kFanout, [&](int64_t i) { return distances[i] <= bound; });
}

// The distances are of the places from `first`, and id_of(i) is the point in the i-th.
template <typename T, typename IdOf, typename Collector>
void offer_all(const T (&distances)[kFanout], int64_t first, const Span& span, const IdOf& id_of,
               Collector& collector) {
  for (uint32_t rest = within(distances, collector.bound()); rest != 0; rest &= rest - 1) {
    const int i = trailing_zeros(rest);
    if (span.has(static_cast<int32_t>(first + i))) collector.offer({distances[i], id_of(i)});
  }
}

// For one dimension or more: the points in panels of 32, each with a row for each axis.
template <typename T>
struct Panels {
  static constexpr int64_t kMostTogether = 16;

  const Search& search;

  static const void* build(const Points& points, const Steps& steps) {
    const int64_t places = ceil_div(points.count, kFanout) * kFanout;
    T* const panels = steps.workspace.take<T>(places * points.dims);
    steps.each(places, [=](int64_t i) {
      const T* point = points.at<T>(lesser(i, points.count - 1));
      T* const column = panels + (i - i % kFanout) * points.dims + i % kFanout;
      for (int64_t axis = 0; axis < points.dims; ++axis) column[axis * kFanout] = point[axis];
    });
    return panels;
  }

  // Queries of one graph go through its panels together, and so find each in the nearest cache.
  template <typename Collector>
  void serve(int64_t begin, int64_t end) const {
    Collector collectors[kMostTogether];
    for (int64_t count = 0; begin < end; begin += count) {
      const Span span = search.spans[begin];
      for (count = 0; count < lesser(end - begin, kMostTogether); ++count) {
        const Span own = search.spans[begin + count];
        if (own.begin != span.begin || own.end != span.end) break;
        collectors[count].start(search, begin + count);
      }
      for (int32_t first = span.begin - span.begin % kFanout; first < span.end; first += kFanout) {
        for (int64_t i = 0; i < count; ++i) offer_panel(first, span, begin + i, collectors[i]);
      }
      for (int64_t i = 0; i < count; ++i) collectors[i].finish(search, begin + i);
    }
  }

  template <typename Collector>
  void offer_panel(int32_t first, const Span& span, int64_t query, Collector& collector) const {
    const int64_t dims = search.points.dims;
    const T* centre = search.queries.at<T>(query);
    const T* panel = static_cast<const T*>(search.index) + first * dims;
    // Begun with the first axis, as clearing them would be a slow string instruction.
    T distances[kFanout];
    for (int i = 0; i < kFanout; ++i) distances[i] = plus_square(T{0}, panel[i] - centre[0]);
    for (int64_t axis = 1; axis < dims; ++axis) {
      for (int i = 0; i < kFanout; ++i) {
        distances[i] = plus_square(distances[i], panel[axis * kFanout + i] - centre[axis]);
      }
    }
    offer_all(distances, first, span, [=](int i) { return first + i; }, collector);
  }
};

// Splits the sites along their widest axis, at the roundest place, as a k-d tree does. The boxes
// then do not overlap, which halves a search's visits from those of a Z-order.
template <typename T>
int32_t split(Site<T>* sites, const Span& span) {
  Site<T> low = sites[span.begin];
  Site<T> high = low;
  for (int32_t i = span.begin; i < span.end; ++i) {
    for (int axis = 0; axis < kTreeDims; ++axis) {
      low.at[axis] = lesser(low.at[axis], sites[i].at[axis]);
      high.at[axis] = greater(high.at[axis], sites[i].at[axis]);
    }
  }
  int widest = 0;
  for (int axis = 1; axis < kTreeDims; ++axis) {
    if (high.at[axis] - low.at[axis] > high.at[widest] - low.at[widest]) widest = axis;
  }
  const int bit = highest_bit(span.begin ^ (span.end - 1));
  const int32_t middle = (span.end - 1) >> bit << bit;
  std::nth_element(sites + span.begin, sites + middle, sites + span.end,
                   [widest](const Site<T>& a, const Site<T>& b) {
                     return Found<T>{a.at[widest], a.id} < Found<T>{b.at[widest], b.id};
                   });
  return middle;
}

// A level at a time, so that its spans can be shared among threads.
template <typename T>
void put_in_order(Site<T>* sites, int64_t count) {
  std::vector<Span> spans;
  for (int32_t i = 0; i < count; ++i) {
    if (i == 0 || sites[i].graph != sites[i - 1].graph) spans.push_back({i, i});
    ++spans.back().end;
  }
  while (true) {
    std::erase_if(spans, [](const Span& span) { return span.size() <= kFanout; });
    const int64_t size = std::ssize(spans);
    if (size == 0) return;
    spans.resize(2 * size);
    parallel_for(size, ceil_div(Steps::kGrain * size, count), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int32_t middle = split(sites, spans[i]);
        spans[size + i] = {middle, std::exchange(spans[i].end, middle)};
      }
    });
  }
}

template <typename T>
struct TreeWalk {
  const Search& search;
  Tree<T> tree{search.index, search.points.count};

  static const void* build(const Points& points, const Steps& steps) {
    return build_tree<T>(points, steps, [&](Site<T>* sites) { put_in_order(sites, points.count); });
  }

  template <typename Collector>
  void serve(int64_t begin, int64_t end) const {
    Collector collector;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t query = tree.query_in_turn(search, i);
      collector.start(search, query);
      collect(query, collector);
      collector.finish(search, query);
    }
  }

  // Depth first, and the nearest child first.
  template <typename Collector>
  void collect(int64_t query, Collector& collector) const {
    struct Waiting {
      Found<T> nearest;
      int level;
      int64_t node;
    };
    const Site<T> site = site_of<T>(search.queries, query);
    const Span span = search.spans[query];
    Waiting stack[kMostLevels * kFanout];
    Waiting* top = stack;
    *top++ = {{0, -1}, tree.height, 0};
    while (top != stack) {
      const auto [nearest, level, node] = *--top;
      if (!collector.wants(nearest)) continue;
      T distances[kFanout];
      if (level == 0) {
        const Leaf<T>& leaf = tree.leaves[node];
        for (int i = 0; i < kFanout; ++i) distances[i] = leaf.found(i, site).distance;
        offer_all(distances, node * kFanout, span, [&](int i) { return leaf.id[i]; }, collector);
        continue;
      }
      const Node<T>& boxes = tree.nodes[level][node];
      T farthest[kFanout];
      for (int i = 0; i < kFanout; ++i) {
        const Reach<T> reach = boxes.reach(i, site);
        distances[i] = reach.nearest.distance;
        farthest[i] = reach.farthest;
      }
      Waiting* const first = top;
      for (uint32_t rest = within(distances, collector.bound()); rest != 0; rest &= rest - 1) {
        const int i = trailing_zeros(rest);
        const int64_t child = node * kFanout + i;
        const Reach<T> reach{{distances[i], boxes.lowest_id[i]},
                             farthest[i],
                             Tree<T>::points_under(level - 1, child, span)};
        if (reach.points > 0 && !collector.settles(reach))
          *top++ = {reach.nearest, level - 1, child};
      }
      // Only the nearest goes on top. It sets a bound that most of the others then fail.
      if (top == first) continue;
      std::iter_swap(top - 1, std::min_element(first, top, [](const Waiting& a, const Waiting& b) {
                       return a.nearest < b.nearest;
                     }));
    }
  }
};

// Makes an Index of either of those two.
template <template <typename> typename Walk, typename T>
struct ByQuery {
  static constexpr auto build = Walk<T>::build;

  template <typename Collector>
  static void collect(const Search& search, const Steps& /*steps*/) {
    if (search.faults.any()) return;
    parallel_for(search.queries.count, 64, [&](int64_t begin, int64_t end) {
      with_wide_vectors([&] { Walk<T>{search}.template serve<Collector>(begin, end); });
    });
  }
};

template <typename T>
using AllPairs = ByQuery<Panels, T>;

template <typename T>
using TreeIndex = ByQuery<TreeWalk, T>;

}  // namespace torch_ext::ops::cpu
