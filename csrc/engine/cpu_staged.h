// A span's sources and weights on a CPU, in one form, so that loops over them need not ask which.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <numeric>

#include "engine/cpu_reader.h"
#include "engine/partial.h"

namespace torch_ext::ops::cpu {

// Loops keep a copy of these two, which stores cannot alias.

struct StagedSources {
  const Entries* given;
  uint32_t source_count;
  // The position of the first.
  int64_t first;
  // Unchecked, and with kCpuStripAhead more after the last. In a pass without sources they count
  // from the first entry, since its position may not fit.
  const uint32_t* sources;

  // Where they are not in that form already, `copy` receives them. One out of range stays so.
  StagedSources(const Entries& entries, const Span& span, std::unique_ptr<uint32_t[]>& copy)
      : given(&entries),
        source_count(static_cast<uint32_t>(entries.source_count)),
        first(span.begin.entry) {
    const IndexArray all = entries.sources;
    const int64_t count = std::max<int64_t>(span.end.entry - first, 0);
    const int64_t room = count + tuning::kCpuStripAhead;
    if (all.data != nullptr && !all.is_int64 && entries.source_count <= INT32_MAX &&
        first + room <= entries.offsets.entries) {
      sources = static_cast<const uint32_t*>(all.data) + first;
      return;
    }
    copy = std::make_unique_for_overwrite<uint32_t[]>(room);
    if (all.data == nullptr) {
      std::iota(&copy[0], &copy[count], 0U);
      source_count = UINT32_MAX;
    } else {
      for (int64_t i = 0; i < count; ++i)
        copy[i] = static_cast<uint32_t>(std::min<uint64_t>(all[first + i], UINT32_MAX));
    }
    std::fill_n(&copy[count], tuning::kCpuStripAhead, 0);
    sources = copy.get();
  }

  void check(int64_t position) const {
    if (sources[position - first] >= source_count) [[unlikely]] {
      // This throws, and says what is wrong. The next line tells the compiler that it never
      // returns.
      static_cast<void>(given->source(position));
      std::terminate();
    }
  }

  void check(const Span& span) const {
    uint32_t largest = 0;
    for (int64_t i = 0; i < span.end.entry - first; ++i) largest = std::max(largest, sources[i]);
    if (largest < source_count) return;
    for (int64_t position = first; position < span.end.entry; ++position) check(position);
  }
};

template <typename Message>
struct StagedEntries : StagedSources {
  Message message;
  int width;
  const Accumulator<typename Message::Element>* weights;
};

// Copies what is not in that form already. The reader must outlive it.
template <typename Message>
class Stage {
  using T = typename Message::Element;
  using Weight = Accumulator<T>;

 public:
  Stage(const Reader<Message>& reader, const Span& span)
      : first_(span.begin.entry),
        count_(std::max<int64_t>(span.end.entry - first_, 0)),
        entries_{StagedSources(reader.entries, span, sources_), reader.message,
                 reader.shape.head_width, stage_weights(reader.message, reader.entries)} {
    if (reader.entries.sources.data == nullptr) entries_.message.x += first_ * entries_.width;
  }

  [[nodiscard]] const StagedEntries<Message>& entries() const { return entries_; }

 private:
  const Weight* stage_weights(const Message& message, const Entries& entries) {
    const auto stage = [&](const auto& weight_at) {
      weights_ = std::make_unique_for_overwrite<Weight[]>(count_);
      for (int64_t i = 0; i < count_; ++i) weights_[i] = weight_at(first_ + i);
      return weights_.get();
    };
    if constexpr (WeighsSources<Message>) {
      return stage([&](int64_t position) {
        return message.weights_of(Pack<int64_t, 1>{entries.source(position)}).at[0];
      });
    } else {
      if (message.weights == nullptr) return stage([](int64_t /*position*/) { return Weight{1}; });
      if (entries.ids.data != nullptr)
        return stage([&](int64_t position) { return message.weights[entries.id(position)]; });
      if constexpr (std::same_as<T, Weight>) {
        return message.weights + first_;
      } else {
        return stage([given = message.weights](int64_t position) { return given[position]; });
      }
    }
  }

  int64_t first_;
  int64_t count_;
  std::unique_ptr<uint32_t[]> sources_;
  std::unique_ptr<Weight[]> weights_;
  StagedEntries<Message> entries_;
};

}  // namespace torch_ext::ops::cpu
