#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/parallel.h"
#include "ops/lookup/kernel.h"

namespace torch_ext::ops::cpu {
namespace {

constexpr int kFindGroup = 32;

// Halves the queries' sorted ranges in turns and without branches, so that their misses overlap,
// until each is short.
template <typename Index>
void narrow(const Index* indices, RowQuery* queries, int count) {
  constexpr int64_t kShort = 4;
  RowQuery* open[kFindGroup];
  int still_open = 0;
  const auto keep_if_long = [&](RowQuery& query) {
    open[still_open] = &query;
    still_open += query.end - query.begin > kShort ? 1 : 0;
  };
  std::for_each(queries, queries + count, keep_if_long);
  while (still_open > 0) {
    const int turns = std::exchange(still_open, 0);
    for (int turn = 0; turn < turns; ++turn) {
      RowQuery& query = *open[turn];
      const int64_t size = query.end - query.begin;
      query.begin =
          advance_if(indices[query.begin + size / 2 - 1] < query.col, query.begin, size / 2);
      query.end = query.begin + size - size / 2;
      keep_if_long(query);
    }
  }
}

template <typename Index>
LineFilter filter_for(const FindArgs& args, Workspace& workspace) {
  if (!args.may_filter()) return {};
  float scans = 0;
  for (int i = 0; i < FindArgs::kSampled; ++i) scans += args.sampled_scan<Index>(i);
  if (!args.repays_filter(scans)) return {};

  const auto* indices = static_cast<const Index*>(args.indices);
  const int64_t nnz = args.offsets.entries;
  constexpr int64_t kPagesForAThread = 16;
  auto* words = workspace.take<uint32_t>(LineFilter::pages(nnz) * LineFilter::kWords);
  parallel_for(LineFilter::pages(nnz), kPagesForAThread, [&](int64_t begin, int64_t end) {
    for (int64_t page = begin; page < end; ++page) {
      uint32_t* own = words + page * LineFilter::kWords;
      std::fill_n(own, LineFilter::kWords, 0);
      const int64_t first = page * LineFilter::kPage;
      for (int64_t i = 0; i < lesser<int64_t>(nnz - first, LineFilter::kPage); ++i) {
        const uint32_t line = 1U << (i / LineFilter::kLine);
        LineFilter::for_each_word(indices[first + i], [&](uint32_t word) { own[word] |= line; });
      }
    }
  });
  return {words};
}

// Each of these two starts all of a group's loads before it needs the first.
template <typename Index>
void find_in_rows(const FindArgs& args, const LineFilter& filter, int64_t first, int count) {
  const auto* indices = static_cast<const Index*>(args.indices);
  RowQuery queries[kFindGroup];
  for (int i = 0; i < count; ++i) {
    queries[i] = args.query<Index>(args.cell(first + i));
    __builtin_prefetch(indices + queries[i].begin);
  }
  if (args.sorted_indices) narrow(indices, queries, count);
  for (int i = 0; i < count; ++i) args.store(first + i, args.search<Index>(queries[i], filter));
}

template <typename Index>
void find_by_hash(const FindArgs& args, int64_t first, int count) {
  Cell cells[kFindGroup];
  for (int i = 0; i < count; ++i) {
    const auto [row, col] = cells[i] = args.cell(first + i);
    __builtin_prefetch(args.hash.slots + args.hash.place(row, col).first_slot);
  }
  for (int i = 0; i < count; ++i) args.find_by_hash<Index>(first + i, cells[i]);
}

template <typename Index>
void find_all(const FindArgs& args, Workspace& workspace) {
  const LineFilter filter = filter_for<Index>(args, workspace);
  parallel_for(args.queries(), 512, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += kFindGroup) {
      const auto count = static_cast<int>(std::min<int64_t>(kFindGroup, end - begin));
      if (args.hash.slots != nullptr) {
        find_by_hash<Index>(args, begin, count);
      } else {
        find_in_rows<Index>(args, filter, begin, count);
      }
    }
  });
}

// Queries [begin, end).
template <typename T>
void gather_stretch(const GatherArgs& args, int64_t begin, int64_t end) {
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
void scatter_stretch(const ScatterArgs& args, int64_t begin, int64_t end) {
  for (int64_t i = 0; i < args.count; ++i) {
    if (args.ids[i] < begin || args.ids[i] >= end) continue;
    const T* grad = static_cast<const T*>(args.grads) + i * args.width;
    Accumulator<T>* sum = static_cast<Accumulator<T>*>(args.sums) + args.ids[i] * args.width;
    for (int64_t feature = 0; feature < args.width; ++feature) sum[feature] += grad[feature];
  }
}

}  // namespace

void find(const FindArgs& args, Workspace& workspace) {
  TORCH_EXT_DISPATCH_INDEX(args.index_dtype, Index, find_all<Index>(args, workspace));
}

void insert(const InsertArgs& args) {
  parallel_for(args.count, 4096, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) args.insert(i);
  });
}

void gather(const GatherArgs& args) {
  parallel_for(args.count, ceil_div(4096, args.features.numel()), [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_WORD(args.dtype, T, gather_stretch<T>(args, begin, end));
  });
}

void scatter(const ScatterArgs& args) {
  const int64_t grain = args.count * args.width < kStreamingGrain ? args.sum_count : 1;
  parallel_for(args.sum_count, grain, [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, scatter_stretch<T>(args, begin, end));
  });
}

}  // namespace torch_ext::ops::cpu
