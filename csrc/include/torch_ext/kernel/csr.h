// Finding a cell of a CSR matrix, on the host or the device.
#pragma once

#include <cstdint>

#include "torch_ext/kernel/access.h"

namespace torch_ext {

inline constexpr int64_t kAbsent = -1;

namespace detail {

// The entries [begin, end) that may still hold `col`.
struct RowQuery {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t col = 0;
};

// An aligned 32 bytes of the column array: the least that a GPU reads from memory.
template <typename Index>
class Sector {
 public:
  static constexpr int kSize = 32 / sizeof(Index);

  // The sector that holds `position`.
  TORCH_EXT_HOST_DEVICE Sector(const Index* indices, int64_t nnz, int64_t position)
      : start_(position - static_cast<int64_t>(reinterpret_cast<uintptr_t>(indices + position) /
                                               sizeof(Index) % kSize)) {
    if (start_ >= 0 && start_ + kSize <= nnz) {
      cols_ = load_pack<Index, kSize>(indices + start_);
      return;
    }
    TORCH_EXT_UNROLL
    for (int i = 0; i < kSize; ++i) {
      cols_.at[i] = indices[lesser(greater<int64_t>(start_ + i, 0), nnz - 1)];
    }
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t start() const { return start_; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t end() const { return start_ + kSize; }

  // A bit for each entry that is in the query's range.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t within(const RowQuery& query) const {
    return (1U << lesser<int64_t>(query.end - start_, kSize)) -
           (1U << greater<int64_t>(query.begin - start_, 0));
  }

  // A bit for each entry that is below the query's column.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t below(const RowQuery& query) const {
    return bits_where([col = static_cast<Index>(query.col)](Index stored) { return stored < col; });
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t first_match(const RowQuery& query) const {
    const uint32_t matches =
        within(query) &
        bits_where([col = static_cast<Index>(query.col)](Index stored) { return stored == col; });
    return matches == 0 ? kAbsent : start_ + trailing_zeros(matches);
  }

 private:
  template <typename Test>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t bits_where(const Test& test) const {
    uint32_t bits = 0;
    TORCH_EXT_UNROLL
    for (int i = 0; i < kSize; ++i) bits |= (test(cols_.at[i]) ? 1U : 0U) << i;
    return bits;
  }

  int64_t start_;
  Pack<Index, kSize> cols_;
};

// For columns in any order.
template <typename Index>
TORCH_EXT_HOST_DEVICE int64_t scan_row(const Index* indices, int64_t nnz, RowQuery query) {
  while (query.begin < query.end) {
    const Sector<Index> sector(indices, nnz, query.begin);
    const int64_t found = sector.first_match(query);
    if (found != kAbsent) return found;
    query.begin = sector.end();
  }
  return kAbsent;
}

// For sorted columns: a bisection by whole sectors. It does not interpolate, since the columns of
// a real graph crowd into hubs and communities, where a guess costs more than it saves.
template <typename Index>
TORCH_EXT_HOST_DEVICE int64_t bisect_row(const Index* indices, int64_t nnz, RowQuery query) {
  int64_t found = kAbsent;
  while (query.begin < query.end) {
    const Sector<Index> sector(indices, nnz, query.begin + (query.end - query.begin) / 2);
    const uint32_t within = sector.within(query);
    const uint32_t below = sector.below(query) & within;
    if (below == within) {
      query.begin = sector.end();
      continue;
    }
    found = sector.first_match(query);
    // With nothing below in this sector, an earlier one may hold the column, or a duplicate of it.
    if (below != 0) break;
    query.end = sector.start();
  }
  return found;
}

// An empty range if no stored column is as wide as `col`.
template <typename Index>
TORCH_EXT_HOST_DEVICE RowQuery row_query(int64_t begin, int64_t end, int64_t col) {
  return col == static_cast<Index>(col) ? RowQuery{begin, end, col} : RowQuery{};
}

}  // namespace detail

// The arrays must be valid, and not written while a kernel reads them.
template <typename Offset, typename Index>
struct CsrView {
  static_assert(sizeof(Index) >= 4, "columns must be integers of 32 or 64 bits");

  const Offset* indptr;
  const Index* indices;
  int64_t nnz;
  bool sorted_indices;

  // The first position of the cell in `indices`, or kAbsent. The row must exist.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t find(int64_t row, int64_t col) const {
    const auto query = detail::row_query<Index>(indptr[row], indptr[row + 1], col);
    return sorted_indices ? detail::bisect_row(indices, nnz, query)
                          : detail::scan_row(indices, nnz, query);
  }
};

}  // namespace torch_ext
