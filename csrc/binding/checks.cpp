#include "binding/checks.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/core/Formatting.h>

#include <exception>

#include "binding/python.h"
#include "core/cells.h"

namespace torch_ext::ops {

using at::Tensor;

std::string dtype_text(const Tensor& tensor) {
  return std::string(c10::getDtypeNames(tensor.scalar_type()).first);
}

at::ScalarType dtype_to_count(const c10::SymInt& count) {
  // A guard would bound an exported size, which its caller may have declared free. The program
  // calls the real op in any case, and that goes by the real count.
  const auto known =
      count.is_symbolic() ? python::size_in_exported_example(count) : count.maybe_as_int();
  if (known) return *known < INT32_MAX ? at::kInt : at::kLong;
  // A count that a trace cannot know is taken to fit int32, which is then checked at run time.
  const bool fits =
      !TORCH_GUARD_OR_FALSE(count.sym_ge(INT32_MAX)) && holds(count.sym_lt(INT32_MAX));
  return fits ? at::kInt : at::kLong;
}

void OpChecks::dtype(const char* name, const Tensor& tensor, const DtypeSet& allowed) const {
  TORCH_EXT_REQUIRE(*this, tensor.defined(), name, " must be a tensor, got None");
  TORCH_EXT_REQUIRE(*this, allowed.contains(tensor.scalar_type()), "the dtype of ", name,
                    " must be ", allowed.description(), ", got ", dtype_text(tensor));
}

void OpChecks::rank(const char* name, const Tensor& tensor, int64_t expected) const {
  TORCH_EXT_REQUIRE(*this, tensor.dim() == expected, name, " must be ", expected, "-D, got shape ",
                    tensor.sym_sizes());
}

void OpChecks::not_0d(const char* name, const Tensor& tensor) const {
  TORCH_EXT_REQUIRE(*this, tensor.dim() >= 1, name,
                    " must have at least 1 dimension, got a 0-d tensor");
}

void OpChecks::same_device(const char* name, const Tensor& tensor, const char* other_name,
                           const Tensor& other) const {
  TORCH_EXT_REQUIRE(*this, tensor.device() == other.device(), name, " must be on the device of ",
                    other_name, ", ", other.device(), ", got ", tensor.device());
}

void OpChecks::same_shape(const char* name, const Tensor& tensor, const char* other_name,
                          const Tensor& other) const {
  const bool same =
      tensor.dim() == other.dim() && starts_with(tensor.sym_sizes(), other.sym_sizes());
  TORCH_EXT_REQUIRE(*this, same, name, " must have the shape of ", other_name, ", ",
                    other.sym_sizes(), ", got ", tensor.sym_sizes());
}

void OpChecks::shape(const char* name, const at::Tensor& tensor,
                     c10::SymIntArrayRef expected) const {
  TORCH_EXT_REQUIRE(
      *this,
      std::cmp_equal(tensor.dim(), expected.size()) && starts_with(tensor.sym_sizes(), expected),
      name, " must have shape ", expected, ", got ", tensor.sym_sizes());
}

void OpChecks::index_list(const char* name, const Tensor& tensor) const {
  dtype(name, tensor, kIndexDtypes);
  rank(name, tensor, 1);
}

void OpChecks::indptr(const Tensor& indptr) const {
  index_list("indptr", indptr);
  TORCH_EXT_REQUIRE(*this, holds(indptr.sym_size(0).sym_ge(1)),
                    "indptr must have one offset more than there are rows, got none");
}

void OpChecks::pattern(const Tensor& indptr, const Tensor& indices) const {
  this->indptr(indptr);
  index_list("indices", indices);
  same_device("indices", indices, "indptr", indptr);
}

void OpChecks::edge_ids(const Tensor& edge_ids, const Tensor& indices) const {
  if (!edge_ids.defined()) return;
  dtype("edge_ids", edge_ids, kIndexDtypes);
  same_device("edge_ids", edge_ids, "indices", indices);
  same_shape("edge_ids", edge_ids, "indices", indices);
}

void OpChecks::features(const char* name, const Tensor& tensor, const Tensor& indptr) const {
  dtype(name, tensor, kFloatDtypes);
  same_device(name, tensor, "indptr", indptr);
  not_0d(name, tensor);
}

void OpChecks::same_features(const char* name, const Tensor& tensor, const char* other_name,
                             const Tensor& other) const {
  const bool same = tensor.dim() == other.dim() &&
                    starts_with(tensor.sym_sizes().slice(1), other.sym_sizes().slice(1));
  TORCH_EXT_REQUIRE(*this, same, name, " and ", other_name,
                    " must match in all but the first dimension, got shapes ", tensor.sym_sizes(),
                    " and ", other.sym_sizes());
}

void OpChecks::same_dtype(const char* name, const Tensor& tensor, const char* other_name,
                          const Tensor& other) const {
  TORCH_EXT_REQUIRE(*this, tensor.scalar_type() == other.scalar_type(), name,
                    " must have the dtype of ", other_name, ", ", dtype_text(other), ", got ",
                    dtype_text(tensor));
}

void OpChecks::one_row(const char* name, const Tensor& tensor, const char* other_name,
                       const Tensor& other) const {
  same_device(name, tensor, other_name, other);
  same_dtype(name, tensor, other_name, other);
  const c10::SymIntArrayRef row = other.sym_sizes().slice(1);
  TORCH_EXT_REQUIRE(*this, tensor.dim() + 1 == other.dim() && starts_with(tensor.sym_sizes(), row),
                    name, " must have the shape of a row of ", other_name, ", ", row, ", got ",
                    tensor.sym_sizes());
}

void OpChecks::row_count(const char* name, const Tensor& tensor, const c10::SymInt& count,
                         const char* things) const {
  TORCH_EXT_REQUIRE(*this, holds(tensor.sym_size(0).sym_eq(count)), name,
                    " must have a row for each of the ", count, " ", things, ", got shape ",
                    tensor.sym_sizes());
}

void OpChecks::seed(const Tensor& seed, const Tensor& indptr) const {
  dtype("seed", seed, kInt64);
  same_device("seed", seed, "indptr", indptr);
  shape("seed", seed, {2});
}

void OpChecks::not_negative(const char* name, const c10::SymInt& value) const {
  TORCH_EXT_REQUIRE(*this, holds(value.sym_ge(0)), name, " must not be negative, got ", value);
}

void OpChecks::matrix_shape(const c10::SymInt& rows, const c10::SymInt& cols) const {
  not_negative("the number of rows", rows);
  not_negative("the number of columns", cols);
  // A traced shape is checked in the real call, which spares the trace a bound.
  if (rows.is_symbolic() || cols.is_symbolic()) return;
  TORCH_EXT_REQUIRE(*this, cols.expect_int() <= max_cols(rows.expect_int()),
                    "a matrix may have at most 2**62 cells, got ", rows, " by ", cols);
}

c10::SymDimVector OpChecks::broadcast_shape(const char* name, const Tensor& tensor,
                                            const char* other_name, const Tensor& other) const {
  const bool is_longer = tensor.dim() >= other.dim();
  c10::SymDimVector shape((is_longer ? tensor : other).sym_sizes());
  const c10::SymIntArrayRef shorter = (is_longer ? other : tensor).sym_sizes();
  for (size_t dim = 0; dim < shorter.size(); ++dim) {
    c10::SymInt& size = shape[shape.size() - shorter.size() + dim];
    if (TORCH_GUARD_OR_FALSE(size.sym_eq(1))) size = shorter[dim];
    TORCH_EXT_REQUIRE(
        *this, TORCH_GUARD_OR_FALSE(shorter[dim].sym_eq(1)) || holds(shorter[dim].sym_eq(size)),
        name, " and ", other_name, " must broadcast, got shapes ", tensor.sym_sizes(), " and ",
        other.sym_sizes());
  }
  return shape;
}

ElementBits OpChecks::element(const char* name, const at::Scalar& value,
                              const Tensor& tensor) const {
  ElementBits bits;
  // A traced value is checked when it is known, in the real call.
  if (value.isSymbolic()) return bits;
  bool fits = true;
  try {
    AT_DISPATCH_V2(tensor.scalar_type(), "element",
                   AT_WRAP([&] { bits = ElementBits(value.to<scalar_t>()); }),
                   AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES),
                   AT_EXPAND(AT_FLOAT8_TYPES), at::kBool, at::kHalf, at::kBFloat16);
  } catch (const std::exception&) {
    fits = false;
  }
  TORCH_EXT_REQUIRE(*this, fits, name, " must fit the dtype ", dtype_text(tensor), ", got ", value);
  return bits;
}

}  // namespace torch_ext::ops
