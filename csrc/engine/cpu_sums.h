// A sum over features on a CPU, in several sums side by side: the compiler may not reorder one.
#pragma once

#include <concepts>
#include <cstring>
#include <type_traits>

#include "core/simd.h"

namespace torch_ext::ops::cpu {

template <int N>
using Count = std::integral_constant<int, N>;

// Its loop is kept whole: GCC would unroll it first, and then not vectorise it.
template <typename Float>
struct Sums {
  Float at[kVector] = {};

  void add(const auto& terms) {
#pragma GCC unroll 1
    for (int k = 0; k < kVector; ++k) at[k] = at[k] + terms(k);
  }
};

// Some versions of GCC would keep an array in memory.
template <std::floating_point Float>
struct Sums<Float> {
  using Vector [[gnu::vector_size(kVector * sizeof(Float))]] = Float;

  Vector at = {};

  void add(const auto& terms) {
    Float each[kVector];
#pragma GCC unroll 1
    for (int k = 0; k < kVector; ++k) each[k] = terms(k);
    Vector all;
    std::memcpy(&all, each, sizeof(all));
    at += all;
  }
};

// terms_from(first, Count<N>()) gives a function for the N terms from `first` on.
template <typename Float, typename TermsFrom>
Float sum_in_parts(int count, const TermsFrom& terms_from) {
  constexpr int kHalf = kVector / 2;
  Sums<Float> sums;
  int i = 0;
  for (; i + kVector <= count; i += kVector) sums.add(terms_from(i, Count<kVector>()));
  Float total{};
  if (count - i >= kHalf) {
    const auto terms = terms_from(i, Count<kHalf>());
    for (int k = 0; k < kHalf; ++k, ++i) total = total + terms(k);
  }
  for (int k = 0; k < count % kHalf; ++k) total = total + terms_from(i + k, Count<1>())(0);
  const auto pair = [&](int k) { return sums.at[k] + sums.at[k + kHalf]; };
  return total + ((pair(0) + pair(2)) + (pair(1) + pair(3)));
}

template <typename Float, typename Term>
Float sum_of(int count, const Term& term) {
  return sum_in_parts<Float>(count, [&](int first, auto /*count*/) {
    return [&term, first](int k) { return term(first + k); };
  });
}

}  // namespace torch_ext::ops::cpu
