// The passes of pass.h on a CPU: the same spans, one at a time on each thread.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/parallel.h"
#include "core/simd.h"
#include "engine/cpu_entry.h"
#include "engine/cuts.h"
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

  // Calls visit(entry) on each head of each of these entries of a row.
  template <Rows Kind, typename Visit>
  void for_each(int64_t row, const Range& piece, const Visit& visit) const {
    const Shape own = Kind == Rows::kOneFeature ? Shape{1, 1, 1}
                      : Kind == Rows::kOneHead  ? Shape{shape.head_width, 1, shape.head_width}
                                                : shape;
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

 private:
  // Memory that is read in order needs no help.
  void prefetch(int64_t row, int64_t position) const {
    if (entries.sources.data == nullptr || position >= entries.offsets.entries) return;
    // Unchecked, since the entry may be in no row.
    const int64_t source = std::clamp<int64_t>(entries.sources[position], 0, entries.source_count);
    message.load(Entry<T, true>{shape, row, source, position});
  }
};

template <typename Message, typename Reducer>
void fold(const Reader<Message>& reader, const Reducer reducer, int64_t row, const Range& piece,
          Partial<Reducer>* __restrict cells) {
  const Message& message = reader.message;
  // `own` are the cells of the entry's head.
  const auto add = [&](const auto& entry, Partial<Reducer>* __restrict own) {
    const auto loaded = message.load(entry);
    if constexpr (Emits<Message>) {
      if (message.per_entry != nullptr) entry.store(message.per_entry, message.emit(entry, loaded));
    }
    const auto terms = message.terms(entry, loaded);
    HeadOf<Reducer> head = head_of(reducer, message, entry, loaded);
    const auto merge = meet<Reducer>(own->head(), head);
    for (int f = 0; f < entry.shape.head_width; ++f) {
      own[f].head() = head;
      own[f].at[0] = merge(own[f].at[0], reducer.lift(terms(f), entry.id()));
    }
  };
  auto only = Partial<Reducer>::identity();
  if (reader.shape.width == 1) {
    reader.template for_each<Rows::kOneFeature>(row, piece,
                                                [&](const auto& entry) { add(entry, &only); });
    *cells = only;
    return;
  }
  std::fill_n(cells, reader.shape.width, only);
  const auto add_to_head = [&](const auto& entry) {
    add(entry, cells + entry.head * entry.shape.head_width);
  };
  if (reader.shape.heads == 1) {
    reader.template for_each<Rows::kOneHead>(row, piece, add_to_head);
  } else {
    reader.template for_each<Rows::kAny>(row, piece, add_to_head);
  }
}

template <typename Message, typename Reducer>
void reduce_span(const Reduce<Reducer>& args, const Message& message, int64_t index) {
  const Reader<Message> reader(message, args.pass);
  const Reducer reducer = args.reducer;
  const Offsets& offsets = reader.entries.offsets;
  const int64_t width = reader.shape.width;
  const Span span = find_span(reader.entries, index);
  args.first_rows[index] = reader.entries.first_row(span);
  const int64_t cut_row = args.first_rows[index].is_cut() ? span.begin.row : -1;
  // Free until the last row needs it.
  Partial<Reducer>* tail = args.tail(index);
  for (int64_t row = span.begin.row; row <= span.end.row; ++row) {
    const Range range = row < offsets.rows ? offsets.of(row) : Range{};
    fold(reader, reducer, row, piece_of(range, span), row == cut_row ? args.opening(index) : tail);
    if (row == cut_row || row == span.end.row) continue;
    auto* out = args.out + row * width;
    if (range.size() == 0) {
      for (int64_t f = 0; f < width; ++f)
        out[f] = Partial<Reducer>::of_empty_row(reducer, {row, f});
    } else {
      for (int64_t f = 0; f < width; ++f)
        out[f] = tail[f].finish(reducer, 0, {row, f}, range.size());
    }
  }
}

struct Engine {
  Workspace& workspace;

  // A job has a dtype, and run_as<T>(pass, engine).
  template <typename Job>
  void run(const Job& job, const Pass& pass) const {
    TORCH_EXT_DISPATCH_FLOAT(job.dtype, T, job.template run_as<T>(pass, *this));
  }

