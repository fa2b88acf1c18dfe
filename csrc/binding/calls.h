// The ops that one family needs of another. It reaches them through the dispatcher, and so links
// with none of their code.
#pragma once

#include <string_view>

#include "binding/pattern.h"

namespace torch_ext::ops {

// These two answer in int64 where int32 could not. The first trusts that the ids ascend.
at::Tensor call_index_to_ptr(const at::Tensor& index, const c10::SymInt& num_rows);
at::Tensor call_ptr_to_index(const at::Tensor& indptr, const c10::SymInt& size);

Pattern call_transpose(const Pattern& matrix, const c10::SymInt& num_cols);

at::Tensor call_segment_reduce(const at::Tensor& src, const Pattern& segments,
                               std::string_view reduce);

// The id of the entry behind each element of a "max" or "min". `values` may be undefined.
at::Tensor call_winners(const Pattern& pattern, const at::Tensor& x, const at::Tensor& values,
                        std::string_view reduce);

}  // namespace torch_ext::ops
