// Scratch memory on the device of a call, which lasts until the work that the call queued is done.
#pragma once

#include <cstdint>
#include <utility>

#include "torch_ext/platform.h"

namespace torch_ext::ops {

class Workspace {
 public:
  static constexpr int64_t kAlignment = 64;

  virtual ~Workspace() = default;

  // Uninitialised.
  template <typename T>
  T* take(int64_t count) {
    return static_cast<T*>(allocate(bytes_for<T>(count)));
  }

  // For the host time of one allocation.
  template <typename First, typename Second>
  std::pair<First*, Second*> take(int64_t firsts, int64_t seconds) {
    char* memory = take<char>(bytes_for<First>(firsts) + bytes_for<Second>(seconds));
    return {reinterpret_cast<First*>(memory),
            reinterpret_cast<Second*>(memory + bytes_for<First>(firsts))};
  }

  // Runs algorithm(scratch, bytes) as CUB wants it: first without scratch, to be told how much.
  template <typename Algorithm>
  void lend_to(const Algorithm& algorithm) {
    size_t bytes = 0;
    algorithm(nullptr, bytes);
    algorithm(take<char>(greater<int64_t>(static_cast<int64_t>(bytes), 1)), bytes);
  }

 private:
  template <typename T>
  static int64_t bytes_for(int64_t count) {
    return ceil_div(count * int64_t{sizeof(T)}, kAlignment) * kAlignment;
  }

  virtual void* allocate(int64_t bytes) = 0;
};

}  // namespace torch_ext::ops
