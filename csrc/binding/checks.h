// Argument checks. A message names the op, the argument, what came and what was expected.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>

#include "core/element.h"

#define TORCH_EXT_REQUIRE(checks, condition, ...) \
  TORCH_CHECK(condition, "torch_ext.", (checks).op(), ": ", __VA_ARGS__)

namespace torch_ext::ops {

class DtypeSet {
 public:
  constexpr DtypeSet(const char* description, std::initializer_list<at::ScalarType> dtypes)
      : description_(description) {
    for (const at::ScalarType dtype : dtypes) members_ |= uint64_t{1} << static_cast<int>(dtype);
  }

  constexpr DtypeSet(const char* description, std::initializer_list<at::ScalarType> dtypes,
                     const DtypeSet& more)
      : DtypeSet(description, dtypes) {
    members_ |= more.members_;
  }

  [[nodiscard]] constexpr const char* description() const { return description_; }
  [[nodiscard]] constexpr bool contains(at::ScalarType dtype) const {
    return static_cast<int>(dtype) < 64 && ((members_ >> static_cast<int>(dtype)) & 1) != 0;
  }

 private:
  const char* description_;
  uint64_t members_ = 0;
};

inline constexpr DtypeSet kIndexDtypes("int32 or int64", {at::kInt, at::kLong});
inline constexpr DtypeSet kInt64("int64", {at::kLong});
inline constexpr DtypeSet kFlagDtypes("bool, int8 or uint8", {at::kBool, at::kChar, at::kByte});
inline constexpr DtypeSet kFloatDtypes("float16, bfloat16, float32 or float64",
                                       {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble});
inline constexpr DtypeSet kComputeDtypes("bool, an integer or a float of 16 bits or more",
                                         {at::kBool, at::kByte, at::kChar, at::kShort, at::kInt,
                                          at::kLong, at::kUInt16, at::kUInt32, at::kUInt64},
                                         kFloatDtypes);
// For ops that only move elements.
inline constexpr DtypeSet kRealDtypes("bool, an integer or a float",
                                      {at::kFloat8_e4m3fn, at::kFloat8_e4m3fnuz, at::kFloat8_e5m2,
                                       at::kFloat8_e5m2fnuz, at::kFloat8_e8m0fnu},
                                      kComputeDtypes);

// As Python spells it.
std::string dtype_text(const at::Tensor& tensor);

// A condition on sizes. One that a trace cannot know yet becomes a check at run time.
inline bool holds(const c10::SymBool& condition) {
  return condition.expect_true(__FILE__, __LINE__);
}

inline bool starts_with(c10::SymIntArrayRef shape, c10::SymIntArrayRef prefix) {
  return shape.size() >= prefix.size() &&
         std::equal(prefix.begin(), prefix.end(), shape.begin(),
                    [](const c10::SymInt& a, const c10::SymInt& b) { return holds(a.sym_eq(b)); });
}

// The narrowest index dtype for `count` things.
at::ScalarType dtype_to_count(const c10::SymInt& count);

// Schemas have optional tensors, and our own code undefined ones.
using OptionalTensor = std::optional<at::Tensor>;

inline at::Tensor tensor_of(const OptionalTensor& tensor) { return tensor.value_or(at::Tensor()); }

inline OptionalTensor optional_of(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

class OpChecks {
 public:
  explicit constexpr OpChecks(const char* op) : op_(op) {}

  [[nodiscard]] const char* op() const { return op_; }

  void dtype(const char* name, const at::Tensor& tensor, const DtypeSet& allowed) const;
  void rank(const char* name, const at::Tensor& tensor, int64_t expected) const;
  void not_0d(const char* name, const at::Tensor& tensor) const;
  void same_device(const char* name, const at::Tensor& tensor, const char* other_name,
                   const at::Tensor& other) const;
  void same_shape(const char* name, const at::Tensor& tensor, const char* other_name,
                  const at::Tensor& other) const;
  void shape(const char* name, const at::Tensor& tensor, c10::SymIntArrayRef expected) const;
  // 1-D, and int32 or int64.
  void index_list(const char* name, const at::Tensor& tensor) const;
  // An index list with at least one offset.
  void indptr(const at::Tensor& indptr) const;
  // The two arrays of a CSR matrix.
  void pattern(const at::Tensor& indptr, const at::Tensor& indices) const;
  // If defined, one for each of the indices.
  void edge_ids(const at::Tensor& edge_ids, const at::Tensor& indices) const;
  // Floats in at least one dimension, on the device of `indptr`.
  void features(const char* name, const at::Tensor& tensor, const at::Tensor& indptr) const;
  // The same shape but for the first dimension.
  void same_features(const char* name, const at::Tensor& tensor, const char* other_name,
                     const at::Tensor& other) const;
  void same_dtype(const char* name, const at::Tensor& tensor, const char* other_name,
                  const at::Tensor& other) const;
  // Like one row of `other`, in shape, dtype and device.
  void one_row(const char* name, const at::Tensor& tensor, const char* other_name,
               const at::Tensor& other) const;
  // A row for each of `count` things.
  void row_count(const char* name, const at::Tensor& tensor, const c10::SymInt& count,
                 const char* things) const;
  // The two random words of a sampler, on the device of `indptr`.
  void seed(const at::Tensor& seed, const at::Tensor& indptr) const;
  void not_negative(const char* name, const c10::SymInt& value) const;
  // Within kMaxCells.
  void matrix_shape(const c10::SymInt& rows, const c10::SymInt& cols) const;

  [[nodiscard]] c10::SymDimVector broadcast_shape(const char* name, const at::Tensor& tensor,
                                                  const char* other_name,
                                                  const at::Tensor& other) const;

  // `value` as an element of `tensor`, converted as PyTorch would.
  [[nodiscard]] ElementBits element(const char* name, const at::Scalar& value,
                                    const at::Tensor& tensor) const;

 private:
  const char* op_;
};

}  // namespace torch_ext::ops
