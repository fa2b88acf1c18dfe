#include "core/parallel.h"

#include <ATen/Parallel.h>

// From <omp.h>, which only some compilers have.
extern "C" void omp_set_num_threads(int count) noexcept;

namespace torch_ext::ops::cpu {

void share_out(int64_t count, int64_t grain, Stretch stretch, const void* body) {
  at::parallel_for(0, count, grain, [=](int64_t begin, int64_t end) { stretch(body, begin, end); });
}

int thread_count() { return at::get_num_threads(); }

// at::set_num_threads would also change what every later thread starts with.
void keep_to_this_thread() {
  // This library and PyTorch's each set the count on their first use in a thread.
  at::internal::lazy_init_num_threads();
  at::get_num_threads();
  omp_set_num_threads(1);
}

}  // namespace torch_ext::ops::cpu
