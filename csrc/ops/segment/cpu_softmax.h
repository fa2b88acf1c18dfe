// A softmax of narrow rows on a CPU. A span's scores are copied to one array, and each row spreads
// its maximum and then its scale over another. So the exponentials fill whole vectors at any width,
// and are taken once. Only the rows that spans cut are read again, once they are joined.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>

#include "engine/cpu.h"
#include "ops/segment/kernel.h"

namespace torch_ext::ops::cpu {

// The scores of consecutive entries, and a number beside each.
template <typename T>
class SoftmaxTile {
  using Float = Accumulator<T>;

 public:
  // A row's features are taken this many at a time. Its last strip may reach into later entries.
  static constexpr int kStrip = 8;
  using Strip = Pack<Float, kStrip>;

  SoftmaxTile(const Pass& pass, const T* scores, const Range& range)
      : entries_(pass.entries),
        width_(pass.width),
        range_(range),
        count_(std::max<int64_t>(range.size(), 0) * width_),
        memory_(std::make_unique_for_overwrite<Float[]>(2 * (count_ + kStrip))),
        values_(memory_.get()),
        beside_(values_ + count_ + kStrip) {
    std::fill_n(values_ + count_, kStrip, 0);
    const Reader<Source<T>> reader({scores}, pass);
    for_each_stretch(range, entries_.sources, [&](int64_t entry, int64_t count) {
      reader.prefetch(/*row=*/0, entry + tuning::kCpuAhead);
      std::copy_n(scores + entries_.source(entry) * width_, count, values_ + place_of(entry));
    });
  }

  // Puts strip_at(feature) beside each entry of a piece. Pieces must come in their order.
  void spread(const Range& piece, const auto& strip_at) {
    // Last strip first, so that what it spills is overwritten.
    for (int64_t feature = (width_ - 1) / kStrip * kStrip; feature >= 0; feature -= kStrip) {
      const Strip strip = strip_at(feature);
      for (int64_t at = place_of(piece.begin); at < place_of(piece.end); at += width_)
        std::copy_n(strip.at, kStrip, beside_ + at + feature);
    }
  }

  [[nodiscard]] Strip fold(const Range& piece, int64_t feature, Float start,
                           const auto merge) const {
    Strip strip = Strip::of(start);
    for (int64_t at = place_of(piece.begin); at < place_of(piece.end); at += width_) {
      // GCC would unroll it first, and then not vectorise it.
#pragma GCC unroll 1
      for (int f = 0; f < kStrip; ++f) strip.at[f] = merge(strip.at[f], values_[at + feature + f]);
    }
    return strip;
  }

  // With the maxima beside them.
  void exponentiate() {
    for (int64_t i = 0; i < count_; ++i) values_[i] = exp_up_to_0(values_[i] - beside_[i]);
  }

  // With the scales beside them.
  void write(const Range& range, T* out) const {
    for_each_stretch(range, entries_.ids, [&](int64_t entry, int64_t count) {
      T* own = out + entries_.id(entry) * width_;
      const int64_t first = place_of(entry);
      for (int64_t i = 0; i < count; ++i)
        own[i] = static_cast<T>(values_[first + i] * beside_[first + i]);
    });
  }

 private:
  [[nodiscard]] int64_t place_of(int64_t entry) const { return (entry - range_.begin) * width_; }

  // Calls visit(first entry, count of numbers) on those that are contiguous under this order.
  void for_each_stretch(const Range& range, const IndexArray& order, const auto& visit) const {
    const int64_t length = order.data == nullptr ? range.size() : 1;
    for (int64_t entry = range.begin; entry < range.end; entry += length)
      visit(entry, length * width_);
  }

  Entries entries_;
  int64_t width_;
  Range range_;
  int64_t count_;
  std::unique_ptr<Float[]> memory_;
  Float* values_;
  Float* beside_;
};

template <typename T>
class TiledSoftmax {
  using Float = Accumulator<T>;
  using Tile = SoftmaxTile<T>;
  using Strip = typename Tile::Strip;
  using State = typename Exponentials<T>::State;
  using Cell = Partial<Exponentials<T>>;

 public:
  TiledSoftmax(const Softmax& job, const Pass& pass, Workspace& workspace)
      : scores_(static_cast<const T*>(job.scores)),
        out_(static_cast<T*>(job.out)),
        cuts_(planned(pass), {},
              workspace.take<Normalizer<Float>>(pass.entries.offsets.rows * pass.width),
              workspace) {}

