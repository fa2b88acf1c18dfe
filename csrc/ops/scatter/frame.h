// From a scatter along any dimension, with an index that broadcasts, to one of whole rows.
//
// The other dimensions along which the index varies are a batch. They go in front of the scatter's
// own and merge with it, and the rest are features.
#pragma once

#include <ATen/core/Tensor.h>

#include "binding/checks.h"

namespace torch_ext::ops {

class Frame {
 public:
  // The index broadcasts to `shape`: along `dim` if it is 1-D, and otherwise from the left.
  Frame(const OpChecks& check, const char* name, const at::Tensor& index, c10::SymIntArrayRef shape,
        int64_t dim);

  [[nodiscard]] int64_t dim() const { return dim_; }
  [[nodiscard]] bool is_batched() const { return !batch_shape_.empty(); }
  [[nodiscard]] c10::SymInt batch() const;

  // [batch, length], or just [length] without a batch.
  [[nodiscard]] const at::Tensor& index() const { return index_; }

  // [batch * length, features...]
  [[nodiscard]] at::Tensor rows_of(const at::Tensor& tensor) const;
  [[nodiscard]] at::Tensor tensor_of(const at::Tensor& rows, const c10::SymInt& length) const;

 private:
  int64_t dim_;
  // The batch's dimensions, dim_, and the features'. Empty if that is how they lie.
  at::DimVector order_;
  c10::SymDimVector batch_shape_;
  at::Tensor index_;
};

inline constexpr DtypeSet kSourceDtypes(
    "bool, a signed integer, uint8 or a float of 16 bits or more",
    {at::kBool, at::kByte, at::kChar, at::kShort, at::kInt, at::kLong}, kFloatDtypes);

c10::SymDimVector with_length(c10::SymIntArrayRef sizes, int64_t dim, const c10::SymInt& length);

void check_out(const OpChecks& check, const at::Tensor& out, const at::Tensor& src,
               c10::SymIntArrayRef shape);

// Where each of the batch's lists starts when they lie end to end, as a column.
at::Tensor starts_of(const Frame& frame, const c10::SymInt& length);

// From positions there to those in each list. One past the end stays so.
at::Tensor positions_in_lists(const Frame& frame, const at::Tensor& positions,
                              const c10::SymInt& length);

}  // namespace torch_ext::ops
