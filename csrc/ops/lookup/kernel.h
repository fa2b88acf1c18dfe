// Finding cells of a CSR matrix, fetching their values, and the gradient of that.
#pragma once

#include <cstdint>

#include "ops/common/bits.h"
#include "ops/common/element.h"
#include "ops/common/index_array.h"
#include "ops/common/layout.h"
#include "torch_ext/kernel/csr.h"
#include "torch_ext/kernel/dispatch.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

using detail::bisect_row;
using detail::RowQuery;
using detail::scan_row;
using detail::Sector;

struct FindArgs {
  static constexpr int64_t kNoValues = -1;

  IndexArray indptr;
  int64_t row_count;
  const void* indices;
  DType index_dtype;
  int64_t nnz;
  bool sorted_indices;
  IndexArray edge_ids;  // null if positions are the ids
  int64_t value_count;  // the ids must be below this, unless it is kNoValues
  IndexArray rows;
  Layout row_layout;
  IndexArray cols;
  Layout col_layout;
  int64_t* ids;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t queries() const { return row_layout.numel(); }

  // An empty range if the query cannot match.
  template <typename Index>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE RowQuery query(int64_t i) const {
    const int64_t row = rows[row_layout.offset(i)];
    const int64_t col = cols[col_layout.offset(i)];
    if (!TORCH_EXT_EXPECT(
            row >= 0 && row < row_count,
            "torch_ext.csr_find or csr_lookup: row %lld is out of range for %lld rows", row,
            row_count)) {
      return {};
    }
    const int64_t begin = indptr[row];
    const int64_t end = indptr[row + 1];
    if (!TORCH_EXT_EXPECT(
            begin >= 0 && begin <= end && end <= nnz,
            "torch_ext.csr_find or csr_lookup: indptr gives row %lld the entries %lld to %lld, "
            "which is not a range within the %lld indices",
            row, begin, end, nnz)) {
      return {};
    }
    return detail::row_query<Index>(begin, end, col);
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
  // If not null, `ids` is sorted, ids[i] belongs to grads[order[i]], and sums are added in that
  // order.
  const int64_t* order;
  const void* grads;
  DType dtype;
  int64_t width;
  void* sums;
};

void launch_find(const FindArgs& args, StreamHandle stream);
void launch_gather(const GatherArgs& args, StreamHandle stream);
void launch_scatter(const ScatterArgs& args, StreamHandle stream);

}  // namespace torch_ext::ops
