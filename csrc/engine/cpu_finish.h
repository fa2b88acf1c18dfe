// From a row's states to its results, on a CPU.
#pragma once

#include <cstdint>

#include "engine/cpu_widen.h"
#include "engine/partial.h"

namespace torch_ext::ops::cpu {

// Stores result_at(0) to result_at(N - 1), rounded.
template <int N>
void store_rounded(auto vectors, const auto& result_at, auto* out) {
  decltype(result_at(0)) results[N];
  // GCC would unroll it first, and then not always vectorise it.
#pragma GCC unroll 1
  for (int f = 0; f < N; ++f) results[f] = result_at(f);
  narrow(vectors, results, out);
}

template <typename Reducer>
void finish_row(auto vectors, const Reducer& reducer, int64_t row, int64_t length,
                const Partial<Reducer>* cells, int64_t width, OutOf<Reducer>* all_rows) {
  auto* out = all_rows + row * width;
  if (length == 0) {
    for (int64_t f = 0; f < width; ++f) out[f] = Partial<Reducer>::of_empty_row(reducer, {row, f});
  } else if constexpr (FinishesByRow<Reducer>) {
    const auto finish = reducer.finish_in(row);
    const auto from = [&](int64_t first) {
      return [&, first](int f) { return finish(cells[first + f].at[0], first + f); };
    };
    int64_t f = 0;
    for (; f + kVector <= width; f += kVector) store_rounded<kVector>(vectors, from(f), out + f);
    for (; f < width; ++f) store_rounded<1>(vectors, from(f), out + f);
  } else {
    for (int64_t f = 0; f < width; ++f) out[f] = cells[f].finish(reducer, 0, {row, f}, length);
  }
}

}  // namespace torch_ext::ops::cpu
