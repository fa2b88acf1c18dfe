#include "ops/csr/kernel.h"

#include "core/warp.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

// Loads that a thread keeps in flight.
using EntryTiles = Tiles<4>;

__global__ void survey_kernel(const CellList cells, Survey* total) {
  Survey own;
  EntryTiles::for_each(cells.count, [&](int64_t i) { own.merge(cells.survey(i)); });
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    own.merge(shuffle(own, lane_id() ^ distance));
  }
  if (lane_id() != 0) return;
  const auto word = [](int64_t& field) { return reinterpret_cast<unsigned long long*>(&field); };
  atomicMax(word(total->from_first_outside), own.from_first_outside);
  atomicAdd(word(total->descents), own.descents);
  atomicAdd(word(total->distinct), own.distinct);
  atomicAdd(word(total->distinct_on_diagonal), own.distinct_on_diagonal);
}

template <typename Keys>
__global__ void keys_kernel(const Keys keys, const KeyArray out) {
  EntryTiles::for_each(out.count, [&](int64_t i) { out.keys[i] = keys(i, out.format); });
}

template <typename Keys>
void make_keys(const Keys& keys, const KeyArray& out, StreamHandle stream) {
  launch(keys_kernel<Keys>, EntryTiles::policy(out.count), stream, keys, out);
}

__global__ void split_kernel(const SplitArgs args) {
  EntryTiles::for_each(args.sorted.count, [&](int64_t i) { args.split(i); });
}

}  // namespace

void launch_survey(const CellList& cells, Survey* total, StreamHandle stream) {
  launch(survey_kernel, EntryTiles::policy(cells.count).resident(), stream, cells, total);
}

void launch_cell_keys(const CellKeys& keys, const KeyArray& out, StreamHandle stream) {
  make_keys(keys, out, stream);
}

void launch_edge_keys(const EdgeKeys& keys, const KeyArray& out, StreamHandle stream) {
  make_keys(keys, out, stream);
}

void launch_transposed_keys(const TransposedKeys& keys, const KeyArray& out, StreamHandle stream) {
  make_keys(keys, out, stream);
}

void launch_split_keys(const SplitArgs& args, StreamHandle stream) {
  launch(split_kernel, EntryTiles::policy(args.sorted.count), stream, args);
}

}  // namespace torch_ext::ops
