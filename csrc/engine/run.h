// How a lane of the reduce pass loads a run of entries, so that every load is under way before the
// first is needed.
#pragma once

#include <utility>

#include "engine/lane_entry.h"
#include "engine/messages.h"
#include "engine/walk.h"

namespace torch_ext::ops {

// A lane's features. One without any repeats others, and writes nothing.
struct Lane {
  uint32_t feature;
  uint32_t head;
  bool writes;
  // A head has this many features' worth of lanes: its own, or more if a message sums over it.
  int head_room = 0;
  int within_head = 0;

  template <bool HasRoom>
  __device__ static Lane at(int64_t slot, const Pass& pass, const Divisor& head_room) {
    if constexpr (HasRoom) {
      const int64_t any_head = head_room.divide(slot);
      const auto within = static_cast<int>(slot - any_head * head_room.value());
      const auto head = static_cast<uint32_t>(lesser(any_head, pass.heads - 1));
      const bool is_inside = within < pass.head_width;
      return {static_cast<uint32_t>(head * pass.head_width + (is_inside ? within : 0)), head,
              is_inside && any_head < pass.heads, static_cast<int>(head_room.value()), within};
    } else {
      const bool writes = slot < pass.width;
      const uint32_t feature = writes ? static_cast<uint32_t>(slot) : 0;
      return {feature, head_room.divide(feature), writes};
    }
  }
};

// With one head, all lanes want the same weights, so the warp loads a tile's together.
template <typename Message>
struct StagedWeights {
  using T = typename Message::Element;
  using Weight = Accumulator<T>;

  const Message& message;
  bool are_given = false;

  __device__ StagedWeights(const Message& message, [[maybe_unused]] const Pass& pass)
      : message(message) {
    if constexpr (HasWeights<Message>) are_given = message.weights != nullptr && pass.heads == 1;
  }

  __device__ static Weight* of_this_warp() {
    __shared__ Pack<Weight, kTileSize> of_each_warp[kWarpsPerBlock];
    return of_each_warp[threadIdx.x / kLanes].at;
  }

  __device__ void operator()([[maybe_unused]] int64_t first_id, [[maybe_unused]] const Share& ids,
                             [[maybe_unused]] const Share& sources) const {
    if constexpr (WeighsSources<Message>) {
      stage(of_this_warp(), message.weights_of(sources));
    } else if constexpr (HasWeights<Message>) {
      auto weights = Pack<Weight, kRun>::of(1);
      if (are_given) {
        const RowsFrom<const T> all(message.weights + first_id, 1);
        TORCH_EXT_UNROLL
        for (int k = 0; k < kRun; ++k) weights.at[k] = load_read_only(all[ids.at[k]]);
      }
      stage(of_this_warp(), weights);
    }
  }
};

// The Length entries of a tile from `first`.
template <int N, typename Message, int Length>
struct RunEntries {
  using T = typename Message::Element;
  using Entry = LaneEntry<T, N, ReadsRow<Message> ? Access::kLoad : Access::kLoadWithoutRow>;
  using Loaded = decltype(std::declval<Message>().load(std::declval<Entry>()));
  static constexpr int kLength = Length;

  LanePlace place;
  Pack<uint32_t, Length> sources;
  Pack<uint32_t, Length> ids;
  Pack<uint16_t, Length> marks;
  Pack<Accumulator<T>, Length> weights{};

  __device__ RunEntries(const Pass& pass, const Lane& lane, int64_t first_row, const Tile& tile,
                        int first)
      : place{pass, lane.feature, lane.head, first_row, tile.first_source, tile.first_id},
        sources(load_run<Length>(tile.sources + first)),
        ids(load_run<Length>(tile.ids + first)),
        marks(load_run<Length>(tile.marks + first)) {}

  __device__ Entry operator[](int k) const {
    return {place, Mark::row(marks.at[k]), sources.at[k], ids.at[k], weights.at[k]};
  }

  // Of the first `count` entries. The rest are past the tile's end.
  template <typename Each>
  __device__ void emit([[maybe_unused]] const Message& message,
                       [[maybe_unused]] const Each (&loaded)[Length],
                       [[maybe_unused]] int count) const {
    if constexpr (Emits<Message>) {
      const int rows = message.per_entry != nullptr ? count : 0;
      TORCH_EXT_UNROLL
      for (int k = 0; k < Length; ++k) {
        if (k < rows) (*this)[k].store(message.per_entry, message.emit((*this)[k], loaded[k]));
      }
    }
    if constexpr (EmitsHead<Message>) {
      if (message.per_head == nullptr) return;
      const int heads = place.feature == place.head * place.pass.head_width ? count : 0;
      TORCH_EXT_UNROLL
      for (int k = 0; k < Length; ++k) {
        if (k < heads) (*this)[k].store_head(message.per_head, message.emit_head(loaded[k]));
      }
    }
  }
};

template <int N, typename Message>
struct PlainRun : RunEntries<N, Message, kRun> {
  typename PlainRun::Loaded loaded[kRun];

