// What the glue of this family shares: a graph to draw from, and a hop as tensors.
#pragma once

#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/pattern.h"
#include "ops/sampling/kernel.h"

namespace torch_ext::ops {

inline at::Tensor empty_longs(const at::Tensor& beside, c10::SymIntArrayRef shape) {
  return at::empty_symint(shape, beside.options().dtype(at::kLong));
}

// The keys that a hop drew, grouped by the row that drew them.
struct Drawn {
  at::Tensor starts;
  at::Tensor keys;
  at::Tensor entries;
  at::Tensor owners;

  [[nodiscard]] Count count() const {
    return {keys.numel(), starts.const_data_ptr<int64_t>() + starts.numel() - 1};
  }
};

struct Graph {
  Pattern pattern;
  c10::SymInt cols;
  at::Tensor weights;  // in the order of the ids
  at::Tensor times;    // in the order of the entries

  void check(const OpChecks& check) const {
    pattern.check_matrix(check);
    check.not_negative("num_cols", cols);
    if (weights.defined()) {
      check.features("weights", weights, pattern.indptr);
      check.shape("weights", weights, {pattern.nnz()});
    }
    if (times.defined()) {
      check.dtype("times", times, kInt64);
      check.same_device("times", times, "indptr", pattern.indptr);
      check.shape("times", times, {pattern.nnz()});
    }
  }

  [[nodiscard]] Graph contiguous() const {
    const auto& [indptr, indices, ids] = pattern;
    return {{indptr.contiguous(), indices.contiguous(), contiguous_if_given(ids)},
            cols,
            contiguous_if_given(weights),
            contiguous_if_given(times)};
  }

  // Of a contiguous graph.
  [[nodiscard]] Population population() const {
    const IndexArray ids = index_array(pattern.ids);
    return {offsets_of(pattern.indptr, pattern.indices.numel()),
            index_array(pattern.indices),
            cols.expect_int(),
            ids,
            weights.defined()
                ? Weights{weights.const_data_ptr(), dtype_of(weights.scalar_type()), ids}
                : Weights{},
            static_cast<const int64_t*>(const_data_or_null(times))};
  }
};

inline Frontier all_of(const at::Tensor& list) {
  return {index_array(list), {}, {list.numel()}, list.numel(), {}};
}

inline void measure_rows(Draw& draw, const at::Tensor& beside, Workspace& workspace) {
  draw.rows = workspace.take<Draw::Row>(draw.frontier.capacity);
  on_device_of(beside, cpu::measure, TORCH_EXT_ON_GPU(launch_measure), draw, workspace);
}

inline void fill_slots(Draw& draw, const at::Tensor& keys, const at::Tensor& entries,
                       Workspace& workspace) {
  draw.slots = keys.numel();
  draw.keys = keys.mutable_data_ptr<int64_t>();
  draw.entries = entries.mutable_data_ptr<int64_t>();
  on_device_of(keys, cpu::draw_neighbors, TORCH_EXT_ON_GPU(launch_draw_neighbors), draw, workspace);
}

// With k slots a row, or with as many as are needed, which waits for the device.
enum class Room : uint8_t { kForTheMost, kExact };

inline Drawn draw_hop(Draw draw, const at::Tensor& beside, Room room, bool with_owners) {
  WorkspaceBeside workspace(beside);
  const int64_t rows = draw.frontier.capacity;
  Drawn drawn{.starts = empty_longs(beside, {rows + 1})};
  draw.starts = drawn.starts.mutable_data_ptr<int64_t>();
  measure_rows(draw, beside, workspace);
  const int64_t slots = room == Room::kExact ? drawn.starts[rows].item<int64_t>()  //
                                             : rows * draw.fanout.k;
  drawn.keys = empty_longs(beside, {slots});
  drawn.entries = empty_longs(beside, {slots});
  if (with_owners) {
    drawn.owners = empty_longs(beside, {slots});
    draw.owners = drawn.owners.mutable_data_ptr<int64_t>();
  }
  fill_slots(draw, drawn.keys, drawn.entries, workspace);
  return drawn;
}

}  // namespace torch_ext::ops
