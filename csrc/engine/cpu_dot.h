// One span of the dot pass on a CPU. Its pass has sources.
#pragma once

#include <cstdint>
#include <memory>

#include "core/simd.h"
#include "engine/cpu_staged.h"
#include "engine/cpu_widen.h"

namespace torch_ext::ops::cpu {

// N features of an entry's head from `first` on, as a message sees them.
template <typename T, int N, typename Vectors>
struct EntryPart {
  const Entry<T>& whole;
  int first;

  auto of_row(const auto* x) const { return widen<N>(Vectors{}, whole.of_row(x) + first); }
  auto of_source(const auto* x) const { return widen<N>(Vectors{}, whole.of_source(x) + first); }
  [[nodiscard]] uint32_t id() const { return whole.id(); }
};

template <typename Vectors, typename T>
Accumulator<T> dot_head(const auto& message, const Entry<T>& entry) {
  return sum_in_parts<Accumulator<T>>(entry.shape.head_width, [&]<int N>(int first, Count<N>) {
    const EntryPart<T, N, Vectors> part{entry, first};
    return message.terms(part, message.load(part), message.load_row(part));
  });
}

// Not inlined, so that its short loops have the registers to themselves.
template <Rows Kind, bool MayHaveIds = true, typename Message, typename T>
[[gnu::noinline]] void dot_rows(const Reader<Message>& reader, const StagedSources& staged,
                                const Span& span, T* out) {
  with_wide_vectors<kMultipliesExactly<T>>([&reader, staged, span,
                                            out]<typename Vectors>(Vectors copy) {
    const Message message = reader.message;
    Entries entries = reader.entries;
    if (!MayHaveIds) entries.ids = {};
    const Shape shape = reader.template shape_as<Kind>();
    for (int64_t row = span.begin.row; row <= span.end.row && row < entries.offsets.rows; ++row) {
      const Range piece = piece_of(entries.offsets.of(row), span);
      for (int64_t position = piece.begin; position < piece.end; ++position) {
        const uint32_t* source = staged.sources + (position - staged.first);
        message.load(Entry<T, true>{shape, row, source[tuning::kCpuAhead], position});
        for (Entry<T> entry{shape, row, *source, entries.id(position)}; entry.head < shape.heads;
             ++entry.head) {
          narrow(copy, {dot_head<Vectors>(message, entry)}, out + entry.cell());
        }
      }
    }
  });
}

template <typename Message, typename T>
void dot_span(const Message& message, const Pass& pass, int64_t index, T* out) {
  static_assert(tuning::kCpuAhead <= tuning::kCpuStripAhead);
  const Reader<Message> reader(message, pass);
  const Span span = find_span(pass.entries, index);
  std::unique_ptr<uint32_t[]> copy;
  const StagedSources staged(pass.entries, span, copy);
  staged.check(span);
  if (pass.width == 1) return dot_rows<Rows::kOneFeature>(reader, staged, span, out);
  // On narrow rows, asking each entry for its id costs a tenth.
  if (pass.heads == 1 && pass.entries.ids.data == nullptr)
    return dot_rows<Rows::kOneHead, false>(reader, staged, span, out);
  if (pass.heads == 1) return dot_rows<Rows::kOneHead>(reader, staged, span, out);
  dot_rows<Rows::kAny>(reader, staged, span, out);
}

}  // namespace torch_ext::ops::cpu