  template <typename Message, typename Reducer>
  void reduce(Pass pass, const Message& message, const Reducer& reducer,
              typename Reducer::Out* out) const {
    if (pass.entries.offsets.rows == 0) return;
    plan<Message>(pass);
    const Reduce<Reducer> args(pass, reducer, out, workspace);
    for_each_span(pass, [&](int64_t span) { reduce_span(args, message, span); });
    for_each_feature(args.bundles(), pass.width,
                     [&](int64_t bundle, int64_t feature) { args.merge_bundle(bundle, feature); });
    for_each_feature(args.spans, pass.width,
                     [&](int64_t span, int64_t feature) { args.join_cut_row(span, feature); });
    if constexpr (Emits<Message>) {
      if (message.per_entry != nullptr) zero_strays(pass.entries, pass.width, message.per_entry);
    }
  }

  template <typename Message, typename T>
  void map(Pass pass, const Message& message, T* out) const {
    plan<Message>(pass);
    for_each_span(pass, [&](int64_t span) {
      const Reader<Message> reader(message, pass);
      const auto write = [&reader, out](const Entry<T>& entry) {
        entry.store(out, reader.message.terms(entry, reader.message.load(entry)));
      };
      if (pass.width == 1) {
        reader.template for_each_in_span<Rows::kOneFeature>(span, write);
      } else if (pass.heads == 1) {
        reader.template for_each_in_span<Rows::kOneHead>(span, write);
      } else {
        reader.template for_each_in_span<Rows::kAny>(span, write);
      }
    });
    zero_strays(pass.entries, pass.width, out);
  }

  template <typename Message, typename T>
  void dot(Pass pass, const Message& message, T* out) const {
    plan<Message>(pass);
    for_each_span(pass, [&](int64_t span) {
      const Reader<Message> reader(message, pass);
      const Message& own = reader.message;
      reader.template for_each_in_span<Rows::kAny>(span, [&own, out](const Entry<T>& entry) {
        const auto terms = own.terms(entry, own.load(entry), own.load_row(entry));
        out[entry.own_id * entry.shape.heads + entry.head] =
            static_cast<T>(sum_of<Accumulator<T>>(entry.shape.head_width, terms));
      });
    });
    zero_strays(pass.entries, pass.heads, out);
  }

  template <typename Step>
  void for_each_head(const Pass& pass, const Step& step) const {
    const WholeHead lanes{static_cast<int>(pass.head_width)};
    parallel_for(pass.entries.offsets.rows, ceil_div(kStreamingGrain, pass.width),
                 [&](int64_t begin, int64_t end) {
                   with_wide_vectors([&, own = step] {
                     for (int64_t row = begin; row < end; ++row) {
                       for (int64_t head = 0; head < pass.heads; ++head)
                         own(row * pass.heads + head, head, lanes);
                     }
                   });
                 });
  }

 private:
  template <typename Message>
  static void plan(Pass& pass) {
    const int64_t row_bytes = pass.width * int64_t{sizeof(typename Message::Element)};
    pass.entries.span_length = std::clamp(tuning::kCpuSpanBytes / row_bytes,
                                          tuning::kCpuShortestSpan, tuning::kCpuLongestSpan);
  }

  template <typename Run>
  static void for_each_span(const Pass& pass, const Run& run) {
    parallel_for(pass.entries.spans(), 1, [&](int64_t begin, int64_t end) {
      with_wide_vectors([&] {
        for (int64_t span = begin; span < end; ++span) run(span);
      });
    });
  }

  template <typename Run>
  static void for_each_feature(int64_t count, int64_t width, const Run& run) {
    parallel_for(count, ceil_div(tuning::kCpuJoinGrain, width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        for (int64_t feature = 0; feature < width; ++feature) run(i, feature);
      }
    });
  }

  template <typename T>
  static void zero_strays(const Entries& entries, int64_t width, T* out) {
    for (int64_t i = 0, count = entries.stray_count(); i < count; ++i) {
      std::fill_n(out + entries.id(entries.stray(i)) * width, width, static_cast<T>(0.0F));
    }
  }
};

}  // namespace torch_ext::ops::cpu
