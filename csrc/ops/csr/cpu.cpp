#include <cstdint>
#include <mutex>

#include "core/parallel.h"
#include "ops/csr/kernel.h"

namespace torch_ext::ops::cpu {

void survey(const CellList& cells, Survey* total) {
  std::mutex turn;
  parallel_for(cells.count, kStreamingGrain, [&](int64_t begin, int64_t end) {
    Survey own;
    for (int64_t i = begin; i < end; ++i) own.merge(cells.survey(i));
    const std::scoped_lock lock(turn);
    total->merge(own);
  });
}

template <typename Keys>
void make_keys(const Keys& keys, const KeyArray& out) {
  parallel_for(out.count, kStreamingGrain, [keys, out](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out.keys[i] = keys(i, out.format);
  });
}

template void make_keys(const CellKeys&, const KeyArray&);
template void make_keys(const EdgeKeys&, const KeyArray&);
template void make_keys(const TransposedKeys&, const KeyArray&);

void split_keys(const SplitArgs& args) {
  parallel_for(args.sorted.count, kStreamingGrain, [args](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) args.split(i);
  });
}

}  // namespace torch_ext::ops::cpu
