// The two ops, for other families' op.cpp. They answer in int64 where int32 could not.
#pragma once

#include "binding/checks.h"
#include "binding/registration.h"

namespace torch_ext::ops {

using OffsetOp = at::Tensor(const at::Tensor&, c10::SymInt);

inline at::Tensor wide_enough(const at::Tensor& keys, const c10::SymInt& size) {
  return dtype_to_count(size.max(keys.sym_numel())) == at::kLong ? keys.to(at::kLong) : keys;
}

inline at::Tensor call_index_to_ptr(const at::Tensor& index, const c10::SymInt& num_rows) {
  static const auto op = find_op<OffsetOp>("torch_ext::index_to_ptr");
  return op.call(wide_enough(index, num_rows), num_rows);
}

inline at::Tensor call_ptr_to_index(const at::Tensor& indptr, const c10::SymInt& size) {
  static const auto op = find_op<OffsetOp>("torch_ext::ptr_to_index");
  return op.call(wide_enough(indptr, size), size);
}

}  // namespace torch_ext::ops
