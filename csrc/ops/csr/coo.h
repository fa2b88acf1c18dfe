// What the ops that check a pattern share with those that sort one.
#pragma once

#include <ATen/core/Tensor.h>

#include "binding/checks.h"
#include "ops/csr/kernel.h"

namespace torch_ext::ops {

// The cells (row[i], col[i]) of a matrix.
struct Coo {
  at::Tensor row;
  at::Tensor col;
  c10::SymInt num_rows;
  c10::SymInt num_cols;

  // Everything but the values.
  void check(const OpChecks& check) const;

  static Coo from_csr(const at::Tensor& indptr, const at::Tensor& indices,
                      const c10::SymInt& num_cols);

  [[nodiscard]] Coo contiguous() const;

  // Of contiguous tensors.
  [[nodiscard]] CellList list() const;

  // The dtypes in which a pattern is stored: int32 where that fits.
  [[nodiscard]] at::ScalarType position_dtype() const;
  [[nodiscard]] at::ScalarType col_dtype() const;

  // Of sorted cells.
  [[nodiscard]] at::Tensor indptr() const;

  // The cells by row and then column, and where each was. Duplicates keep their order.
  [[nodiscard]] std::pair<Coo, at::Tensor> sorted() const;
};

}  // namespace torch_ext::ops
