// What steps.h has, for the CPU.
#pragma once

#include <cstring>
#include <numeric>

#include "core/parallel.h"
#include "core/workspace.h"

namespace torch_ext::ops::cpu {

struct Steps {
  static constexpr int64_t kGrain = 4096;

  Workspace& workspace;

  template <typename Step>
  void each(int64_t count, const Step& step) const {
    parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
      // A copy, which the step's stores cannot alias.
      const Step own = step;
      for (int64_t i = begin; i < end; ++i) own(i);
    });
  }

  template <typename Integer>
  void scan(Integer* values, int64_t count) const {
    std::inclusive_scan(values, values + count, values);
  }

  template <typename T>
  void set_bytes(T* array, int byte, int64_t count) const {
    std::memset(array, byte, count * sizeof(T));
  }
};

}  // namespace torch_ext::ops::cpu
