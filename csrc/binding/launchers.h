// Reaching GPU kernels by name. They are in this library if it was built ahead of time, and
// otherwise in small libraries beside it, each compiled when a call first needs it.
#pragma once

#include <atomic>

namespace torch_ext::ops {

void* find_launcher(const char* name);

// Not a static with an initialiser: a thread that waited for one could hold Python's lock, which
// compiling needs.
inline void* remembered_launcher(const char* name, std::atomic<void*>& memory) {
  void* launcher = memory.load(std::memory_order_acquire);
  if (launcher == nullptr) memory.store(launcher = find_launcher(name), std::memory_order_release);
  return launcher;
}

}  // namespace torch_ext::ops

// Stands for a function that was declared with TORCH_EXT_LAUNCHER.
#define TORCH_EXT_ON_GPU(launcher)                                               \
  [](auto&&... arguments) {                                                      \
    static std::atomic<void*> memory;                                            \
    return reinterpret_cast<decltype(&(launcher))>(                              \
        ::torch_ext::ops::remembered_launcher(#launcher, memory))(arguments...); \
  }
