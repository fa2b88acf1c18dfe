// Drawing a row's entries in proportion to their weights. A team of lanes reads the row together.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "core/offsets.h"
#include "core/random.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// A Team has `each(work)`, which calls work(lane) for every lane and waits for them all,
// `once(work)`, and a `shared` double for each lane. It is a warp, or a loop on the CPU.
inline constexpr int kTeamSize = 32;

struct Weights {
  const void* data = nullptr;
  DType dtype = DType::kFloat32;
  IndexArray ids;  // where each entry's weight is, unless that is its position

  // 0 in place of a bad one. A uniform branch costs less than a kernel for each dtype.
  TORCH_EXT_HOST_DEVICE double at(int64_t position, int64_t entries) const {
    const int64_t id = ids.data != nullptr ? ids[position] : position;
    if (!TORCH_EXT_EXPECT(id >= 0 && id < entries,
                          "torch_ext: edge_ids[%lld] is %lld, out of range for %lld entries",
                          position, id, entries)) {
      return 0;
    }
    const double weight = dtype == DType::kFloat32   ? load<float>(id)
                          : dtype == DType::kFloat64 ? load<double>(id)
                          : dtype == DType::kFloat16 ? load<Float16>(id)
                                                     : load<BFloat16>(id);
    const bool is_valid =
        TORCH_EXT_EXPECT(!is_nan(weight), "torch_ext: sampling weight %lld is NaN", id) &&
        TORCH_EXT_EXPECT(weight >= 0, "torch_ext: sampling weight %lld is negative", id) &&
        TORCH_EXT_EXPECT(weight <= DBL_MAX, "torch_ext: sampling weight %lld is infinite", id);
    return is_valid ? weight : 0;
  }

 private:
  template <typename T>
  TORCH_EXT_HOST_DEVICE double load(int64_t id) const {
    return static_cast<Accumulator<T>>(load_read_only(static_cast<const T*>(data) + id));
  }
};

// The highest scores that were offered, and their entries. The lowest of them is at the root.
struct Finalists {
  double* scores;
  int64_t* entries;
  int64_t count;

  TORCH_EXT_HOST_DEVICE void offer(double score, int64_t entry) const {
    if (score > scores[0]) replace_root(score, entry, count);
  }

  // Highest first.
  TORCH_EXT_HOST_DEVICE void sort() const {
    for (int64_t last = count - 1; last > 0; --last) {
      const int64_t lowest = entries[0];
      replace_root(scores[last], entries[last], last);
      entries[last] = lowest;
    }
  }

 private:
  TORCH_EXT_HOST_DEVICE void replace_root(double score, int64_t entry, int64_t size) const {
    int64_t hole = 0;
    for (int64_t child = 1; child < size; child = 2 * hole + 1) {
      if (child + 1 < size && scores[child + 1] < scores[child]) ++child;
      if (scores[child] >= score) break;
      scores[hole] = scores[child];
      entries[hole] = entries[child];
      hole = child;
    }
    scores[hole] = score;
    entries[hole] = entry;
  }
};

struct WeightedRow {
  Weights weights;
  int64_t entries;  // of the whole graph
  Range range;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE double weight(int64_t position) const {
    return weights.at(position, entries);
  }

  // How many entries can be drawn, counted no further than `enough`.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t count_positive(int64_t enough) const {
    int64_t count = 0;
    for (int64_t at = range.begin; at < range.end && count < enough; ++at) {
      if (weight(at) > 0) ++count;
    }
    return count;
  }

  // The entries with the highest weight over an exponential variate are, in that order, successive
  // draws from what is left (Efraimidis and Spirakis, 2006). Logarithms keep any weight in range.
  template <typename Team>
  TORCH_EXT_HOST_DEVICE void draw_distinct(Team& team, const Seed& seed,
                                           const Finalists& best) const {
    team.each([&](int lane) {
      for (int64_t i = lane; i < best.count; i += kTeamSize) {
        best.scores[i] = -DBL_MAX;
        best.entries[i] = range.begin;
      }
    });
    for (int64_t first = range.begin; first < range.end; first += kTeamSize) {
      const int64_t lanes = lesser<int64_t>(range.end - first, kTeamSize);
      team.each([&](int lane) {
        const double own = lane < lanes ? weight(first + lane) : 0;
        const int64_t i = first + lane - range.begin;
        team.shared[lane] = own > 0 ? log(own) - log(-log(philox(seed, i).fraction())) : -DBL_MAX;
      });
      team.once([&] {
        for (int lane = 0; lane < lanes; ++lane) best.offer(team.shared[lane], first + lane);
      });
    }
    team.once([&] { best.sort(); });
  }

  // Each lane sums every kTeamSize-th weight. A draw finds its lane, and then reads only those.
  template <typename Team>
  TORCH_EXT_HOST_DEVICE void draw_with_replacement(Team& team, const Seed& seed, int64_t* drawn,
                                                   int64_t count) const {
    team.each([&](int lane) {
      double sum = 0;
      for (int64_t at = range.begin + lane; at < range.end; at += kTeamSize) sum += weight(at);
      team.shared[lane] = sum;
    });
    double total = 0;
    for (int lane = 0; lane < kTeamSize; ++lane) total += team.shared[lane];
    static_cast<void>(TORCH_EXT_EXPECT(
        total <= DBL_MAX, "torch_ext: the sampling weights of a row have an infinite sum"));
    team.each([&](int lane) {
      for (int64_t i = lane; i < count; i += kTeamSize) {
        double left = philox(seed, i).fraction() * total;
        const int64_t owner = spend(left, {0, kTeamSize}, 1, [&](int64_t at) {  //
          return team.shared[at];
        });
        drawn[i] = spend(left, {range.begin + owner, range.end}, kTeamSize,
                         [&](int64_t at) { return weight(at); });
      }
    });
  }

 private:
  // The first place that costs more than is left. Rounding can leave none: then the last that costs
  // anything.
  template <typename Cost>
  TORCH_EXT_HOST_DEVICE static int64_t spend(double& left, const Range& places, int step,
                                             const Cost& cost_of) {
    int64_t found = places.begin;
    for (int64_t at = places.begin; at < places.end; at += step) {
      const double cost = cost_of(at);
      if (cost == 0) continue;
      found = at;
      if (left < cost) break;
      left -= cost;
    }
    return found;
  }
};

}  // namespace torch_ext::ops
