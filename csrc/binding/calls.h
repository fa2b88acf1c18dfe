// The ops that one family needs of another. It reaches them through the dispatcher, and so links
// with none of their code.
#pragma once

#include <string_view>

#include "binding/pattern.h"

namespace torch_ext::ops {

// These three answer in int64 where int32 could not. The first trusts that the ids ascend.
at::Tensor call_index_to_ptr(const at::Tensor& index, const c10::SymInt& num_rows);
at::Tensor call_checked_index_to_ptr(const at::Tensor& index, const c10::SymInt& num_rows);
at::Tensor call_ptr_to_index(const at::Tensor& indptr, const c10::SymInt& size);

Pattern call_transpose(const Pattern& matrix, const c10::SymInt& num_cols);

// Makes the transpose if it is not there.
Groupings flipped(const Groupings& matrix, const c10::SymInt& num_cols);

at::Tensor call_segment_reduce(const at::Tensor& src, const Pattern& segments,
                               std::string_view reduce);
// rows.sum(0), as the gradient of a bias is.
at::Tensor sum_of_rows(const at::Tensor& rows);
at::Tensor call_gather(const at::Tensor& src, const Pattern& segments, const c10::SymInt& size);
at::Tensor call_softmax(const at::Tensor& src, const Pattern& segments);
at::Tensor call_centre(const at::Tensor& src, const at::Tensor& centres, const Pattern& segments);

// A softmax's Jacobian is symmetric, so this serves both directions.
at::Tensor times_softmax_jacobian(const at::Tensor& any_vector, const at::Tensor& softmax,
                                  const Pattern& segments);

// Without the transpose, a backward pass makes it.
at::Tensor call_csr_spmm(const Pattern& matrix, const at::Tensor& x, const at::Tensor& values,
                         std::string_view reduce = "sum", const Pattern& transpose = {});
at::Tensor call_csr_sddmm(const Pattern& matrix, const at::Tensor& a, const at::Tensor& b,
                          std::string_view kind, const Pattern& transpose = {});

// The segments of an index in any order. Within reuse_graphs, each index is grouped once.
Pattern call_group_index(const at::Tensor& index, const c10::SymInt& size);

// The id of the entry behind each element of a "max" or "min". `values` may be undefined.
at::Tensor call_winners(const Pattern& pattern, const at::Tensor& x, const at::Tensor& values,
                        std::string_view reduce);

}  // namespace torch_ext::ops