  __device__ PlainRun(const Message& message, const Pass& pass, const Lane& lane, int64_t first_row,
                      const Tile& tile, int first)
      : RunEntries<N, Message, kRun>(pass, lane, first_row, tile, first) {
    TORCH_EXT_UNROLL
    for (int k = 0; k < kRun; ++k) loaded[k] = message.load((*this)[k]);
    if constexpr (WeighsSources<Message>) {
      this->weights = load_run(StagedWeights<Message>::of_this_warp() + first);
    } else if constexpr (HasWeights<Message>) {
      if (pass.heads == 1 || message.weights == nullptr) {
        this->weights = load_run(StagedWeights<Message>::of_this_warp() + first);
      } else {
        TORCH_EXT_UNROLL
        for (int k = 0; k < kRun; ++k) this->weights.at[k] = (*this)[k].head_of_id(message.weights);
      }
    }
    this->emit(message, loaded, lane.writes ? tile.count - first : 0);
  }
};

template <typename Message>
inline constexpr int kRunByHead = tuning::by_head<Message>().run;

// For a reducer that works by head.
template <int N, typename Message, int Length = kRunByHead<Message>>
struct RunByHead : RunEntries<N, Message, Length> {
  using Base = RunEntries<N, Message, Length>;
  using Sum = typename Message::Sum;

  decltype(std::declval<Message>().weigh(std::declval<typename Base::Entry>(),
                                         std::declval<typename Base::Loaded>(),
                                         Sum{})) loaded[Length];

  __device__ RunByHead(const Message& message, const Pass& pass, const Lane& lane,
                       int64_t first_row, const Tile& tile, int first)
      : Base(pass, lane, first_row, tile, first) {
    typename Base::Loaded own[Length];
    Sum sums[Length]{};
    if constexpr (SumsOverHead<Message>) {
      sum_over_head(message, lane, own, sums);
    } else {
      TORCH_EXT_UNROLL
      for (int k = 0; k < Length; ++k) own[k] = message.load((*this)[k]);
    }
    TORCH_EXT_UNROLL
    for (int k = 0; k < Length; ++k) loaded[k] = message.weigh((*this)[k], own[k], sums[k]);
    this->emit(message, loaded, lane.writes ? tile.count - first : 0);
  }

 private:
  // Each warp that has part of a wide head sums all of it. Its own part comes last, and so stays in
  // registers.
  __device__ void sum_over_head(const Message& message, const Lane& lane,
                                typename Base::Loaded (&own)[Length], Sum (&sums)[Length]) {
    const auto head_width = static_cast<int>(this->place.pass.head_width);
    const int part = lesser(lane.head_room, kLanes * N);
    int within = lane.within_head;
    int left = lane.head_room;
    TORCH_EXT_UNROLL_BY(1)
    do {
      within += within + part < lane.head_room ? part : part - lane.head_room;
      const bool is_inside = within < head_width;
      this->place.feature = lane.head * head_width + (is_inside ? within : 0);
      TORCH_EXT_UNROLL
      for (int k = 0; k < Length; ++k) own[k] = message.load((*this)[k]);
      TORCH_EXT_UNROLL
      for (int k = 0; k < Length; ++k) {
        const auto products = message.products(own[k]);
        Sum sum = sums[k];
        TORCH_EXT_UNROLL
        for (int f = 0; f < N; ++f) sum = sum + products(f);
        if (is_inside) sums[k] = sum;
      }
    } while ((left -= part) > 0);
    TORCH_EXT_UNROLL_BY(1)
    for (int distance = part / N / 2; distance > 0; distance /= 2) {
      TORCH_EXT_UNROLL
      for (Sum& sum : sums) sum = sum + shuffle(sum, lane_id() ^ distance);
    }
  }
};

template <int N, typename Message, typename Reducer>
struct RunFor {
  using Type = PlainRun<N, Message>;
};

template <int N, typename Message, ByHead Reducer>
struct RunFor<N, Message, Reducer> {
  using Type = RunByHead<N, Message>;
};

}  // namespace torch_ext::ops
