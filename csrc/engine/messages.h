// What an entry contributes to a pass. A message is a small struct of pointers, with
//
//   Element                 the type of its tensors
//   load(entry)             what it needs of the entry. A GPU starts a run of these at once.
//   terms(entry, loaded)    a function from a feature's number to its term
//
// A GPU lane has a few features of a head and a CPU all of them, so features count from the first
// of those. An `entry` offers
//
//   of_source(x), of_row(x), of_id(x)        its features in a [sources, rows or entries, width]
//   once_of_id(x)                            of_id, for a tensor that is not worth a cache
//   head_of_source(x), head_of_row(x), ...   its head's number in a [..., heads]
//   weight()                                 the same for the message's `weights`, or 1 if null;
//                                            or in a reduction, from its weights_of(sources)
//   id()
//   of_feature(x), cell()                    its part of a [width]; its place in [entries, heads]
//
// The dot pass also asks for load_row(entry), which it keeps while the row lasts and passes to
// terms() last. In a reduction, of_row and head_of_row cost a GPU time, so a message that uses them
// says kReadsRow.
//
// A reduction's message that has a pointer `per_entry` also has emit(entry, loaded), which is like
// terms(). Those are written there as by a map, unless it is null, which saves a second pass.
// `per_head` and emit_head(loaded) do the same with one number for each head.
//
// A reducer that works by head (reducers.h) takes a message with these steps after load():
//
//   products(loaded)             like terms(), and summed over the head. Only with kSumsOverHead
//   weigh(loaded, sum, extras)   what the steps after it get in place of `loaded`. The extras are
//                                load_extras(entry) if it has_extras(), and otherwise {}
//   head(loaded)                 the reducer's Head for this entry alone
//
// Such a message names the type of that Sum, and says in kPacksPerEntry how many loads an entry has
// beside those of its row. It emits only if it has extras.
//
// kIsLean says that a message only multiplies, which leaves registers for more warps, and
// kIsHeavy that it holds three tensors' features and needs more of them.
#pragma once

#include <cstdint>

#include "engine/reducers.h"
#include "torch_ext/kernel/dispatch.h"
#include "torch_ext/kernel/pack.h"

namespace torch_ext::ops {

template <typename Message>
concept ReadsRow = Message::kReadsRow;

template <typename Message>
concept SumsOverHead = Message::kSumsOverHead;

template <typename Message>
concept IsHeavy = Message::kIsHeavy;

template <typename Message>
concept HasWeights = requires(Message message) { message.weights; };

template <typename Message>
concept WeighsSources = requires(Message message) { message.weights_of(Pack<uint32_t, 1>{}); };

template <typename Message>
concept Emits = requires(Message message) { message.per_entry; };

template <typename Message>
concept EmitsHead = requires(Message message) { message.per_head; };

// For load() to return two things.
template <typename First, typename Second>
struct Both {
  First first;
  Second second;
};

template <typename First, typename Second>
TORCH_EXT_HOST_DEVICE Both<First, Second> both(const First& first, const Second& second) {
  return {first, second};
}

// x[source, f]
template <typename T>
struct Source {
  using Element = T;

  const T* x;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_source(x); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& source) const {
    return [source](int f) -> Accumulator<T> { return source[f]; };
  }
};

// weights[id, head] * x[source, f]
template <typename T>
struct WeightedSource {
  using Element = T;
  static constexpr bool kIsLean = true;

  const T* x;
  const T* weights;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_source(x); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& entry, const auto& source) const {
    return [source, weight = entry.weight()](int f) { return weight * source[f]; };
  }
};

// by_source[source, f] + sign * by_row[row, f]
template <typename T>
struct SourcePlusRow {
  using Element = T;

  const T* by_source;
  const T* by_row;
  Accumulator<T> sign;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_source(by_source); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& entry, const auto& source) const {
    return [source, row = entry.of_row(by_row), factor = sign](int f) {
      return source[f] + factor * row[f];
    };
  }
};

}  // namespace torch_ext::ops
