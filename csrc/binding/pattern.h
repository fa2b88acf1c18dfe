// The arrays of a CSR matrix or of a list of segments, as ops take them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/InferenceMode.h>

#include <optional>

#include "binding/checks.h"

namespace torch_ext::ops {

struct Pattern {
  at::Tensor indptr;
  at::Tensor indices;  // undefined for segments
  at::Tensor ids;      // undefined if positions are the ids

  [[nodiscard]] c10::SymInt rows() const { return indptr.sym_size(0) - 1; }
  [[nodiscard]] c10::SymInt nnz() const { return indices.sym_size(0); }

  void check_matrix(const OpChecks& check) const;
  // If this is defined, it could be the transpose of `matrix`, whose columns `x` has a row for.
  void check_transpose(const OpChecks& check, const Pattern& matrix, const char* name,
                       const at::Tensor& x) const;
  // With `size` entries, which need not all be in a segment.
  void check_segments(const OpChecks& check, const c10::SymInt& size) const;

  // `values`, if defined, has a number for each entry and each head of `x`.
  void check_values(const OpChecks& check, const at::Tensor& values, const at::Tensor& x,
                    const c10::SymInt& count) const;

  // The gradient of a sum, from that of a mean.
  [[nodiscard]] at::Tensor divided_by_length(const at::Tensor& grad) const;
};

// Entries grouped by row and, for a backward pass, perhaps by column.
struct Groupings {
  Pattern own;
  Pattern transpose;
};

// For an op whose results are kept. Inference tensors could not be saved for the backward pass
// of a later call, so while this lives, none are made.
class KeptPastInference {
 public:
  explicit KeptPastInference(const at::Tensor& input) {
    if (c10::InferenceMode::is_enabled() && !input.is_meta()) outside_.emplace(false);
  }

 private:
  std::optional<c10::InferenceMode> outside_;
};

// How many of x's dimensions after the first are heads. A single column of values is one head.
int64_t head_dims(const at::Tensor& values);

}  // namespace torch_ext::ops
