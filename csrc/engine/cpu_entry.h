// An entry as a message sees it on a CPU: all the features of one head, where they lie.
#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/cpu_sums.h"
#include "engine/pass.h"
#include "engine/tuning.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops::cpu {

inline constexpr int kCacheLine = 64;

// The lanes of for_each_head: one, which has all the features.
struct WholeHead {
  int width;

  static bool is_first() { return true; }
  void for_each(const auto& visit) const {
    for (int f = 0; f < width; ++f) visit(f);
  }
  [[nodiscard]] auto sum(const auto& term) const { return sum_of<decltype(term(0))>(width, term); }
};

// A pass's sizes. Loops keep a copy, which stores cannot alias.
struct Shape {
  int64_t width;
  int64_t heads;
  int head_width;
};

// With OnlyPrefetches, a message's loads ask for the memory of a later entry.
template <typename T, bool OnlyPrefetches = false>
struct Entry {
  Shape shape;
  int64_t row;
  int64_t source;
  int64_t own_id;
  int64_t head = 0;
  Accumulator<T> own_weight = 1;

  template <typename U>
  const U* of_row(const U* x) const {
    return x + row * shape.width + head * shape.head_width;
  }
  template <typename U>
  const U* of_source(const U* x) const {
    return features(x, source);
  }
  template <typename U>
  const U* of_id(const U* x) const {
    return features(x, own_id);
  }
  template <typename U>
  const U* once_of_id(const U* x) const {
    return of_id(x);
  }

  template <typename U>
  const U* of_feature(const U* x) const {
    return x + head * shape.head_width;
  }

  template <typename U>
  U head_of_row(const U* x) const {
    return of_head(x, row);
  }
  template <typename U>
  U head_of_source(const U* x) const {
    return of_head(x, source);
  }
  template <typename U>
  U head_of_id(const U* x) const {
    return of_head(x, own_id);
  }

  [[nodiscard]] Accumulator<T> weight() const { return own_weight; }
  [[nodiscard]] uint32_t id() const { return static_cast<uint32_t>(own_id); }
  [[nodiscard]] int64_t cell() const { return own_id * shape.heads + head; }

  template <typename Terms>
  void store(T* per_entry, const Terms& terms) const {
    T* own = per_entry + own_id * shape.width + head * shape.head_width;
    for (int f = 0; f < shape.head_width; ++f) own[f] = static_cast<T>(terms(f));
  }

 private:
  template <typename U>
  U of_head(const U* x, int64_t index) const {
    const U* own = x + index * shape.heads + head;
    if constexpr (OnlyPrefetches) {
      __builtin_prefetch(own);
      return {};
    } else {
      return *own;
    }
  }

  template <typename U>
  const U* features(const U* x, int64_t index) const {
    const U* first = x + index * shape.width + head * shape.head_width;
    if constexpr (OnlyPrefetches) {
      constexpr int64_t kLine = kCacheLine / sizeof(U);
      const int64_t end = std::min(shape.width, tuning::kCpuLinesAhead * kLine);
      for (int64_t f = 0; f < end; f += kLine) __builtin_prefetch(first + f);
      // GCC takes a function that only prefetches for one without effects, and drops its call.
      asm volatile("");
    }
    return first;
  }
};

}  // namespace torch_ext::ops::cpu
