// What torch_ext.reuse_graphs() keeps: for each thread, the groupings of the index tensors that it
// has seen. One is dropped when its tensor's memory is, so a long context does not hoard them.
#pragma once

#include <c10/util/FunctionRef.h>

#include <array>

#include "binding/pattern.h"

namespace torch_ext::ops {

// Returns whether it was on. Turning it off forgets everything. Unless the caller that turns it on
// has promised to change no index, inference tensors are not reused: they record no writes.
bool set_reuse(bool is_on, bool is_promised);

// False outside the context, and for a tensor that is traced or wrapped.
bool can_reuse(const at::Tensor& index);

// Everything but the tensor that a grouping depends on.
using Purpose = std::array<int64_t, 3>;

// `parts` has a bit for each optional part that is wanted. group(parts) is called unless an earlier
// result has them all, and is then asked for that one's parts too.
Groupings reused(const at::Tensor& index, const Purpose& purpose, unsigned parts,
                 c10::function_ref<Groupings(unsigned parts)> group);

}  // namespace torch_ext::ops
