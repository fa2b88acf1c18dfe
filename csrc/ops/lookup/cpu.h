#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/lookup/kernel.h"

namespace torch_ext::ops::cpu {

// Queries [begin, end). A group fetches all its rows before it searches any, so the misses overlap.
template <typename Index>
void find(const FindArgs& args, int64_t begin, int64_t end) {
  constexpr int64_t kGroup = 32;
  const auto* indices = static_cast<const Index*>(args.indices);
  for (; begin < end; begin += kGroup) {
    const int64_t count = std::min(kGroup, end - begin);
    RowQuery queries[kGroup];
    for (int64_t i = 0; i < count; ++i) {
      queries[i] = args.query<Index>(begin + i);
      const int64_t skip = args.sorted_indices ? (queries[i].end - queries[i].begin) / 2 : 0;
      __builtin_prefetch(indices + queries[i].begin + skip);
    }
    for (int64_t i = 0; i < count; ++i) {
      const RowQuery& query = queries[i];
      if (args.sorted_indices) {
        args.store(begin + i, bisect_row(indices, args.nnz, query));
      } else {
        args.store(begin + i, scan_row(indices, args.nnz, query));
      }
    }
  }
}

// Queries [begin, end).
template <typename T>
void gather(const GatherArgs& args, int64_t begin, int64_t end) {
  const int64_t width = args.features.numel();
  for (int64_t i = begin; i < end; ++i) {
    T* out = static_cast<T*>(args.out) + i * width;
    if (args.ids[i] == kAbsent) {
      std::fill_n(out, width, args.fill.as<T>());
      continue;
    }
    const T* value = static_cast<const T*>(args.values) + args.ids[i] * args.value_stride;
    if (args.features.is_dense()) {
      for (int64_t feature = 0; feature < width; ++feature) out[feature] = value[feature];
    } else {
      for (int64_t feature = 0; feature < width; ++feature) {
        out[feature] = value[args.features.offset(feature)];
      }
    }
  }
}

// The sums of ids [begin, end). Every thread reads all ids, so each sum is added in query order.
template <typename T>
void scatter(const ScatterArgs& args, int64_t begin, int64_t end) {
  for (int64_t i = 0; i < args.count; ++i) {
    if (args.ids[i] < begin || args.ids[i] >= end) continue;
    const T* grad = static_cast<const T*>(args.grads) + i * args.width;
    Accumulator<T>* sum = static_cast<Accumulator<T>*>(args.sums) + args.ids[i] * args.width;
    for (int64_t feature = 0; feature < args.width; ++feature) sum[feature] += grad[feature];
  }
}

}  // namespace torch_ext::ops::cpu
