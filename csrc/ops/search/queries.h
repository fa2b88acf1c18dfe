// Answering queries, the same on the CPU and the GPU.
#pragma once

#include <cstdint>

#include "ops/search/args.h"
#include "ops/search/steps.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

// The probes of the N values first, first + Spacing, ..., whose dtype is not the keys'. Inline on a
// GPU, where a call would cost every kernel registers.
template <typename Limit, int N, int64_t Spacing>
#ifndef TORCH_EXT_DEVICE_PASS
__attribute__((noinline))
#endif
TORCH_EXT_HOST_DEVICE void convert_values(const SearchArgs& args, int64_t first, bool strict,
                                          Probe<Limit> (&probes)[N]) {
  if constexpr (std::is_integral_v<Limit> && sizeof(Limit) == 8) {
    if (args.value_dtype == DType::kInt64 || args.value_dtype == DType::kUInt64) {
      const Limit* source = static_cast<const Limit*>(args.values) + first;
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q)
        probes[q] = Probe<Limit>::of_other_sign(source[q * Spacing], strict);
      return;
    }
  }
  double values[N] = {};
  const auto load = [&](const auto* source) {
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q)
      values[q] = as_double(load_streaming(source + first + q * Spacing), strict);
  };
  switch (args.value_dtype) {
    TORCH_EXT_DETAIL_ANY_CASES(Value, load(static_cast<const Value*>(args.values)))
  }
  TORCH_EXT_UNROLL
  for (int q = 0; q < N; ++q) probes[q] = Probe<Limit>::of_any(values[q], strict);
}

// The N queries first, first + Spacing, ... that one thread answers side by side, so that their
// loads overlap. On a GPU, several with a Spacing of 1 must be aligned as a pack.
template <typename Key, int N, int64_t Spacing>
class Queries {
 public:
  TORCH_EXT_HOST_DEVICE Queries(const SearchArgs& args, int64_t first)
      : args_(args), first_(first) {
    load_probes(args.kind != SearchKind::kUpperBound);
  }

  // For queries of one row.
  template <typename Index>
  TORCH_EXT_HOST_DEVICE void answer_by_index(int64_t row, Index& index,
                                             const Comparable<Key>* table) {
    int64_t counts[N];
    index.count(table, probes_, counts);
    finish(counts, [&](int) { return args_.row<Key>(row); });
  }

  // For queries of one short row, which is whole aligned packs.
  TORCH_EXT_HOST_DEVICE void answer_by_scan(const Key* row) {
    int passed[N] = {};
    TORCH_EXT_UNROLL_BY(2)
    for (int first = 0; first < static_cast<int>(args_.length); first += kPackSize<Key>) {
      const Pack<Key> keys = load_pack(row + first);
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q) {
        TORCH_EXT_UNROLL
        for (const Key key : keys.at) passed[q] += key <= probes_[q].limit ? 1 : 0;
      }
    }
    int64_t counts[N];
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) counts[q] = passed[q];
    finish(counts, [&](int) { return row; });
  }

  // Every query takes the same steps, so there is no branch to diverge or mispredict. Position
  // must hold the keys of all the rows that these queries touch.
  template <typename Position>
  TORCH_EXT_HOST_DEVICE void answer_by_bisection() {
    const int64_t row = args_.per_row.divide(first_);
    const auto column = static_cast<Position>(first_ - row * args_.per_row.value());
    const auto length = static_cast<Position>(args_.length);
    const Key* keys[N];
    Position starts[N];
    Position at[N];
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) {
      keys[q] = computed_once(args_.row<Key>(row));
      at[q] = starts[q] =
          args_.per_row.divide(column + static_cast<Position>(q * Spacing)) * length;
    }
    TORCH_EXT_UNROLL_BY(1)
    for (Position left = length; left > 0; left /= 2)
      bisect_step(keys, probes_, left - left / 2, at);
    int64_t counts[N];
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) counts[q] = at[q] - starts[q];
    finish(counts, [&](int q) { return keys[q] + starts[q]; });
  }

  TORCH_EXT_HOST_DEVICE void answer_through_sorter() {
    int64_t starts[N];
    int64_t counts[N] = {};
    for (int q = 0; q < N; ++q)
      starts[q] = args_.per_row.divide(first_ + q * Spacing) * args_.length;
    for (int64_t left = args_.length; left > 0; left /= 2) {
      const int64_t step = left - left / 2;
      for (int q = 0; q < N; ++q) {
        const int64_t index = args_.sorter[starts[q] + counts[q] + step - 1];
        if (!TORCH_EXT_EXPECT(
                index >= 0 && index < args_.length,
                "torch_ext.searchsorted: sorter holds %lld, out of range for %lld keys", index,
                args_.length)) {
          return;
        }
        const Key key = load_read_only(args_.row<Key>(0) + starts[q] + index);
        counts[q] = advance_if(key <= probes_[q].limit, counts[q], step);
      }
    }
    finish(counts, [&](int q) { return args_.row<Key>(0) + starts[q]; });
  }

  // Trades loads for latency: each round looks at three keys at once.
  TORCH_EXT_HOST_DEVICE void answer_in_few_rounds() {
    constexpr int kWays = 4;
    static_assert(N == 1);
    const Key* row = computed_once(args_.row<Key>(args_.per_row.divide(first_)));
    int64_t counts[N] = {};
    for (int64_t left = args_.length; left > 0; left /= kWays) {
      const int64_t step = left / kWays + 1;
      int passed = 0;
      TORCH_EXT_UNROLL
      for (int way = 1; way < kWays; ++way) {
        const Key key = load_read_only(row + lesser(counts[0] + way * step, args_.length) - 1);
        passed += key <= probes_[0].limit ? 1 : 0;
      }
      counts[0] = lesser(counts[0] + passed * step, args_.length);
    }
    finish(counts, [&](int) { return row; });
  }

 private:
  using Limit = Comparable<Key>;
