// Reads a strip of the features of a staged entry, on a CPU.
#pragma once

#include <cstdint>

#include "engine/cpu_staged.h"
#include "engine/cpu_widen.h"

namespace torch_ext::ops::cpu {

// Copy says which vectors the loop that has it was compiled for.
template <typename Message, typename Copy>
struct StripReader : StagedEntries<Message> {
  using T = typename Message::Element;
  using Vectors = Copy;

  [[nodiscard]] const T* features_of(int64_t position, int first_feature) const {
    return this->message.x + first_feature +
           this->sources[position - this->first] * int64_t{this->width};
  }

  // Asks for N features of a later entry.
  template <int N>
  void prefetch(int64_t position, int first_feature) const {
    const T* later = features_of(position + tuning::kCpuStripAhead, first_feature);
    for (int f = 0; f < N; f += kCacheLine / sizeof(T)) __builtin_prefetch(later + f);
  }

  // Takes in N features of a checked entry.
  template <typename Reducer, int N>
  void add(const Reducer& reducer, int64_t position, const T* features,
           Partial<Reducer, N>& states) const {
    const Part<N> entry{features, this->weights[position - this->first]};
    const auto terms = this->message.terms(entry, this->message.load(entry));
    // Never unrolled: GCC would do that first, and then not vectorise a maximum.
#pragma GCC unroll 1
    for (int f = 0; f < N; ++f)
      states.at[f] = Reducer::merge(states.at[f], reducer.lift(terms(f), kNoEntry));
  }

 private:
  // N features of an entry, as a lean message sees them. It reads no tensor but its x.
  template <int N>
  struct Part {
    const T* features;
    Accumulator<T> own_weight;

    auto of_source(const T* /*x*/) const { return widen<N>(Vectors{}, features); }
    [[nodiscard]] Accumulator<T> weight() const { return own_weight; }
  };
};

}  // namespace torch_ext::ops::cpu
