// What the ops on points share: their checks, and rows whose lengths only the kernels know.
#pragma once

#include <ATen/core/Tensor.h>

#include "binding/checks.h"
#include "binding/hand_over.h"
#include "ops/spatial/points.h"

namespace torch_ext::ops {

inline constexpr DtypeSet kCoordinateDtypes("a float or an integer",
                                            {at::kByte, at::kChar, at::kShort, at::kInt, at::kLong},
                                            kFloatDtypes);

// `batch` may be undefined.
void check_batch(const OpChecks& check, const char* name, const at::Tensor& batch,
                 const char* points_name, const at::Tensor& points);
void check_point_count(const OpChecks& check, const char* name, const at::Tensor& points);

// What distances are worked out in: float32 for the smaller floats, and otherwise float64.
inline at::ScalarType dtype_for_distances(at::ScalarType dtype) {
  return at::isFloatingType(dtype) && dtype != at::kDouble ? at::kFloat : at::kDouble;
}

// Contiguous, with a row for each point.
at::Tensor as_matrix(const at::Tensor& points, at::ScalarType dtype);

inline Points points_of(const at::Tensor& matrix, const at::Tensor& batch) {
  return {matrix.const_data_ptr(), matrix.size(0), matrix.size(1), index_array(batch)};
}

// How many pairs of that size the whole memory of the device would hold.
int64_t most_pairs(at::Device device, int64_t bytes_per_pair);
void require_room(const OpChecks& check, int64_t pairs, at::Device device, int64_t bytes_per_pair);

// Raises a ValueError or an OutOfMemoryError, unless the word is Faults::kNone.
void raise_fault(const OpChecks& check, uint64_t word);

// The start of each row, the total, and the faults, together so that one copy reads the last two.
class RowStarts {
 public:
  RowStarts(const at::Tensor& beside, int64_t rows, bool may_wait);

  [[nodiscard]] int64_t* starts() const { return words_.mutable_data_ptr<int64_t>(); }
  [[nodiscard]] Faults faults() const;

  // Waits for the kernels, and raises what they found.
  [[nodiscard]] int64_t total(const OpChecks& check) const;
  // The same where it costs no wait.
  void raise_known_fault(const OpChecks& check) const;

 private:
  at::Tensor words_;
  int64_t rows_;
  bool may_wait_;
};

}  // namespace torch_ext::ops