#ifdef TORCH_EXT_DEVICE_PASS
  static constexpr bool kIsPack = Spacing == 1 && N > 1;
#else
  static constexpr bool kIsPack = false;
#endif

  TORCH_EXT_HOST_DEVICE void load_probes(bool strict) {
    if (args_.value_dtype == args_.key_dtype) {
      const Key* source = static_cast<const Key*>(args_.values) + first_;
      Pack<Key, N> values;
      if constexpr (kIsPack) {
        values = load_streaming(reinterpret_cast<const Pack<Key, N>*>(source));
      } else {
        TORCH_EXT_UNROLL
        for (int q = 0; q < N; ++q) values.at[q] = load_streaming(source + q * Spacing);
      }
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q)
        probes_[q] = Probe<Limit>::of(static_cast<Limit>(values.at[q]), strict);
      return;
    }
    convert_values<Limit, N, Spacing>(args_, first_, strict, probes_);
  }

  template <typename RowOf>
  TORCH_EXT_HOST_DEVICE void finish(int64_t (&counts)[N], const RowOf& row_of) {
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) {
      if (probes_[q].off_scale) counts[q] = Probe<Limit>::off_scale_answer(args_.length);
    }
    if (args_.kind == SearchKind::kExact && args_.length > 0) {
      // The key at the lower bound is >= the value, so it is equal if it is also <=.
      load_probes(false);
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q) {
        const Key key = load_read_only(row_of(q) + lesser(counts[q], args_.length - 1));
        if (probes_[q].off_scale || !(key <= probes_[q].limit)) counts[q] = args_.length;
      }
    }
    if (args_.int32_results) {
      store<int32_t>(counts);
    } else {
      store<int64_t>(counts);
    }
  }

  template <typename Result>
  TORCH_EXT_HOST_DEVICE void store(const int64_t (&counts)[N]) const {
    Result* results = static_cast<Result*>(args_.results) + first_;
    Pack<Result, N> all;
    TORCH_EXT_UNROLL
    for (int q = 0; q < N; ++q) all.at[q] = static_cast<Result>(counts[q]);
    if constexpr (kIsPack) {
      store_streaming(reinterpret_cast<Pack<Result, N>*>(results), all);
    } else {
      TORCH_EXT_UNROLL
      for (int q = 0; q < N; ++q) store_streaming(results + q * Spacing, all.at[q]);
    }
  }

  const SearchArgs& args_;
  int64_t first_;
  Probe<Limit> probes_[N];
};

}  // namespace torch_ext::ops
