#include "binding/pattern.h"

#include <ATen/OpMathType.h>

namespace torch_ext::ops {

using at::Tensor;

void Pattern::check_matrix(const OpChecks& check) const {
  check.pattern(indptr, indices);
  check.edge_ids(ids, indices);
}

void Pattern::check_transpose(const OpChecks& check, const Pattern& matrix, const char* name,
                              const Tensor& x) const {
  if (!indptr.defined() && !indices.defined()) return;
  check_matrix(check);
  check.same_device("t_indptr", indptr, "indptr", matrix.indptr);
  check.same_shape("t_indices", indices, "indices", matrix.indices);
  check.row_count(name, x, rows(), "columns");
}

void Pattern::check_segments(const OpChecks& check, const c10::SymInt& size) const {
  check.indptr(indptr);
  if (!ids.defined()) return;
  check.index_list("edge_ids", ids);
  check.same_device("edge_ids", ids, "indptr", indptr);
  check.row_count("edge_ids", ids, size, "entries");
}

void Pattern::check_values(const OpChecks& check, const Tensor& values, const Tensor& x,
                           const c10::SymInt& count) const {
  if (!values.defined()) return;
  check.features("values", values, indptr);
  check.same_dtype("values", values, "x", x);
  check.row_count("values", values, count, "entries");
  TORCH_EXT_REQUIRE(
      check, starts_with(x.sym_sizes().slice(1), values.sym_sizes().slice(1, head_dims(values))),
      "values must be [nnz], or [nnz, heads] for an x of [cols, heads, features], got ",
      values.sym_sizes(), " for ", x.sym_sizes());
}

Tensor Pattern::divided_by_length(const Tensor& grad) const {
  Tensor length = indptr.slice(0, 1).sub(indptr.slice(0, 0, -1)).clamp_min(1);
  while (length.dim() < grad.dim()) length = length.unsqueeze(-1);
  // Not in half precision, which cannot hold a length.
  return grad.div(length.to(at::toOpMathType(grad.scalar_type()))).to(grad.scalar_type());
}

int64_t head_dims(const Tensor& values) {
  const bool is_column = values.dim() == 2 && TORCH_GUARD_OR_FALSE(values.sym_size(1).sym_eq(1));
  return is_column ? 0 : values.dim() - 1;
}

}  // namespace torch_ext::ops
