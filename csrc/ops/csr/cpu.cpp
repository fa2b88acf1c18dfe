#pragma once

#include <cstdint>

#include "ops/csr/kernel.h"

namespace torch_ext::ops::cpu {

// Each of these takes entries [begin, end).

inline Survey survey(const CellList& cells, int64_t begin, int64_t end) {
  Survey total;
  for (int64_t i = begin; i < end; ++i) total.merge(cells.survey(i));
  return total;
}

inline void make_keys(const SortArgs& args, int64_t* keys, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) keys[i] = args.key(i);
}

inline void split_keys(const SortArgs& args, const int64_t* keys, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) args.store(i, keys[i]);
}

}  // namespace torch_ext::ops::cpu
