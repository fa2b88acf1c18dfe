// From a list of cells to a sorted pattern: one pass that inspects the list, and a sort by cell.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/common/index_array.h"
#include "torch_ext/kernel/dispatch.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

// What a stretch of the list holds. All zeros means nothing, so that a memset starts one.
struct Survey {
  int64_t from_first_outside = 0;  // how many entries there are from the first out of range on
  int64_t descents = 0;            // entries that sort before the previous one
  // These two are right only for a sorted list.
  int64_t distinct = 0;
  int64_t distinct_on_diagonal = 0;

  TORCH_EXT_HOST_DEVICE void merge(const Survey& other) {
    from_first_outside = greater(from_first_outside, other.from_first_outside);
    descents += other.descents;
    distinct += other.distinct;
    distinct_on_diagonal += other.distinct_on_diagonal;
  }
};

struct CellList {
  IndexArray row;
  IndexArray col;
  int64_t count;
  int64_t num_rows;
  int64_t num_cols;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool covers(int64_t r, int64_t c) const {
    return r >= 0 && r < num_rows && c >= 0 && c < num_cols;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE Survey survey(int64_t i) const {
    const int64_t r = row[i];
    const int64_t c = col[i];
    const int64_t last_r = i > 0 ? row[i - 1] : -1;
    const int64_t last_c = i > 0 ? col[i - 1] : -1;
    const bool is_new = r != last_r || c != last_c;
    return {.from_first_outside = covers(r, c) ? 0 : count - i,
            .descents = r < last_r || (r == last_r && c < last_c) ? 1 : 0,
            .distinct = is_new ? 1 : 0,
            .distinct_on_diagonal = is_new && r == c ? 1 : 0};
  }
};

// A cell is sorted as a key that has its row above its column.
struct SortArgs {
  CellList cells;
  int col_bits;
  int key_bits;
  MutableIndexArray sorted_row;
  MutableIndexArray sorted_col;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t key(int64_t i) const {
    const int64_t row = cells.row[i];
    const int64_t col = cells.col[i];
    const bool is_valid = TORCH_EXT_EXPECT(
        cells.covers(row, col),
        "torch_ext.csr_sort: entry %lld is (%lld, %lld), out of range for shape (%lld, %lld)", i,
        row, col, cells.num_rows, cells.num_cols);
    return is_valid ? (row << col_bits) | col : 0;
  }

  TORCH_EXT_HOST_DEVICE void store(int64_t i, int64_t key) const {
    sorted_row.store(i, key >> col_bits);
    sorted_col.store(i, key & ((int64_t{1} << col_bits) - 1));
  }
};

// A radix sort goes back and forth between two copies of the keys and of the order.
struct SortBuffers {
  DType order_dtype;
  int64_t* keys[2];
  void* order[2];
  void* scratch;
  size_t scratch_bytes;
};

// Merges into `total`, which is on the device.
void launch_survey(const CellList& cells, Survey* total, StreamHandle stream);

size_t sort_scratch_bytes(const SortArgs& args, DType order_dtype, StreamHandle stream);

// Stable. Returns which copy of the order is the sorted one.
int launch_sort(const SortArgs& args, const SortBuffers& buffers, StreamHandle stream);

}  // namespace torch_ext::ops
