// How a CPU thread finds a span and goes through its entries.
#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/cpu_entry.h"
#include "engine/messages.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops::cpu {

inline Span find_span(const Entries& entries, int64_t index) {
  const auto cursor = [&](int64_t point) {
    const auto [first, last] = entries.rows_near(point);
    const auto is_finished = [&](int64_t row) { return entries.finish_of(row) <= point; };
    return entries.cursor(partition_point(first, last, is_finished), point);
  };
  return {cursor(index * entries.span_length), cursor((index + 1) * entries.span_length)};
}

// The entries of a row that are in the span.
inline Range piece_of(const Range& row, const Span& span) {
  return {std::max(row.begin, span.begin.entry), std::min(row.end, span.end.entry)};
}

// Loops for the first two are compiled apart: on narrow rows, setting one up is most of its cost.
enum class Rows : uint8_t { kOneFeature, kOneHead, kAny };

// A message, and what it needs of a pass. Loops keep a copy, which stores cannot alias.
template <typename Message>
struct Reader {
  using T = typename Message::Element;

  Message message;
  Entries entries;
  Shape shape;

  Reader(const Message& message, const Pass& pass)
      : message(message),
        entries(pass.entries),
        shape{pass.width, pass.heads, static_cast<int>(pass.head_width)} {}

  // With what the kind fixes as constants.
  template <Rows Kind>
  [[nodiscard]] Shape shape_as() const {
    if (Kind == Rows::kOneFeature) return {1, 1, 1};
    return Kind == Rows::kOneHead ? Shape{shape.head_width, 1, shape.head_width} : shape;
  }

  // Calls visit(entry) on each head of each of these entries of a row.
  template <Rows Kind, typename Visit>
  void for_each(int64_t row, const Range& piece, const Visit& visit) const {
    const Shape own = shape_as<Kind>();
    for (int64_t position = piece.begin; position < piece.end; ++position) {
      if constexpr (Kind != Rows::kOneFeature) prefetch(row, position + tuning::kCpuAhead);
      Entry<T> entry{own, row, entries.source(position), entries.id(position)};
      if constexpr (WeighsSources<Message>) {
        entry.own_weight = message.weights_of(Pack<int64_t, 1>{entry.source}).at[0];
      }
      for (; entry.head < own.heads; ++entry.head) {
        if constexpr (HasWeights<Message>) {
          if (message.weights != nullptr) entry.own_weight = entry.head_of_id(message.weights);
        }
        visit(entry);
      }
    }
  }

  template <Rows Kind, typename Visit>
  void for_each_in_span(int64_t index, const Visit& visit) const {
    const Span span = find_span(entries, index);
    for (int64_t row = span.begin.row; row <= span.end.row && row < entries.offsets.rows; ++row) {
      for_each<Kind>(row, piece_of(entries.offsets.of(row), span), visit);
    }
  }

  // Memory that is read in order needs no help.
  void prefetch(int64_t row, int64_t position) const {
    if (entries.sources.data == nullptr || position >= entries.offsets.entries) return;
    // Unchecked, since the entry may be in no row.
    const int64_t source = std::clamp<int64_t>(entries.sources[position], 0, entries.source_count);
    message.load(Entry<T, true>{shape, row, source, position});
  }
};

}  // namespace torch_ext::ops::cpu
