// Sorting, hashing and sampling number a matrix's cells with one word, which limits its size.
#pragma once

#include <cstdint>

#include "torch_ext/platform.h"

namespace torch_ext::ops {

inline constexpr int kCellBits = 62;
inline constexpr int64_t kMaxCells = int64_t{1} << kCellBits;

inline int64_t max_cols(int64_t rows) { return kMaxCells / greater<int64_t>(rows, 1); }

}  // namespace torch_ext::ops