  void run() const {
    Engine::for_each_span(cuts_.pass, [this](int64_t index) { take_span(index); });
    Engine::join(cuts_);
    Engine::for_each_span(cuts_.pass, [this](int64_t index) { write_cut_rows(index); });
    Engine::zero_strays(cuts_.pass.entries, cuts_.pass.width, out_);
  }

 private:
  static Pass planned(Pass pass) {
    pass.entries.span_length =
        std::min(tuning::kCpuTileScores / pass.width, tuning::kCpuLongestSpan);
    return pass;
  }

  // Writes the whole rows, and leaves the States of the cut ones.
  void take_span(int64_t index) const {
    const Entries& entries = cuts_.pass.entries;
    const Span span = find_span(entries, index);
    cuts_.first_rows[index] = entries.first_row(span);
    Tile tile(cuts_.pass, scores_, {span.begin.entry, span.end.entry});
    for_each_piece(index, span, [&](const Range& piece, Cell* cut) {
      tile.spread(piece, [&](int64_t feature) {
        // It may pass over a NaN, which spoils the sum.
        const auto larger = [](Float a, Float b) { return greater(a, b); };
        const Strip maxima = tile.fold(piece, feature, kLowest<Float>, larger);
        if (cut != nullptr) keep(maxima, feature, &State::max, cut);
        return maxima;
      });
    });
    tile.exponentiate();
    for_each_piece(index, span, [&](const Range& piece, Cell* cut) {
      tile.spread(piece, [&](int64_t feature) {
        const Strip sums = tile.fold(piece, feature, 0, std::plus());
        if (cut != nullptr) keep(sums, feature, &State::sum, cut);
        return scales_of(sums);
      });
    });
    const int64_t first_whole = span.begin.row + (cuts_.first_rows[index].is_cut() ? 1 : 0);
    const Range whole{entries.offsets.start_of(first_whole),
                      entries.offsets.start_of(span.end.row)};
    tile.write(piece_of(whole, span), out_);
  }

  // Calls visit(a row's entries in the span, where its States go or null if it is whole).
  void for_each_piece(int64_t index, const Span& span, const auto& visit) const {
    const Offsets offsets = cuts_.pass.entries.offsets;
    const int64_t cut_row = cuts_.first_rows[index].is_cut() ? span.begin.row : -1;
    for (int64_t row = span.begin.row; row <= span.end.row; ++row) {
      Cell* cut = row == cut_row ? cuts_.opening(index) : nullptr;
      if (row == span.end.row) cut = cuts_.tail(index);
      const Range piece = piece_of(row < offsets.rows ? offsets.of(row) : Range{}, span);
      if (piece.size() > 0 || cut != nullptr) visit(piece, cut);
    }
  }

  [[nodiscard]] int64_t features_from(int64_t feature) const {
    return std::min<int64_t>(cuts_.pass.width - feature, Tile::kStrip);
  }

  void keep(const Strip& strip, int64_t feature, Float State::* member, Cell* cells) const {
    for (int64_t f = 0; f < features_from(feature); ++f)
      cells[feature + f].at[0].*member = strip.at[f];
  }

  // Scores that are all -inf give 0.
  static Strip scales_of(Strip sums) {
#pragma GCC unroll 1
    for (Float& sum : sums.at) sum = pick(sum == 0, Float{0}, reciprocal(sum));
    return sums;
  }

  void write_cut_rows(int64_t index) const {
    const Span span = find_span(cuts_.pass.entries, index);
    if (cuts_.first_rows[index].is_cut()) write_piece(span.begin.row, span);
    if (span.end.row < cuts_.pass.entries.offsets.rows) write_piece(span.end.row, span);
  }

  void write_piece(int64_t row, const Span& span) const {
    const Range piece = piece_of(cuts_.pass.entries.offsets.of(row), span);
    // Then the row may not be cut, and has no normalizers.
    if (piece.size() <= 0) return;
    const Normalizer<Float>* normalizers = cuts_.out + row * cuts_.pass.width;
    Tile tile(cuts_.pass, scores_, piece);
    const auto spread = [&](Float Normalizer<Float>::* member) {
      tile.spread(piece, [&](int64_t feature) {
        Strip strip{};
        for (int64_t f = 0; f < features_from(feature); ++f)
          strip.at[f] = normalizers[feature + f].*member;
        return strip;
      });
    };
    spread(&Normalizer<Float>::max);
    tile.exponentiate();
    spread(&Normalizer<Float>::scale);
    tile.write(piece, out_);
  }

  const T* scores_;
  T* out_;
  Reduce<Exponentials<T>> cuts_;
};

}  // namespace torch_ext::ops::cpu
