// One span of the reduce pass on a CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/cpu_finish.h"
#include "engine/cpu_reader.h"
#include "engine/cpu_strips.h"
#include "engine/cuts.h"

namespace torch_ext::ops::cpu {

template <typename Message>
void emit([[maybe_unused]] const Message& message, [[maybe_unused]] const auto& entry,
          [[maybe_unused]] const auto& loaded) {
  if constexpr (Emits<Message>) {
    if (message.per_entry != nullptr) entry.store(message.per_entry, message.emit(entry, loaded));
  }
  if constexpr (EmitsHead<Message>) {
    if (message.per_head != nullptr) message.per_head[entry.cell()] = message.emit_head(loaded);
  }
}

// `own` are the cells of the entry's head.
template <typename Reducer>
void add_entry(const auto& message, const Reducer& reducer, const auto& entry,
               Partial<Reducer>* __restrict own) {
  const auto loaded = message.load(entry);
  emit(message, entry, loaded);
  const auto terms = message.terms(entry, loaded);
  for (int f = 0; f < entry.shape.head_width; ++f) {
    own[f].at[0] = Reducer::merge(own[f].at[0], reducer.lift(terms(f), entry.id()));
  }
}

template <typename Reducer>
Partial<Reducer> fold_one_feature(const auto& reader, const Reducer reducer, int64_t row,
                                  const Range& piece) {
  auto only = Partial<Reducer>::identity();
  reader.template for_each<Rows::kOneFeature>(
      row, piece, [&](const auto& entry) { add_entry(reader.message, reducer, entry, &only); });
  return only;
}

// Folds a piece of a row of several features into cells.
template <typename Reducer>
struct RowFolder {
  int64_t width;

  void fold(const auto& reader, const Reducer reducer, int64_t row, const Range& piece,
            Partial<Reducer>* __restrict cells) const {
    std::fill_n(cells, width, Partial<Reducer>::identity());
    const auto add = [&](const auto& entry) {
      add_entry(reader.message, reducer, entry, cells + entry.head * entry.shape.head_width);
    };
    if (reader.shape.heads == 1) {
      reader.template for_each<Rows::kOneHead>(row, piece, add);
    } else {
      reader.template for_each<Rows::kAny>(row, piece, add);
    }
  }
};

template <typename Reducer>
concept KeepsIds = requires(typename Reducer::State state) { state.id; };

// The terms are kept apart from the ids. Side by side, they would be stored one by one.
template <KeepsIds Reducer>
class RowFolder<Reducer> {
  using Term = typename Reducer::Term;

 public:
  explicit RowFolder(int64_t width) : terms_(width), ids_(width) {}

  void fold(const auto& reader, const Reducer reducer, int64_t row, const Range& piece,
            Partial<Reducer>* cells) {
    fold_apart(reader, reducer, row, piece);
    for (size_t f = 0; f < ids_.size(); ++f) cells[f].at[0] = {terms_[f], ids_[f]};
  }

  // Finishes a whole row that has entries, without the cells. On short rows that saves a third.
  void write(const auto& reader, const Reducer reducer, int64_t row, const Range& piece,
             OutOf<Reducer>* __restrict out) {
    fold_apart(reader, reducer, row, piece);
    for (int64_t f = 0, width = std::ssize(ids_); f < width; ++f) {
      Partial<Reducer> cell;
      cell.at[0] = {terms_[f], ids_[f]};
      out[f] = cell.finish(reducer, 0, {row, f}, piece.size());
    }
  }

 private:
  template <typename Message>
  void fold_apart(const Reader<Message>& reader, const Reducer reducer, int64_t row,
                  const Range& piece) {
    static_assert(!Emits<Message> && !EmitsHead<Message>);
    std::ranges::fill(terms_, Reducer::identity().term);
    std::ranges::fill(ids_, Reducer::identity().id);
    const auto add = [&](const auto& entry, Term* __restrict best, uint32_t* __restrict ids) {
      const auto terms = reader.message.terms(entry, reader.message.load(entry));
      for (int f = 0; f < entry.shape.head_width; ++f) {
        const auto state = Reducer::merge({best[f], ids[f]}, reducer.lift(terms(f), entry.id()));
        best[f] = state.term;
        ids[f] = state.id;
      }
    };
    reader.template for_each<Rows::kAny>(row, piece, [&](const auto& entry) {
      const int64_t first = entry.head * entry.shape.head_width;
      add(entry, &terms_[first], &ids_[first]);
    });
  }

