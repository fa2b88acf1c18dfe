// Finding cells of a CSR matrix, fetching their values, and the gradient of that.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "core/element.h"
#include "core/launcher.h"
#include "core/layout.h"
#include "core/offsets.h"
#include "core/workspace.h"
#include "ops/lookup/filter.h"
#include "ops/lookup/hash.h"
#include "torch_ext/kernel/csr.h"
#include "torch_ext/kernel/dispatch.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

using detail::bisect_row;
using detail::RowQuery;
using detail::scan_row;
using detail::Sector;

struct Cell {
  int64_t row;
  int64_t col;
};

struct FindArgs {
  static constexpr int64_t kNoValues = -1;

  Offsets offsets;
  const void* indices;
  DType index_dtype;
  bool sorted_indices;
  IndexArray edge_ids;  // null if positions are the ids
  HashIndex hash;       // without slots if there is none
  int64_t value_count;  // the ids must be below this, unless it is kNoValues
  IndexArray rows;
  Layout row_layout;
  IndexArray cols;
  Layout col_layout;
  int64_t* ids;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t queries() const { return row_layout.numel(); }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Cell cell(int64_t i) const {
    return {rows[row_layout.offset(i)], cols[col_layout.offset(i)]};
  }

  // An empty range if the cell cannot match.
  template <typename Index>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE RowQuery query(const Cell& cell) const {
    if (!offsets.expect_row(cell.row)) return {};
    const Range range = offsets.of(cell.row);
    return detail::row_query<Index>(range.begin, range.end, cell.col);
  }

  template <typename Index>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t search(const RowQuery& query,
                                                     const LineFilter& filter = {}) const {
    return sorted_indices ? bisect_row(static_cast<const Index*>(indices), offsets.entries, query)
                          : scan<Index>(query, filter);
  }

  // Making a filter reads every entry, so a sample of the queries decides whether it is made.
  static constexpr int kSampled = 128;

  [[nodiscard]] bool may_filter() const {
    return !sorted_indices && hash.slots == nullptr && LineFilter::pages(offsets.entries) > 4 &&
           queries() >= lesser(2 * offsets.rows, offsets.entries / 256);
  }

  // The share of all entries that the i-th of the sample would scan, if its row is a long one.
  template <typename Index>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE float sampled_scan(int i) const {
    const RowQuery sampled = query<Index>(cell(queries() * i / kSampled));
    const int64_t length = sampled.end - sampled.begin;
    return length > LineFilter::kLine
               ? static_cast<float>(length) / static_cast<float>(offsets.entries)
               : 0;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool repays_filter(float sum_of_sampled_scans) const {
    return sum_of_sampled_scans * static_cast<float>(queries()) >= 4 * kSampled;
  }

  // For an unsorted row. The filter may have no words, and a short row does not need it.
  template <typename Index>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t scan(const RowQuery& query,
                                                   const LineFilter& filter) const {
    const auto* stored = static_cast<const Index*>(indices);
    const bool is_filtered = filter.words != nullptr && query.end - query.begin > LineFilter::kLine;
    return is_filtered ? filter.find(stored, offsets.entries, query)
                       : scan_row(stored, offsets.entries, query);
  }

  template <typename Index>
  TORCH_EXT_HOST_DEVICE void find_by_hash(int64_t i, const Cell& cell) const {
    const bool may_match = offsets.expect_row(cell.row) && hash.covers(cell.col);
    const int64_t id = may_match ? hash.find(hash.place(cell.row, cell.col)) : kAbsent;
    if (id == HashIndex::kCrowdedOut) {
      store(i, search<Index>(query<Index>(cell)));
    } else {
      const bool is_valid = TORCH_EXT_EXPECT(
          value_count == kNoValues || id < value_count,
          "torch_ext.csr_lookup: hash_index gives the id %lld, out of range for %lld values", id,
          value_count);
      ids[i] = is_valid ? id : kAbsent;
    }
  }

  TORCH_EXT_HOST_DEVICE void store(int64_t i, int64_t position) const {
    ids[i] = position == kAbsent || edge_ids.data == nullptr ? position : edge_id(position);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t edge_id(int64_t position) const {
    const int64_t id = edge_ids[position];
    const bool is_valid =
        TORCH_EXT_EXPECT(
            id >= 0,
            "torch_ext.csr_find or csr_lookup: edge_ids[%lld] is %lld, and must not be negative",
            position, id) &&
        TORCH_EXT_EXPECT(
            value_count == kNoValues || id < value_count,
            "torch_ext.csr_lookup: edge_ids[%lld] is %lld, out of range for %lld values", position,
            id, value_count);
    return is_valid ? id : kAbsent;
  }
};

// Enters sorted cells into a hash index whose slots are all empty.
struct InsertArgs {
  IndexArray indptr;
  IndexArray row;
  IndexArray col;
  IndexArray edge_ids;  // null if positions are the ids
  int64_t count;
  HashIndex hash;
  uint64_t* slots;

  TORCH_EXT_HOST_DEVICE void insert(int64_t i) const {
    // `row` has 0 for an entry in no row, which no lookup may find.
    const int64_t first = greater<int64_t>(indptr[0], 0);
    if (i < first || i >= indptr[hash.rows]) return;
    const Cell cell{row[i], col[i]};
    if (i > first && cell.row == row[i - 1] && cell.col == col[i - 1]) return;
    const int64_t id = edge_ids.data == nullptr ? i : edge_ids[i];
    const bool is_valid =
        TORCH_EXT_EXPECT(hash.covers(cell.col),
                         "torch_ext.csr_hash_index: indices[%lld] is %lld, out of range for %lld "
                         "columns",
                         i, cell.col, hash.cols) &&
        TORCH_EXT_EXPECT(id >= 0 && id < count,
                         "torch_ext.csr_hash_index: edge_ids[%lld] is %lld, out of range for %lld "
                         "entries",
                         i, id, count);
    if (!is_valid) return;
    const HashIndex::Place place = hash.place(cell.row, cell.col);
    insert_word(slots + place.first_slot, place.base + id);
  }
};

// out[i] = values[ids[i]], or `fill` for an absent id. `out` is contiguous.
struct GatherArgs {
  const int64_t* ids;
  int64_t count;
  const void* values;
  DType dtype;
  int64_t value_stride;
  Layout features;  // of one value
  ElementBits fill;
  void* out;
};

// sums[ids[i]] += grads[i], in the dtype's Accumulator. Both are contiguous.
struct ScatterArgs {
  const int64_t* ids;
  int64_t count;
  const void* grads;
  DType dtype;
  int64_t width;
  void* sums;
  int64_t sum_count;
};

namespace cpu {
void find(const FindArgs& args, Workspace& workspace);
void insert(const InsertArgs& args);
void gather(const GatherArgs& args);
void scatter(const ScatterArgs& args);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_find(const FindArgs& args, Workspace& workspace,
                                    StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_insert(const InsertArgs& args, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_gather(const GatherArgs& args, StreamHandle stream);

}  // namespace torch_ext::ops
