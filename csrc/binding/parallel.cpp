#include "core/parallel.h"

#include <ATen/Parallel.h>

namespace torch_ext::ops::cpu {

void share_out(int64_t count, int64_t grain, Stretch stretch, const void* body) {
  at::parallel_for(0, count, grain, [=](int64_t begin, int64_t end) { stretch(body, begin, end); });
}

int thread_count() { return at::get_num_threads(); }

}  // namespace torch_ext::ops::cpu
