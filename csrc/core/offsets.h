// An `indptr` that comes from the caller, and so is checked as it is read.
#pragma once

#include <cstdint>

#include "core/index_array.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t size() const { return end - begin; }
};

struct Offsets {
  IndexArray indptr;
  int64_t rows;
  int64_t entries;  // no offset is above this

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool expect_row(int64_t row) const {
    return TORCH_EXT_EXPECT(row >= 0 && row < rows,
                            "torch_ext: row %lld is out of range for %lld rows", row, rows);
  }

  // Unchecked, but within the entries even if the offset is bad.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t start_of(int64_t row) const {
    return lesser(greater<int64_t>(indptr[row], 0), entries);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Range unchecked(int64_t row) const {
    return {indptr[row], indptr[row + 1]};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_valid(const Range& range) const {
    return range.begin >= 0 && range.begin <= range.end && range.end <= entries;
  }

  // The entries of a row that exists. Empty if its offsets are bad.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Range of(int64_t row) const {
    const Range range = unchecked(row);
    const bool holds =
        TORCH_EXT_EXPECT(is_valid(range),
                         "torch_ext: indptr gives row %lld the entries %lld to %lld, which is not "
                         "a range within the %lld entries",
                         row, range.begin, range.end, entries);
    return holds ? range : Range{};
  }
};

}  // namespace torch_ext::ops
