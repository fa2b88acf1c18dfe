#include "core/parallel.h"
#include "ops/negatives/kernel.h"

namespace torch_ext::ops::cpu {

template <typename Draws>
void draw(const Draws& draws) {
  parallel_for(draws.count, 512, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) draws.draw(i);
  });
}

template void draw(const CellDraws&);
template void draw(const ColDraws&);

}  // namespace torch_ext::ops::cpu
