// The entries of a CSR matrix or of a list of segments, cut into spans of equal work: a merge path.
//
// Think of all entries in a line, with one more step after each row. A span is a fixed length of
// that line. So a giant row is shared by many spans, a million empty ones are too, and where the
// cuts fall depends on the input and that length: not on threads, and not on timing.
#pragma once

#include <cstdint>

#include "core/offsets.h"
#include "core/permutation.h"

namespace torch_ext::ops {

// Ids are kept in 32 bits, where this is none of them.
inline constexpr uint32_t kNoEntry = UINT32_MAX;

// The first row that is unfinished at some point of the line, and the first entry that is to come.
struct Cursor {
  int64_t row;
  int64_t entry;
};

struct Span {
  Cursor begin;
  Cursor end;
};

// A span's first row, which is cut if it ends there but began in an earlier one.
class FirstRow {
 public:
  TORCH_EXT_HOST_DEVICE FirstRow(int64_t row, bool is_cut) : word_(is_cut ? ~row : row) {}

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_cut() const { return word_ < 0; }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t row() const { return is_cut() ? ~word_ : word_; }

 private:
  int64_t word_;
};

struct Entries {
  Offsets offsets;
  // Which row of the dense operand each entry reads. Null means the row at its own position.
  IndexArray sources;
  int64_t source_count;
  // Where each entry is in per-entry tensors. Null likewise.
  IndexArray ids;
  // The engine sets it.
  int64_t span_length = 0;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t spans() const {
    return ceil_div(offsets.rows + offsets.entries, span_length);
  }

  // Where to look for the first unfinished row. Whatever the offsets, the spans reach every row.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Range rows_near(int64_t point) const {
    if (point == 0) return {};
    const int64_t end = lesser(point + 1, offsets.rows);
    return {lesser(greater<int64_t>(point - offsets.entries, 0), end), end};
  }

  // The point of the line from which nothing of the row is left.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t finish_of(int64_t row) const {
    return row + offsets.start_of(row + 1);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Cursor cursor(int64_t unfinished_row, int64_t point) const {
    const int64_t start = offsets.start_of(unfinished_row);
    if (unfinished_row == offsets.rows) return {unfinished_row, start};
    return {unfinished_row, lesser(greater(start, point - unfinished_row), offsets.entries)};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE FirstRow first_row(const Span& span) const {
    const auto [row, entry] = span.begin;
    return {row, row < span.end.row && offsets.start_of(row) < entry};
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t source(int64_t entry) const {
    if (sources.data == nullptr) return entry;
    const int64_t source = sources[entry];
    const bool is_valid =
        TORCH_EXT_EXPECT(source >= 0 && source < source_count,
                         "torch_ext: entry %lld refers to row %lld of a tensor that has %lld",
                         entry, source, source_count);
    return is_valid ? source : 0;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t id(int64_t entry) const {
    return ids.data == nullptr ? entry : Permutation{ids, offsets.entries}[entry];
  }

  // The entries before the first row and after the last.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t stray_count() const {
    const int64_t inside = offsets.start_of(offsets.rows) - offsets.start_of(0);
    return offsets.entries - greater<int64_t>(inside, 0);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t stray(int64_t i) const {
    return i < offsets.start_of(0) ? i : i + offsets.entries - stray_count();
  }
};

}  // namespace torch_ext::ops
