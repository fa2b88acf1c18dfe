// From a list of cells to a sorted pattern: one pass that inspects the list, and the keys to sort.
#pragma once

#include <cstdint>

#include "core/edges.h"
#include "core/index_array.h"
#include "core/launcher.h"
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

// A cell is sorted as a key that has its row above its column. Each of the three structs after this
// gives the key of entry i, and reports a bad one in the words of its caller.
struct KeyFormat {
  int col_bits;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t of(int64_t row, int64_t col) const {
    return (row << col_bits) | col;
  }
};

struct CellKeys {
  CellList cells;

  TORCH_EXT_HOST_DEVICE int64_t operator()(int64_t i, KeyFormat key) const {
    const int64_t row = cells.row[i];
    const int64_t col = cells.col[i];
    const bool is_valid = TORCH_EXT_EXPECT(
        cells.covers(row, col),
        "torch_ext.csr_sort: entry %lld is (%lld, %lld), out of range for shape (%lld, %lld)", i,
        row, col, cells.num_rows, cells.num_cols);
    return is_valid ? key.of(row, col) : 0;
  }
};

// The rows are the targets.
struct EdgeKeys {
  Edges edges;

  TORCH_EXT_HOST_DEVICE int64_t operator()(int64_t i, KeyFormat key) const {
    const Edge edge = edges.checked(edges.load(i), i);
    return key.of(edges.is_replaced(edge, i) ? edges.targets : edge.target, edge.source);
  }
};

// An entry that is in no row goes to a spare row of the transpose, whatever its column.
struct TransposedKeys {
  CellList cells;
  IndexArray indptr;

  TORCH_EXT_HOST_DEVICE int64_t operator()(int64_t i, KeyFormat key) const {
    const int64_t col = cells.col[i];
    const bool is_in_a_row =
        i >= indptr[0] && i < indptr[cells.num_rows] &&
        TORCH_EXT_EXPECT(col >= 0 && col < cells.num_cols,
                         "torch_ext: indices[%lld] is %lld, out of range for %lld columns", i, col,
                         cells.num_cols);
    return is_in_a_row ? key.of(col, cells.row[i]) : key.of(cells.num_cols, 0);
  }
};

struct KeyArray {
  KeyFormat format;
  int64_t count;
  int64_t* keys;
};

struct SplitArgs {
  KeyArray sorted;
  MutableIndexArray row;
  MutableIndexArray col;

  TORCH_EXT_HOST_DEVICE void split(int64_t i) const {
    const int64_t key = load_read_only(sorted.keys + i);
    row.store(i, key >> sorted.format.col_bits);
    col.store(i, key & ((int64_t{1} << sorted.format.col_bits) - 1));
  }
};

namespace cpu {
void survey(const CellList& cells, Survey* total);
template <typename Keys>
void make_keys(const Keys& keys, const KeyArray& out);
void split_keys(const SplitArgs& args);
}  // namespace cpu

// Merges into `total`, which is on the device.
TORCH_EXT_LAUNCHER void launch_survey(const CellList& cells, Survey* total, StreamHandle stream);

TORCH_EXT_LAUNCHER void launch_cell_keys(const CellKeys& keys, const KeyArray& out,
                                         StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_edge_keys(const EdgeKeys& keys, const KeyArray& out,
                                         StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_transposed_keys(const TransposedKeys& keys, const KeyArray& out,
                                               StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_split_keys(const SplitArgs& args, StreamHandle stream);

}  // namespace torch_ext::ops
