// Shares a narrow scatter among a CPU's threads. Each takes a part of the entries into cells of its
// own, which are then merged. Integers merge in any order, so threads do not change the bits.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/parallel.h"
#include "core/simd.h"
#include "core/workspace.h"
#include "ops/scatter/atomic.h"

namespace torch_ext::ops::cpu {

inline constexpr int kBatchEntries = 64;

// Consecutive entries, whose terms can be worked out in vectors before they are scattered.
template <int Width>
class Batch {
 public:
  static constexpr int kMostElements = kBatchEntries * Width;

  Batch(int64_t first, int64_t end_of_all)
      : first_(first),
        count_(static_cast<int>(std::min<int64_t>(end_of_all - first, kBatchEntries))),
        ahead_(std::min<int64_t>(end_of_all - first - count_, kPrefetchEntries)) {}

  [[nodiscard]] int64_t first_element() const { return first_ * Width; }
  [[nodiscard]] int elements() const { return count_ * Width; }

  // Calls visit(i, entry, cell) on the i-th element, and prefetches later cells of the arrays.
  void for_each(const Targets& targets, const auto& visit, const auto*... arrays) const {
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t entry = first_ + i;
      // That target has not been checked yet.
      (__builtin_prefetch(arrays +
                          lesser<uint64_t>(targets.index[entry + ahead_], targets.size) * Width),
       ...);
      const int64_t target = targets.index[entry];
      if (!targets.expect(target, entry)) continue;
      for (int f = 0; f < Width; ++f) visit(i * Width + f, entry, target * Width + f);
    }
  }

 private:
  static constexpr int kPrefetchEntries = 24;

  int64_t first_;
  int count_;
  int64_t ahead_;
};

// These two run a copy of `visit`, so that its stores cannot alias what it holds by value.

template <int Width>
void for_each_batch(int64_t begin, int64_t end, const auto& visit) {
  with_wide_vectors([=] {
    for (int64_t first = begin; first < end; first += kBatchEntries)
      visit(Batch<Width>(first, end));
  });
}

void for_each_cell(int64_t cells, const auto& visit) {
  parallel_for(cells, kStreamingGrain, [&](int64_t begin, int64_t end) {
    with_wide_vectors([=] {
    // Otherwise so short a loop is half as slow again where it happens to cross a cache line.
#pragma GCC unroll 4
      for (int64_t cell = begin; cell < end; ++cell) visit(cell);
    });
  });
}

// std::max returns a reference, of which GCC makes a branch.
inline constexpr auto kGreater = [](auto a, auto b) { return greater(a, b); };

class Parts {
 public:
  Parts(int64_t entries, int64_t width, int64_t cells, Workspace& workspace)
      : entries_(entries),
        cells_(cells),
        // A part's cells are cleared and merged, which takes a few terms for each to repay.
        count_(std::clamp<int64_t>(entries * width / (2 * std::max(kStreamingGrain, cells)), 1,
                                   thread_count())),
        stride_(ceil_div(cells, kWordsPerLine) * kWordsPerLine),
        in_place_(count_ == 1 || cells >= kStreamingGrain ? 1 : 0),
        scratch_(count_ > 1 ? workspace.take<Word64>((count_ - in_place_) * stride_) : nullptr) {}

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] int64_t entries() const { return entries_; }
  [[nodiscard]] int64_t cells() const { return cells_; }

  // take(own cells, first entry, end) is given cleared ones. Their merge overwrites `cells`.
  template <typename Word>
  void fold(Word* cells, const auto merge, const auto& take) const {
    const auto cells_of = [&](int64_t part) {
      return part < in_place_ ? cells
                              : reinterpret_cast<Word*>(scratch_ + (part - in_place_) * stride_);
    };
    parallel_for(count_, 1, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        std::fill_n(cells_of(part), cells_, 0);
        take(cells_of(part), first_entry(part), first_entry(part + 1));
      }
    });
    if (count_ == 1) return;
    parallel_for(cells_, ceil_div(kStreamingGrain, count_), [&](int64_t begin, int64_t end) {
      const Word* so_far = cells_of(0);
      for (int64_t part = 1; part < count_; ++part, so_far = cells)
        std::transform(so_far + begin, so_far + end, cells_of(part) + begin, cells + begin, merge);
    });
  }

 private:
  // No two threads write to one cache line, however few the cells are.
  static constexpr int64_t kWordsPerLine = Workspace::kAlignment / sizeof(Word64);

  // A part starts with a whole batch.
  [[nodiscard]] int64_t first_entry(int64_t part) const {
    return std::min(ceil_div(entries_, kBatchEntries) * part / count_ * kBatchEntries, entries_);
  }

  int64_t entries_;
  int64_t cells_;
  int64_t count_;
  int64_t stride_;
  // 1 if the first part writes the result's own cells. A few would share a line with other arrays.
  int64_t in_place_;
  Word64* scratch_;
};

}  // namespace torch_ext::ops::cpu
