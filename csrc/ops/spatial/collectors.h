// What a warp does with the points that it finds for one query. For .cu files. A collector has
//
//   start(search, query, round)
//   offer(found, is_real)         a point from each lane
//   wants(found)                  whether a point that is not before this one could matter
//   settles(reach)                whether it has dealt with a whole box, which each lane may bring
//   finish(search, query, round)  true if it needs another round
#pragma once

#include "core/warp.h"
#include "ops/spatial/tree.h"

namespace torch_ext::ops {

template <typename T>
class Counter {
 public:
  __device__ void start(const Search& search, int64_t /*query*/, int /*round*/) {
    limit_ = search.limit<T>().distance;
    most_ = static_cast<int32_t>(search.most);
    count_ = 0;
  }

  __device__ void offer(const Found<T>& found, bool is_real) {
    count_ += __popc(__ballot_sync(kAllLanes, all_hold(is_real, found.distance < limit_)));
  }

  [[nodiscard]] __device__ bool wants(const Found<T>& found) const {
    return all_hold(count_ <= most_, found.distance < limit_);
  }

  __device__ bool settles(const Reach<T>& reach) {
    const bool is_inside = all_hold(reach.points > 0, reach.farthest < limit_);
    if (__any_sync(kAllLanes, is_inside)) {
      count_ += shuffle(sum_up_to_lane(is_inside ? reach.points : 0), kLanes - 1);
    }
    return is_inside;
  }

  __device__ bool finish(const Search& search, int64_t query, int /*round*/) const {
    if (lane_id() == 0) search.record_count<T>(query, count_);
    return false;
  }

 private:
  T limit_;
  int32_t most_;
  int32_t count_;
};

// Lane i holds the i-th nearest so far, so an insertion is a shuffle, and no list is in memory. A
// query that wants more than 32 takes rounds, each for those that come after the last one's.
template <typename T>
class Selector {
 public:
  __device__ void start(const Search& search, int64_t query, int round) {
    const int64_t left = search.wanted_by(query) - int64_t{round} * kLanes;
    last_lane_ = static_cast<int>(lesser<int64_t>(greater<int64_t>(left, 0), kLanes)) - 1;
    skipped_ = search.skipped_by(query);
    after_ = round == 0 ? Found<T>::before_all() : bound_;
    held_ = bound_ = left > 0 ? search.limit<T>() : Found<T>::before_all();
  }

  __device__ void offer(const Found<T>& found, bool is_real) {
    const bool is_new = all_hold(is_real, found < bound_, after_ < found, found.id != skipped_);
    unsigned offers = __ballot_sync(kAllLanes, is_new);
    if (offers == 0) return;
    // One that a later insertion has outdone lands past the last lane, where it does no harm.
    for (; offers != 0; offers &= offers - 1) {
      const Found<T> inserted = shuffle(found, trailing_zeros(offers));
      const Found<T> before = shuffle(held_, lane_id() - 1);
      const Found<T> moved_in = all_hold(lane_id() > 0, inserted < before) ? before : inserted;
      held_ = inserted < held_ ? moved_in : held_;
    }
    bound_ = shuffle(held_, last_lane_);
  }

  [[nodiscard]] __device__ bool wants(const Found<T>& found) const { return found < bound_; }

  [[nodiscard]] __device__ bool settles(const Reach<T>& reach) const {
    return reach.farthest < after_.distance;
  }

  __device__ bool finish(const Search& search, int64_t query, int round) const {
    const int64_t done = int64_t{round} * kLanes;
    // A lane that is still empty holds the radius, whose id is -1.
    const int found = __popc(__ballot_sync(kAllLanes, lane_id() <= last_lane_ && held_.id >= 0));
    if (lane_id() < found) {
      search.record_point(query, done + lane_id(), held_.id, lane_id() + 1 == found);
    }
    return found == kLanes && done + kLanes < search.wanted_by(query);
  }

 private:
  Found<T> held_;
  Found<T> bound_;
  Found<T> after_;
  int32_t skipped_;
  int last_lane_;
};

}  // namespace torch_ext::ops
