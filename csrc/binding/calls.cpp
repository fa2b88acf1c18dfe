#include "binding/calls.h"

#include "binding/registration.h"

namespace torch_ext::ops {

using at::Tensor;

namespace {

using OffsetOp = Tensor(const Tensor&, c10::SymInt);

Tensor wide_enough(const Tensor& keys, const c10::SymInt& size) {
  return dtype_to_count(size.max(keys.sym_numel())) == at::kLong ? keys.to(at::kLong) : keys;
}

}  // namespace

Tensor call_index_to_ptr(const Tensor& index, const c10::SymInt& num_rows) {
  static const auto op = find_op<OffsetOp>("torch_ext::_trusted_index_to_ptr");
  return op.call(wide_enough(index, num_rows + 1), num_rows);
}

Tensor call_ptr_to_index(const Tensor& indptr, const c10::SymInt& size) {
  static const auto op = find_op<OffsetOp>("torch_ext::ptr_to_index");
  return op.call(wide_enough(indptr, size), size);
}

Pattern call_transpose(const Pattern& matrix, const c10::SymInt& num_cols) {
  static const auto op = find_op<std::tuple<Tensor, Tensor, Tensor>(
      const Tensor&, const Tensor&, const OptionalTensor&, c10::SymInt)>(
      "torch_ext::_csr_transpose");
  const auto [indptr, indices, ids] =
      op.call(matrix.indptr, matrix.indices, optional_of(matrix.ids), num_cols);
  return {indptr, indices, ids};
}

Tensor call_segment_reduce(const Tensor& src, const Pattern& segments, std::string_view reduce) {
  static const auto op =
      find_op<Tensor(const Tensor&, const Tensor&, std::string_view, const OptionalTensor&)>(
          "torch_ext::segment_reduce");
  return op.call(src, segments.indptr, reduce, optional_of(segments.ids));
}

Tensor call_winners(const Pattern& pattern, const Tensor& x, const Tensor& values,
                    std::string_view reduce) {
  static const auto op =
      find_op<Tensor(const Tensor&, const OptionalTensor&, const OptionalTensor&, const Tensor&,
                     const OptionalTensor&, bool)>("torch_ext::_winners");
  return op.call(pattern.indptr, optional_of(pattern.indices), optional_of(pattern.ids), x,
                 optional_of(values), reduce == "min");
}

}  // namespace torch_ext::ops
