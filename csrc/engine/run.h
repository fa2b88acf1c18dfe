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

// For a reducer that works by head. Where a run IsInOneRow, that row is loaded once.
template <int N, typename Message, int Length, bool IsInOneRow>
struct RunByHead : RunEntries<N, Message, Length> {
  using Base = RunEntries<N, Message, Length>;
  using Loaded = typename Base::Loaded;
  using Sum = typename Message::Sum;

  decltype(std::declval<Message>().weigh(std::declval<Loaded>(), Sum{}, {})) loaded[Length];

  __device__ RunByHead(const Message& message, const Pass& pass, const Lane& lane,
                       int64_t first_row, const Tile& tile, int first)
      : Base(pass, lane, first_row, tile, first) {
    // Such a pass has sources, so they count from 0.
    this->place.first_source = 0;
    if constexpr (IsInOneRow) this->marks = Pack<uint16_t, Length>::of(this->marks.at[0]);
    Sum sums[Length]{};
    if constexpr (SumsOverHead<Message>) add_parts(message, lane, sums);
    Loaded own[Length];
    load(message, own);
    if constexpr (SumsOverHead<Message>) {
      const bool is_in_head = lane.within_head < static_cast<int>(pass.head_width);
      add_products(message, own, is_in_head && !adds_own_part(lane), sums);
      // The compiler would put off the loads that only later steps need.
      TORCH_EXT_UNROLL
      for (const Loaded& each : own) keep_in_registers(each);
      sum_over_lanes(lane.head_room / N, sums);
    }
    if (message.has_extras()) {
      this->place.head = only_here(lane.head);
      this->place.feature = only_here(lane.feature);
      TORCH_EXT_UNROLL
      for (int k = 0; k < Length; ++k)
        loaded[k] = message.weigh(own[k], sums[k], message.load_extras((*this)[k]));
      this->emit(message, loaded, lane.writes ? tile.count - first : 0);
    } else {
      TORCH_EXT_UNROLL
      for (int k = 0; k < Length; ++k) loaded[k] = message.weigh(own[k], sums[k], {});
    }
  }

 private:
  __device__ void load(const Message& message, Loaded (&own)[Length]) const {
    TORCH_EXT_UNROLL
    for (int k = 0; k < Length; ++k) own[k] = message.load((*this)[k]);
  }

  __device__ static void add_products(const Message& message, const Loaded (&own)[Length],
                                      bool is_in_head, Sum (&sums)[Length]) {
    TORCH_EXT_UNROLL
    for (int k = 0; k < Length; ++k) {
      const auto products = message.products(own[k]);
      Sum sum{};
      TORCH_EXT_UNROLL
      for (int f = 0; f < N; ++f) sum = sum + products(f);
      if (is_in_head) sums[k] = sums[k] + sum;
    }
  }

  // A head that is wider than a warp is in parts, and the warp of each part sums them all. To agree
  // to the bit they go in one order. Two parts have only one, so the warp's own can then come last.
  static constexpr int kPart = kLanes * N;
  __device__ static bool adds_own_part(const Lane& lane) { return lane.head_room > 2 * kPart; }

  __device__ void add_parts(const Message& message, const Lane& lane, Sum (&sums)[Length]) {
    if (lane.head_room <= kPart) return;
    const auto head_width = static_cast<int>(this->place.pass.head_width);
    TORCH_EXT_UNROLL_BY(1)
    for (int within = lane.within_head % kPart; within < lane.head_room; within += kPart) {
      if (within == lane.within_head && !adds_own_part(lane)) continue;
      this->place.feature = only_here(lane.head) * head_width + (within < head_width ? within : 0);
      Loaded others[Length];
      load(message, others);
      add_products(message, others, within < head_width, sums);
    }
    this->place.feature = lane.feature;
  }

  __device__ static void sum_over_lanes(int lanes, Sum (&sums)[Length]) {
    TORCH_EXT_UNROLL
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      if (distance >= lanes) continue;
      TORCH_EXT_UNROLL
      for (Sum& sum : sums) sum = sum + shuffle_xor(sum, distance);
    }
  }
};

}  // namespace torch_ext::ops
