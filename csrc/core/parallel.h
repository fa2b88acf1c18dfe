// The threads of CPU kernels. They are PyTorch's, which binding/parallel.cpp supplies.
#pragma once

#include <cstdint>

namespace torch_ext::ops::cpu {

// Elements below which a simple pass over memory is not worth a second thread.
inline constexpr int64_t kStreamingGrain = 32768;

using Stretch = void (*)(const void* body, int64_t begin, int64_t end);

void share_out(int64_t count, int64_t grain, Stretch stretch, const void* body);
int thread_count();
// From now on, kernels that this thread calls take no others, PyTorch's included.
void keep_to_this_thread();

// Calls body(begin, end) on stretches that cover [0, count), with about `grain` or more in each.
template <typename Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  const Stretch stretch = [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  share_out(count, grain, stretch, &body);
}

}  // namespace torch_ext::ops::cpu
