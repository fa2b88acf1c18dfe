// The rows that spans cut, and how they are joined in a fixed order afterwards.
//
// Each span leaves its FirstRow and two rows of Partials: its opening, which is its part of that
// row if it is cut, and its tail, which is what follows its last finished row. The tails of a
// bundle of spans are merged in advance, so that a giant row is not joined one by one.
#pragma once

#include <cstdint>
#include <tuple>

#include "core/workspace.h"
#include "engine/partial.h"
#include "engine/pass.h"
#include "engine/tuning.h"

namespace torch_ext::ops {

// A reduction, but for its message.
template <typename Reducer>
struct Reduce {
  using Cell = Partial<Reducer>;
  using Out = OutOf<Reducer>;

  Pass pass;
  Reducer reducer;
  Out* out;
  int64_t spans;
  Cell* cells = nullptr;
  FirstRow* first_rows = nullptr;

  // The pass has its span length.
  Reduce(const Pass& pass, const Reducer& reducer, Out* out, Workspace& workspace)
      : pass(pass), reducer(reducer), out(out), spans(pass.entries.spans()) {
    std::tie(cells, first_rows) =
        workspace.take_each<Cell, FirstRow>((2 * spans + bundles()) * pass.width, spans);
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t bundles() const {
    return spans <= tuning::kMostUnbundled ? 0 : (spans - 1) / tuning::kBundle;
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Cell* opening(int64_t span) const {
    return cells + 2 * span * pass.width;
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Cell* tail(int64_t span) const {
    return opening(span) + pass.width;
  }

  // The two steps after the spans, for one feature each.

  TORCH_EXT_HOST_DEVICE void merge_bundle(int64_t index, int64_t feature) const {
    const int64_t first = index * tuning::kBundle;
    // Only a bundle whose tails are all of one row is used. A tail is of the next span's first row.
    if (first_rows[first + 1].row() != first_rows[first + tuning::kBundle].row()) return;
    bundle(index)[feature] =
        merge_strided(Cell::identity(), tail(first) + feature, tuning::kBundle, 2 * pass.width);
  }

  TORCH_EXT_HOST_DEVICE void join_cut_row(int64_t span, int64_t feature) const {
    const FirstRow first_row = first_rows[span];
    if (span == 0 || !first_row.is_cut()) return;
    // Most rows are cut once, so these two loads do not wait for the offsets.
    const Cell last = opening(span)[feature];
    Cell before = tail(span - 1)[feature];
    const int64_t row = first_row.row();
    const Range range = pass.entries.offsets.of(row);
    const int64_t start = range.begin + row;
    if (start < (span - 1) * pass.entries.span_length) {
      before = merge_tails(start / pass.entries.span_length, span, feature);
    }
    const Cell whole = merge(before, last);
    if constexpr (ByHead<Reducer>) {
      const auto own = static_cast<uint32_t>(feature);
      const uint32_t head = own / static_cast<uint32_t>(pass.head_width);
      reducer.write(whole.head(), whole.at, HeadPart<1>{pass, row, head, own});
    } else {
      out[row * pass.width + feature] = whole.finish(reducer, 0, {row, feature}, range.size());
    }
  }

 private:
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Cell* bundle(int64_t index) const {
    return opening(spans) + index * pass.width;
  }

  // The loads of a batch are all under way at once: few threads come here, so latency is all of
  // the cost.
  TORCH_EXT_HOST_DEVICE static Cell merge_strided(Cell total, const Cell* first, int64_t count,
                                                  int64_t stride) {
    constexpr int kBatch = tuning::kJoinBatch;
    TORCH_EXT_UNROLL_BY(1)
    for (; count > 0; count -= kBatch) {
      Cell batch[kBatch];
      TORCH_EXT_UNROLL
      for (int i = 0; i < kBatch; ++i) batch[i] = first[lesser<int64_t>(i, count - 1) * stride];
      TORCH_EXT_UNROLL
      for (int i = 0; i < kBatch; ++i) total = i < count ? merge(total, batch[i]) : total;
      if (count > kBatch) first += kBatch * stride;
    }
    return total;
  }

  // The tails of spans [begin, end), by the bundle where it can.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Cell merge_tails(int64_t begin, int64_t end,
                                                       int64_t feature) const {
    constexpr int64_t kBundle = tuning::kBundle;
    const int64_t bundled_begin =
        bundles() == 0 ? end : lesser(ceil_div(begin, kBundle) * kBundle, end);
    const int64_t bundled_end = greater(end / kBundle * kBundle, bundled_begin);
    Cell total = merge_strided(Cell::identity(), tail(begin) + feature, bundled_begin - begin,
                               2 * pass.width);
    total = merge_strided(total, bundle(bundled_begin / kBundle) + feature,
                          (bundled_end - bundled_begin) / kBundle, pass.width);
    return merge_strided(total, tail(bundled_end) + feature, end - bundled_end, 2 * pass.width);
  }
};

}  // namespace torch_ext::ops
