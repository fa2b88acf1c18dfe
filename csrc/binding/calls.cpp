#include "binding/calls.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/arange.h>

#include "binding/registration.h"
#include "binding/reuse.h"

namespace torch_ext::ops {

using at::Tensor;

namespace {

using OffsetOp = Tensor(const Tensor&, c10::SymInt);

template <typename Second>
using MatrixOp = Tensor(const Tensor&, const Tensor&, const OptionalTensor&, const Tensor&,
                        const Second&, std::string_view, const OptionalTensor&,
                        const OptionalTensor&, const OptionalTensor&, const OptionalTensor&, bool);

Tensor wide_enough(const Tensor& keys, const c10::SymInt& size) {
  return dtype_to_count(size.max(keys.sym_numel())) == at::kLong ? keys.to(at::kLong) : keys;
}

}  // namespace

Tensor call_index_to_ptr(const Tensor& index, const c10::SymInt& num_rows) {
  static const auto op = find_op<OffsetOp>("torch_ext::_trusted_index_to_ptr");
  return op.call(wide_enough(index, num_rows + 1), num_rows);
}

Tensor call_checked_index_to_ptr(const Tensor& index, const c10::SymInt& num_rows) {
  static const auto op = find_op<OffsetOp>("torch_ext::index_to_ptr");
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

Groupings flipped(const Groupings& matrix, const c10::SymInt& num_cols) {
  const auto& [own, transpose] = matrix;
  return {transpose.indptr.defined() ? transpose : call_transpose(own, num_cols), own};
}

Tensor call_segment_reduce(const Tensor& src, const Pattern& segments, std::string_view reduce) {
  static const auto op =
      find_op<Tensor(const Tensor&, const Tensor&, std::string_view, const OptionalTensor&)>(
          "torch_ext::segment_reduce");
  return op.call(src, segments.indptr, reduce, optional_of(segments.ids));
}

Tensor sum_of_rows(const Tensor& rows) {
  // From here on, a GPU takes about half as long over one segment as over PyTorch's sum.
  constexpr int64_t kLeastRows = 1 << 15;
  constexpr int64_t kLeastWidth = 64;
  if (!rows.is_cuda() || at::isTensorSubclassLike(rows) || !rows.is_contiguous() ||
      rows.size(0) < kLeastRows || rows.numel() < kLeastWidth * rows.size(0)) {
    return rows.sum(0);
  }
  const int64_t count = rows.size(0);
  const Tensor ends = at::arange(0, count + 1, count, rows.options().dtype(at::kLong));
  return call_segment_reduce(rows, {ends, Tensor(), Tensor()}, "sum").squeeze(0);
}

Tensor call_gather(const Tensor& src, const Pattern& segments, const c10::SymInt& size) {
  static const auto op =
      find_op<Tensor(const Tensor&, const Tensor&, c10::SymInt, const OptionalTensor&)>(
          "torch_ext::segment_gather");
  return op.call(src, segments.indptr, size, optional_of(segments.ids));
}

Tensor call_softmax(const Tensor& src, const Pattern& segments) {
  static const auto op = find_op<Tensor(const Tensor&, const Tensor&, const OptionalTensor&)>(
      "torch_ext::segment_softmax");
  return op.call(src, segments.indptr, optional_of(segments.ids));
}

Tensor call_centre(const Tensor& src, const Tensor& centres, const Pattern& segments) {
  static const auto op =
      find_op<Tensor(const Tensor&, const Tensor&, const Tensor&, const OptionalTensor&)>(
          "torch_ext::_segment_centre");
  return op.call(src, centres, segments.indptr, optional_of(segments.ids));
}

Tensor times_softmax_jacobian(const Tensor& any_vector, const Tensor& softmax,
                              const Pattern& segments) {
  const Tensor vector = any_vector.to(at::toOpMathType(softmax.scalar_type()));
  const Tensor means = call_segment_reduce(vector.mul(softmax), segments, "sum");
  return call_centre(vector, means, segments).mul(softmax).to(softmax.scalar_type());
}

Tensor call_csr_spmm(const Pattern& matrix, const Tensor& x, const Tensor& values,
                     std::string_view reduce, const Pattern& transpose) {
  static const auto op = find_op<MatrixOp<OptionalTensor>>("torch_ext::csr_spmm");
  return op.call(matrix.indptr, matrix.indices, optional_of(matrix.ids), x, optional_of(values),
                 reduce, optional_of(transpose.indptr), optional_of(transpose.indices),
                 optional_of(transpose.ids), std::nullopt, false);
}

Tensor call_csr_sddmm(const Pattern& matrix, const Tensor& a, const Tensor& b,
                      std::string_view kind, const Pattern& transpose) {
  static const auto op = find_op<MatrixOp<Tensor>>("torch_ext::csr_sddmm");
  return op.call(matrix.indptr, matrix.indices, optional_of(matrix.ids), a, b, kind,
                 optional_of(transpose.indptr), optional_of(transpose.indices),
                 optional_of(transpose.ids), std::nullopt, false);
}

Pattern call_group_index(const Tensor& index, const c10::SymInt& size) {
  static const auto op =
      find_op<std::tuple<Tensor, Tensor>(const Tensor&, c10::SymInt)>("torch_ext::_group_index");
  const auto group = [&](unsigned /*parts*/) {
    const auto [indptr, order] = op.call(index, size);
    return Groupings{Pattern{indptr, {}, order}, Pattern{}};
  };
  return (can_reuse(index) ? reused(index, {size.expect_int()}, 0, group) : group(0)).own;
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
