// Scratch memory on the device of a call, which lasts until the work that the call queued is done.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "torch_ext/platform.h"

namespace torch_ext::ops {

class Workspace {
  template <typename>
  using CountOf = int64_t;

 public:
  static constexpr int64_t kAlignment = 64;

  virtual ~Workspace() = default;

  // Uninitialised.
  template <typename T>
  T* take(int64_t count) {
    return static_cast<T*>(allocate(bytes_for<T>(count)));
  }

  // Several arrays, for the host time of one allocation.
  template <typename... T>
  std::tuple<T*...> take_each(CountOf<T>... counts) {
    char* next = take<char>((bytes_for<T>(counts) + ...));
    return {reinterpret_cast<T*>(std::exchange(next, next + bytes_for<T>(counts)))...};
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