  std::vector<Term> terms_;
  std::vector<uint32_t> ids_;
};

template <typename Message, typename Reducer>
void reduce_span(const Reduce<Reducer>& args, const Message& message, int64_t index) {
  const Reader<Message> reader(message, args.pass);
  const Reducer reducer = args.reducer;
  const Offsets& offsets = reader.entries.offsets;
  const int64_t width = reader.shape.width;
  const Span span = find_span(reader.entries, index);
  args.first_rows[index] = reader.entries.first_row(span);
  if constexpr (FoldsInStrips<Message, Reducer>) {
    if (suits_strips(args.pass)) return reduce_in_strips(args, reader, span, index);
  }
  const int64_t cut_row = args.first_rows[index].is_cut() ? span.begin.row : -1;
  RowFolder<Reducer> folder{width};
  // Free until the last row needs it.
  Partial<Reducer>* tail = args.tail(index);
  for (int64_t row = span.begin.row; row <= span.end.row; ++row) {
    const Range range = row < offsets.rows ? offsets.of(row) : Range{};
    const bool is_whole = row != cut_row && row != span.end.row;
    if constexpr (KeepsIds<Reducer>) {
      if (is_whole && width > 1 && range.size() > 0) {
        folder.write(reader, reducer, row, piece_of(range, span), args.out + row * width);
        continue;
      }
    }
    Partial<Reducer>* cells = row == cut_row ? args.opening(index) : tail;
    if (width == 1) {
      *cells = fold_one_feature(reader, reducer, row, piece_of(range, span));
    } else {
      folder.fold(reader, reducer, row, piece_of(range, span), cells);
    }
    if (is_whole) finish_row(AnyVectors{}, reducer, row, range.size(), tail, width, args.out);
  }
}

// A row's Heads are kept apart from its States, so that loops over features vectorise.
template <typename Message, ByHead Reducer>
void reduce_span(const Reduce<Reducer>& args, const Message& any_message, int64_t index) {
  using State = typename Reducer::State;
  const Reader<Message> reader(any_message, args.pass);
  const Message& message = reader.message;
  const Reducer reducer = args.reducer;
  const Offsets& offsets = reader.entries.offsets;
  const int head_width = reader.shape.head_width;
  std::vector<HeadOf<Reducer>> heads(reader.shape.heads);
  std::vector<State> states(reader.shape.width);

  const auto add = [&](const auto& entry) {
    const auto loaded = message.load(entry);
    typename Message::Sum sum{};
    if constexpr (SumsOverHead<Message>)
      sum = sum_of<decltype(sum)>(head_width, message.products(loaded));
    const auto weighed = message.weigh(loaded, sum, message.load_extras(entry));
    emit(message, entry, weighed);
    HeadOf<Reducer> head = message.head(weighed);
    const auto merge = Reducer::meet(heads[entry.head], head);
    heads[entry.head] = head;
    const auto terms = message.terms(entry, weighed);
    State* __restrict own = &states[entry.head * head_width];
    for (int f = 0; f < head_width; ++f) own[f] = merge(own[f], terms(f));
  };

  const Span span = find_span(reader.entries, index);
  args.first_rows[index] = reader.entries.first_row(span);
  const int64_t cut_row = args.first_rows[index].is_cut() ? span.begin.row : -1;
  for (int64_t row = span.begin.row; row <= span.end.row; ++row) {
    std::ranges::fill(heads, Reducer::no_head());
    std::ranges::fill(states, Reducer::identity());
    const Range range = row < offsets.rows ? offsets.of(row) : Range{};
    reader.template for_each<Rows::kAny>(row, piece_of(range, span), add);
    if (row == cut_row || row == span.end.row) {
      Partial<Reducer>* cells = row == cut_row ? args.opening(index) : args.tail(index);
      for (size_t f = 0; f < states.size(); ++f) cells[f] = {heads[f / head_width], {states[f]}};
      continue;
    }
    for (uint32_t head = 0; head < heads.size(); ++head) {
      const uint32_t first = head * head_width;
      reducer.write(heads[head], &states[first], HeadPart<0>{args.pass, row, head, first});
    }
  }
}

}  // namespace torch_ext::ops::cpu
