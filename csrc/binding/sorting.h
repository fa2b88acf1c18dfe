// The sort and the compaction of core, on tensors of either device.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

namespace torch_ext::ops {

// The sorted keys and where each was, by a stable sort that may overwrite `keys`. They are int64,
// from 0 to below 2^end_bit. Keys that differ only below `first_bit` must be in order already.
std::pair<at::Tensor, at::Tensor> sort_keys(const at::Tensor& keys, int first_bit, int end_bit,
                                            at::ScalarType order_dtype);

// The `kept` and `kept_before` of core/compact.h.
std::pair<at::Tensor, at::Tensor> compact(const at::Tensor& values, const at::Tensor& keep,
                                          at::ScalarType kept_dtype, at::ScalarType count_dtype);

}  // namespace torch_ext::ops
