// From tensors to what kernels know: dtypes, layouts and pointers.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <numeric>

#include "core/index_array.h"
#include "core/layout.h"
#include "core/offsets.h"
#include "torch_ext/kernel/dispatch.h"

namespace torch_ext::ops {

// For a dtype of kRealDtypes. Kernels only move 8-bit floats, and do so as bytes.
inline DType dtype_of(at::ScalarType dtype) {
  switch (dtype) {
    case at::kBool:
      return DType::kBool;
    case at::kUInt16:
      return DType::kUInt16;
    case at::kUInt32:
      return DType::kUInt32;
    case at::kUInt64:
      return DType::kUInt64;
    case at::kChar:
      return DType::kInt8;
    case at::kShort:
      return DType::kInt16;
    case at::kInt:
      return DType::kInt32;
    case at::kLong:
      return DType::kInt64;
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    case at::kFloat:
      return DType::kFloat32;
    case at::kDouble:
      return DType::kFloat64;
    default:
      TORCH_INTERNAL_ASSERT(dtype == at::kByte || at::isFloat8Type(dtype));
      return DType::kUInt8;
  }
}

inline const void* const_data_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr() : nullptr;
}

inline at::Tensor contiguous_if_given(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.contiguous() : tensor;
}

// Contiguous, and starting where a 16-byte load may. Copies only a tensor that is not.
inline at::Tensor in_aligned_packs(const at::Tensor& tensor) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kPackBytes == 0;
  return is_aligned ? tensor.contiguous() : tensor.clone(at::MemoryFormat::Contiguous);
}

inline IndexArray index_array(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.const_data_ptr(), tensor.scalar_type() == at::kLong};
}

inline MutableIndexArray mutable_index_array(const at::Tensor& tensor) {
  return {tensor.mutable_data_ptr(), tensor.scalar_type() == at::kLong};
}

// Of a contiguous tensor.
inline Offsets offsets_of(const at::Tensor& indptr, int64_t entries) {
  return {index_array(indptr), indptr.numel() - 1, entries};
}

// A tensor, kept alive, and where its elements lie in row-major order.
struct InOrder {
  at::Tensor tensor;
  Layout layout;
};

// Describes the trailing `shape.size()` dimensions of a tensor that broadcasts to `shape`, which
// has elements. Copies only one with more dimensions than a Layout holds.
inline InOrder in_order(const at::Tensor& tensor, at::IntArrayRef shape) {
  const auto rank = static_cast<int64_t>(shape.size());
  Layout layout;
  for (int64_t back = 1; back <= rank; ++back) {
    const bool repeats = back > tensor.dim() || tensor.size(-back) == 1;
    if (!layout.append(shape[rank - back], repeats ? 0 : tensor.stride(-back))) {
      return in_order((tensor.dim() > rank ? tensor : tensor.expand(shape)).contiguous(), shape);
    }
  }
  return {tensor, layout};
}

// For work in which order and repeats do not matter: calls visit(byte offset, layout) on regions
// that together reach every element, each as dense as the strides allow.
template <typename Visit>
void for_each_region(const at::Tensor& tensor, const Visit& visit, int64_t offset = 0) {
  if (tensor.numel() == 0) return;
  c10::SmallVector<int64_t, 8> dims(tensor.dim());
  std::iota(dims.begin(), dims.end(), 0);
  std::sort(dims.begin(), dims.end(),
            [&](int64_t a, int64_t b) { return tensor.stride(a) < tensor.stride(b); });
  Layout layout;
  for (const int64_t dim : dims) {
    if (tensor.stride(dim) == 0 || layout.append(tensor.size(dim), tensor.stride(dim))) continue;
    for (int64_t i = 0; i < tensor.size(dim); ++i) {
      for_each_region(tensor.select(dim, 0), visit,
                      offset + i * tensor.stride(dim) * tensor.element_size());
    }
    return;
  }
  visit(offset, layout);
}

}  // namespace torch_ext::ops
