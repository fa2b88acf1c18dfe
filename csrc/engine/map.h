// The map pass on a GPU.
#pragma once

#include "engine/lane_entry.h"
#include "engine/messages.h"
#include "engine/walk.h"

namespace torch_ext::ops {

// Neighbouring groups take neighbouring entries, so that stores coalesce however narrow a row is.
template <int N, typename Message, typename T = typename Message::Element>
__global__ void __launch_bounds__(kWalkBlock, tuning::blocks_per_sm<T, N>(false))
    map_kernel(TORCH_EXT_GRID_CONSTANT const Pass pass,
               TORCH_EXT_GRID_CONSTANT const Message message, T* all_out, const Groups groups,
               const Divisor spans, const Divisor head_width) {
  for_each_tile(
      pass.entries, groups, spans, [&](const Tile& tile, int64_t first_row, int64_t part) {
        if (groups.pack(part) * N >= pass.width) return;
        const auto feature = static_cast<uint32_t>(groups.pack(part) * N);
        const LanePlace place{pass,      feature,           head_width.divide(feature),
                              first_row, tile.first_source, tile.first_id};
        const RowsFrom out(all_out + tile.first_id * pass.width + feature, pass.width);
        for (int first = groups.own(); first < tile.count; first += groups.count() * kRun) {
          const auto slot = [&](int k) { return first + k * groups.count(); };
          const auto entry = [&](int k) {
            return LaneEntry<T, N>(place, Mark::row(tile.marks[slot(k)]), tile.sources[slot(k)],
                                   tile.ids[slot(k)]);
          };
          decltype(message.load(entry(0))) loaded[kRun];
          TORCH_EXT_UNROLL
          for (int k = 0; k < kRun; ++k) loaded[k] = message.load(entry(k));
          Pack<T, N> values[kRun];
          TORCH_EXT_UNROLL
          for (int k = 0; k < kRun; ++k) {
            const auto terms = message.terms(entry(k), loaded[k]);
            TORCH_EXT_UNROLL
            for (int f = 0; f < N; ++f) values[k].at[f] = static_cast<T>(terms(f));
          }
          TORCH_EXT_UNROLL
          for (int k = 0; k < kRun; ++k) {
            if (slot(k) < tile.count) store_pack(out[tile.ids[slot(k)]], values[k]);
          }
        }
      });
  if (!pass.has_checked_offsets) check_offsets(pass.entries.offsets);
  zero_strays(pass.entries, pass.width, all_out);
}

}  // namespace torch_ext::ops
