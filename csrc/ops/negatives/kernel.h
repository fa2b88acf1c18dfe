// Drawing absent cells. A draw is a rank among the absent cells, which bisection turns into the
// cell, so nothing is ever rejected.
#pragma once

#include <cstdint>

#include "core/launcher.h"
#include "core/layout.h"
#include "core/offsets.h"
#include "core/random.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops {

// A pattern whose columns strictly ascend in each row.
struct Occupied {
  // A range this short is bisected at once.
  static constexpr int64_t kShort = 32;
  Offsets offsets;
  IndexArray indices;
  int64_t cols;
  // Whether it is square, and only the cells on and above its diagonal are stored or drawn.
  bool is_upper = false;

  // How many columns before this one are absent from a row.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t rank_of(const Range& row, int64_t col) const {
    if (col == 0 || col == cols) return col == 0 ? 0 : cols - row.size();
    const auto is_before = [&](int64_t at) { return indices[at] < col; };
    return col - (partition_point(row.begin, row.end, is_before) - row.begin);
  }

  // The absent column of this rank in a row. Before its entry k, `column - k` columns are absent.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t absent_col(const Range& row, int64_t rank) const {
    const auto is_before = [&](int64_t k) { return indices[row.begin + k] <= rank + k; };
    Range near{0, row.size()};
    if (row.size() > kShort) {
      // Start where evenly spread columns would put it, and widen until the place is enclosed.
      const float share =
          static_cast<float>(rank) / static_cast<float>(greater<int64_t>(cols - row.size(), 1));
      const auto guess =
          static_cast<int64_t>(lesser(greater(share, 0.0F), 1.0F) * static_cast<float>(row.size()));
      int64_t probe = lesser(guess, row.size() - 1);
      for (int64_t step = 8; probe >= near.begin && probe < near.end; step *= 2) {
        if (is_before(probe)) {
          near.begin = probe + 1;
          probe += step;
        } else {
          near.end = probe;
          probe -= step;
        }
      }
    }
    return rank + partition_point(near.begin, near.end, is_before);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t absent_before(int64_t row) const {
    return row * cols - (is_upper ? row * (row - 1) / 2 : 0) - offsets.start_of(row);
  }

  // The row of the absent cell of this rank. That cell's number is the rank plus the entries before
  // it, so bounds on those entries are bounds on the row, which in turn tighten the first.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t row_of_absent(int64_t rank) const {
    int64_t first = rank / cols;
    int64_t last = offsets.rows - 1;
    if (!is_upper) last = lesser((rank + offsets.entries) / cols, last);
    if (!is_upper && last - first > kShort) {
      first = lesser((rank + offsets.start_of(first)) / cols, last);
      last = lesser((rank + offsets.start_of(last + 1)) / cols, last);
    }
    return partition_point(first, last,
                           [&](int64_t row) { return absent_before(row + 1) <= rank; });
  }
};

// Cells from the whole matrix.
struct CellDraws {
  Occupied pattern;
  const int64_t* seed;
  int64_t count;
  bool replace;
  int64_t* row;
  int64_t* col;

  TORCH_EXT_HOST_DEVICE void draw(int64_t i) const {
    const int64_t absent = pattern.absent_before(pattern.offsets.rows);
    if (!TORCH_EXT_EXPECT(absent >= (replace ? 1 : count),
                          "torch_ext.csr_sample_negatives: cannot draw %lld negatives from %lld "
                          "absent cells",
                          count, absent)) {
      return;
    }
    const int64_t rank =
        replace ? philox(load_seed(seed), i).below(absent) : shuffled(load_seed(seed), i, absent);
    const int64_t found = pattern.row_of_absent(rank);
    row[i] = found;
    const int64_t in_row = rank - pattern.absent_before(found) + (pattern.is_upper ? found : 0);
    col[i] = pattern.absent_col(pattern.offsets.of(found), in_row);
  }
};

// Columns from given rows.
struct ColDraws {
  Occupied pattern;
  const int64_t* seed;
  int64_t count;
  IndexArray rows;
  Layout row_layout;  // each row is repeated for its draws
  Range among;
  int64_t* col;

  TORCH_EXT_HOST_DEVICE void draw(int64_t i) const {
    const int64_t row = rows[row_layout.offset(i)];
    if (!pattern.offsets.expect_row(row)) return;
    const Range stored = pattern.offsets.of(row);
    const int64_t first = pattern.rank_of(stored, among.begin);
    const int64_t absent = pattern.rank_of(stored, among.end) - first;
    if (TORCH_EXT_EXPECT(absent > 0,
                         "torch_ext.csr_sample_negative_cols: row %lld is full, so it has no "
                         "negative among its %lld columns",
                         row, among.size())) {
      col[i] = pattern.absent_col(stored, first + philox(load_seed(seed), i).below(absent));
    }
  }
};

namespace cpu {
template <typename Draws>
void draw(const Draws& draws);
}

TORCH_EXT_LAUNCHER void launch_cell_draws(const CellDraws& draws, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_col_draws(const ColDraws& draws, StreamHandle stream);

}  // namespace torch_ext::ops
