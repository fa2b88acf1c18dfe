// Says which parts of an unsorted row may hold a column, so that a lookup scans only those.
//
// The column array is cut into lines of 32 entries, whatever rows they are in, and each line has a
// Bloom filter. Those of a page of 32 lines are stored transposed, one bit of each in a word, so a
// lookup tests a whole page at once. A line without the column passes about once in 200 times.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "torch_ext/kernel/csr.h"

#ifdef __CUDACC__
#include "core/warp.h"
#endif

namespace torch_ext::ops {

struct LineFilter {
  static constexpr int kLine = 32;
  static constexpr int kPage = 32 * kLine;
  static constexpr int kWordBits = 9;
  static constexpr int kWords = 1 << kWordBits;  // of a page
  static constexpr int kHashes = 3;

  const uint32_t* words = nullptr;

  TORCH_EXT_HOST_DEVICE static int64_t pages(int64_t entries) { return ceil_div(entries, kPage); }

  // Calls visit(word) on the words of a page that stand for the column.
  template <typename Visit>
  TORCH_EXT_HOST_DEVICE static void for_each_word(int64_t col, const Visit& visit) {
    const auto hash = static_cast<uint32_t>(scramble(col) >> 32);
    TORCH_EXT_UNROLL
    for (int i = 1; i <= kHashes; ++i) visit((hash >> (32 - i * kWordBits)) % kWords);
  }

  // The same as scan_row.
  template <typename Index>
  TORCH_EXT_HOST_DEVICE int64_t find(const Index* indices, int64_t nnz,
                                     const detail::RowQuery& query) const {
    int64_t page = query.begin / kPage;
    uint32_t lines = suspects(page, query.col) & (~0U << (query.begin % kPage / kLine));
    while (true) {
      // On a GPU, the lanes leave this loop together, each with a line to scan.
      while (lines == 0 && (page + 1) * kPage < query.end) lines = suspects(++page, query.col);
      const int64_t first = page * kPage + int64_t{kLine} * trailing_zeros(lines | (1U << 31));
      if (lines == 0 || first >= query.end) return kAbsent;
      const detail::RowQuery line{greater(first, query.begin), lesser(first + kLine, query.end),
                                  query.col};
#ifdef __CUDA_ARCH__
      prefetch_to_l2(indices + line.end - 1);
#endif
      const int64_t found = detail::scan_row(indices, nnz, line);
      if (found != kAbsent) return found;
      lines &= lines - 1;
    }
  }

 private:
  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint32_t suspects(int64_t page, int64_t col) const {
    uint32_t lines = ~0U;
    for_each_word(col,
                  [&](uint32_t word) { lines &= load_read_only(words + page * kWords + word); });
    return lines;
  }
};

}  // namespace torch_ext::ops
