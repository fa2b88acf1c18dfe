// The reductions of rows by a 1-D index, for floats and integers. They only call other ops.
#pragma once

#include <string_view>
#include <tuple>

#include "binding/pattern.h"

namespace torch_ext::ops {

class Reductions {
 public:
  // `ascends` is a promise, which spares the sort and is checked.
  Reductions(at::Tensor index, c10::SymInt size, bool ascends = false)
      : index_(std::move(index)), size_(std::move(size)), ascends_(ascends) {}

  // For each group.
  at::Tensor sum(const at::Tensor& rows);
  at::Tensor product(const at::Tensor& rows);
  // `start`, if defined, is added to the sums. `rounding` is for integers.
  at::Tensor mean(const at::Tensor& rows, const at::Tensor& start = {},
                  std::string_view rounding = "trunc");
  // As int64, with the rank of `rows`.
  at::Tensor counts(const at::Tensor& rows);
  // The values and their positions. An empty group has 0 and the number of rows.
  std::tuple<at::Tensor, at::Tensor> extreme(const at::Tensor& rows, bool of_min);

  // For each entry.
  at::Tensor gather(const at::Tensor& by_group);
  at::Tensor softmax(const at::Tensor& rows);

 private:
  const Pattern& groups();
  // None where atomics do without.
  Pattern groups_for(const at::Tensor& rows);
  at::Tensor reduce_integers(const at::Tensor& rows, std::string_view reduce, int64_t of_none);

  at::Tensor index_;
  c10::SymInt size_;
  bool ascends_;
  Pattern groups_;
};

// The index as int64, after an error that names any id that is not below `size`.
at::Tensor checked_index(const at::Tensor& index, const c10::SymInt& size);

// A 1-D tensor with dimensions of 1 after it, up to the rank of `like`.
at::Tensor as_column(at::Tensor column, const at::Tensor& like);

}  // namespace torch_ext::ops
