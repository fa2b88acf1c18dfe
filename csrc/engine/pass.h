// The three balanced passes beneath every segment and sparse-matrix op. An engine, which is
// cpu::Engine or GpuEngine, offers each of them:
//
//   reduce(pass, message, reducer, out)   out[row, f] = the reduction of the row's terms
//   reduce(pass, message, reducer)        the same by head, for a reducer that stores its results
//   map(pass, message, out)               out[id, f] = the entry's term
//   dot(pass, message, out)               out[id, head] = the sum of the entry's terms in the head
//
// The last two write 0 for an entry in no row. A message (messages.h) says what an entry's terms
// are, and a reducer (reducers.h) what to make of them. All tensors are contiguous. The pass
// of a dot has sources.
//
// For the work on rows alone that goes with a pass, for_each_head(pass, step) calls
// step(row * heads + head, head, lanes). The lanes share out the head's features: they offer
// for_each(visit), sum(term) and is_first().
#pragma once

#include <cstdint>

#include "engine/entries.h"

namespace torch_ext::ops {

struct Pass {
  Entries entries;
  // A row of features is `heads` heads of `head_width` each.
  int64_t width;
  int64_t heads;
  int64_t head_width;
  // Whether every tensor of features starts where a 16-byte load may.
  bool is_aligned = true;
  // For a map: whether an earlier pass has reported any bad offset.
  bool has_checked_offsets = false;

  // For a pass in which nothing depends on the ids, so that they are not read.
  [[nodiscard]] Pass without_ids() const {
    Pass pass = *this;
    pass.entries.ids = {};
    return pass;
  }
};

}  // namespace torch_ext::ops
