// SpMM whose entries have a row of features, which is added to or multiplied with their column's.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <string>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/hand_over.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/propagate/kernel.h"
#include "ops/propagate/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

struct Operands {
  Groupings matrix;
  Tensor x;
  Tensor values;
  Combination how;
  bool averages;
  // As in _propagate.
  Tensor eps;

  void check(const OpChecks& check) const {
    const Pattern& own = matrix.own;
    own.check_matrix(check);
    check.features("x", x, own.indptr);
    matrix.transpose.check_transpose(check, own, "x", x);
    check.features("values", values, own.indptr);
    check.same_dtype("values", values, "x", x);
    check.same_features("values", values, "x", x);
    check.row_count("values", values, own.nnz(), "entries");
    check_eps(check, eps, x, own);
  }

  // Of a contiguous indptr.
  [[nodiscard]] DegreeScale scale(const Tensor& indptr) const {
    using Power = DegreeScale::Power;
    return {averages ? Power::kMinusOne : Power::kZero, index_array(indptr), indptr.numel() - 1};
  }

  // Calls either op.
  template <typename Op, typename... More>
  auto pass_to(const Op& op, const More&... more) const {
    const auto& [own, transpose] = matrix;
    return op.call(own.indptr, own.indices, optional_of(own.ids), optional_of(transpose.indptr),
                   optional_of(transpose.indices), optional_of(transpose.ids), x, values, how.adds,
                   how.rectifies, averages, optional_of(eps), more...);
  }

  // The rest spell the op out, with a row for each entry, for what the kernels do not cover.

  [[nodiscard]] Tensor at_entries(const Tensor& by_col) const {
    c10::SymDimVector shape(by_col.sym_sizes());
    shape[0] = matrix.own.rows();
    return call_csr_sddmm(matrix.own, at::zeros_symint(shape, by_col.options()), by_col, "add",
                          matrix.transpose);
  }

  [[nodiscard]] Tensor combined(const Tensor& nodes) const {
    return how.adds ? nodes.add(values) : nodes.mul(values);
  }

  [[nodiscard]] Tensor through_gate(const Tensor& tensor, const Tensor& nodes) const {
    return how.rectifies ? tensor.masked_fill(combined(nodes).le(0), 0) : tensor;
  }

  [[nodiscard]] Tensor plus_own_rows(const Tensor& sums, const Tensor& own) const {
    return eps.defined() ? sums.add(own.mul(eps.add(1))) : sums;
  }
};

template <auto Function, typename... More>
auto with_operands(const Tensor& indptr, const Tensor& indices, const OptionalTensor& edge_ids,
                   const OptionalTensor& t_indptr, const OptionalTensor& t_indices,
                   const OptionalTensor& t_edge_ids, const Tensor& x, const Tensor& values,
                   bool adds, bool rectifies, bool averages, const OptionalTensor& eps,
                   More... more) {
  const Groupings matrix{{indptr, indices, tensor_of(edge_ids)},
                         {tensor_of(t_indptr), tensor_of(t_indices), tensor_of(t_edge_ids)}};
  return Function(Operands{matrix, x, values, {adds, rectifies}, averages, tensor_of(eps)},
                  more...);
}

Tensor sum_combined(const Operands& operands) {
  constexpr OpChecks kCheck("_combined_sum");
  operands.check(kCheck);
  const Pattern& own = operands.matrix.own;
  Tensor out = empty_rows(own.rows(), operands.x, operands.x.scalar_type());
  if (out.is_meta() || out.numel() == 0) return out;

  const Tensor indptr = own.indptr.contiguous();
  TensorPass pass(kCheck, own, own.nnz(), operands.x);
  const CombinedSum job{pass.dtype(),
                        pass.features(operands.x),
                        pass.features(operands.values),
                        pass.per_head(operands.eps),
                        operands.how,
                        operands.scale(indptr),
                        out.mutable_data_ptr()};
  pass.run(job, cpu::sum_combined, TORCH_EXT_ON_GPU(launch_sum_combined));
  return out;
}

// The gradients of x and of the values. The second has no rows unless it is wanted.
std::tuple<Tensor, Tensor> differentiate(const Operands& operands, const Tensor& grad,
                                         bool of_values) {
  constexpr OpChecks kCheck("_combined_sum_backward");
  const auto& [matrix, x, values, how, averages, eps] = operands;
  operands.check(kCheck);
  kCheck.features("grad", grad, matrix.own.indptr);
  kCheck.same_dtype("grad", grad, "x", x);
  kCheck.same_features("grad", grad, "x", x);
  kCheck.row_count("grad", grad, matrix.own.rows(), "rows");
  const Tensor by_col = empty_rows(x.sym_size(0), x, x.scalar_type());
  const Tensor by_entry = empty_rows(of_values ? matrix.own.nnz() : 0, x, x.scalar_type());
  if (x.is_meta()) return {by_col, by_entry};
  if (x.numel() == 0) return {by_col, by_entry.zero_()};

  const Tensor indptr = matrix.own.indptr.contiguous();
  TensorPass pass(kCheck, flipped(matrix, x.size(0)).own, matrix.own.nnz(), grad);
  const CombinedSumGradients job{
      {pass.dtype(), pass.features(x), pass.features(values), pass.per_head(eps), how,
       operands.scale(indptr), by_col.mutable_data_ptr()},
      pass.features(grad),
      of_values ? by_entry.mutable_data_ptr() : nullptr};
  if (of_values) pass.with_distinct_ids();
  pass.run(job, cpu::differentiate_combined, TORCH_EXT_ON_GPU(launch_differentiate_combined));
  return {by_col, by_entry};
}

constexpr auto kSum = with_operands<sum_combined>;
constexpr auto kDifferentiate = with_operands<differentiate, const Tensor&, bool>;

Tensor call_sum(const Operands& operands) {
  static const auto op = find_op<std::remove_pointer_t<decltype(kSum)>>("torch_ext::_combined_sum");
  return operands.pass_to(op);
}

Tensors sum_backward(const Tensors& grads, const Saved& saved) {
  const Tensors& all = saved.tensors;
  const auto flag = [&](int which) { return saved.constants[which].toBool(); };
  const Operands operands{{{all[0], all[1], all[2]}, {all[3], all[4], all[5]}},
                          all[6],
                          all[7],
                          {flag(0), flag(1)},
                          flag(2),
                          all[8]};
  const auto& [matrix, x, values, how, averages, eps] = operands;
  const Tensor of_eps = saved.is_wanted[2] ? gradient_of_eps(grads[0], x) : Tensor();
  if (!is_differentiated({grads[0], x, values, eps})) {
    static const auto op = find_op<std::remove_pointer_t<decltype(kDifferentiate)>>(
        "torch_ext::_combined_sum_backward");
    const bool of_values = saved.is_wanted[1];
    const auto [by_col, by_entry] = operands.pass_to(op, grads[0], of_values);
    return {by_col, of_values ? by_entry : Tensor(), of_eps};
  }
  const Tensor nodes = operands.at_entries(x);
  const Tensor by_row = averages ? matrix.own.divided_by_length(grads[0]) : grads[0];
  const Tensor grad =
      operands.through_gate(call_gather(by_row, matrix.own, matrix.own.nnz()), nodes);
  const Tensor by_col = call_segment_reduce(how.adds ? grad : grad.mul(values),
                                            flipped(matrix, x.sym_size(0)).own, "sum");
  return {operands.plus_own_rows(by_col, grads[0]), how.adds ? grad : grad.mul(nodes), of_eps};
}

Tensor sum_tangent(Operands operands) {
  const Tensor of_x = tangent_or_zeros(operands.x);
  const Tensor of_nodes = operands.at_entries(of_x);
  const Tensor of_values = tangent_or_zeros(operands.values);
  const Tensor from_eps = tangent_from_eps(operands.eps, operands.x);
  operands.values = primal_of(operands.values);
  operands.eps = primal_of(operands.eps);
  const Tensor nodes = operands.at_entries(primal_of(operands.x));
  const Tensor terms = operands.how.adds ? of_nodes.add(of_values)
                                         : of_nodes.mul(operands.values).add(nodes.mul(of_values));
  const Tensor sums = call_segment_reduce(operands.through_gate(terms, nodes), operands.matrix.own,
                                          operands.averages ? "mean" : "sum");
  return sum_of_terms(operands.plus_own_rows(sums, of_x), from_eps);
}

Tensor record_sum(const Operands& operands) {
  static constexpr Backward kBackward{"CombinedSumBackward", sum_backward};
  const auto& [matrix, x, values, how, averages, eps] = operands;
  Recording recording(kBackward, {x, values, eps});
  Tensor out = recording.outputs_of([&] { return call_sum(operands); });
  if (recording.has_tangent()) set_tangent(out, sum_tangent(operands));
  if (recording.needs_backward()) {
    const auto& [own, transpose] = matrix;
    const Tensor saved_eps = copy_to_save(eps);
    recording.save({own.indptr, own.indices, own.ids, transpose.indptr, transpose.indices,
                    transpose.ids, x, values, saved_eps},
                   {how.adds, how.rectifies, averages});
  }
  return out;
}

bool batch_gradients(BatchedCall& call) {
  return call.varies_only_in({"x", "values", "grad"}) &&
         call.stack({"x", "values", "grad"}, -1).finish(-1);
}

// CSR.spmm with any of its options.
Tensor spmm(const Tensor& indptr, const Tensor& indices, const OptionalTensor& edge_ids,
            const OptionalTensor& t_indptr, const OptionalTensor& t_indices,
            const OptionalTensor& t_edge_ids, const Tensor& x, const OptionalTensor& any_values,
            std::string_view reduce, std::string_view combine,
            std::optional<std::string_view> activation) {
  constexpr OpChecks kCheck("CSR.spmm");
  const Reduction reduction = parse_reduction(kCheck, reduce);
  TORCH_EXT_REQUIRE(kCheck, combine == "mul" || combine == "add",
                    "combine must be 'mul' or 'add', got '", combine, "'");
  TORCH_EXT_REQUIRE(kCheck, !activation || activation == "relu",
                    "activation must be None or 'relu', got '", *activation, "'");
  Operands operands{{{indptr, indices, tensor_of(edge_ids)},
                     {tensor_of(t_indptr), tensor_of(t_indices), tensor_of(t_edge_ids)}},
                    x,
                    tensor_of(any_values),
                    {combine == "add", activation.has_value()},
                    reduction == Reduction::kMean,
                    Tensor()};
  const auto& [own, transpose] = operands.matrix;
  Tensor& values = operands.values;
  kCheck.features("x", x, indptr);
  if (!values.defined())
    return call_csr_spmm(own, activation ? x.relu() : x, values, reduce, transpose);
  // As in csr_spmm.
  if (is_autocasting() && values.is_floating_point()) values = values.to(x.scalar_type());
  own.check_values(kCheck, values, x, own.nnz());

  const bool has_whole_rows = head_dims(values) + 1 == x.dim() && values.dim() == x.dim();
  if (has_whole_rows && (reduction == Reduction::kSum || operands.averages))
    return call_sum(operands);
  if (combine == "mul" && !activation) return call_csr_spmm(own, x, values, reduce, transpose);
  if (values.dim() > x.dim()) values = values.squeeze(1);
  while (values.dim() < x.dim()) values = values.unsqueeze(-1);
  const Tensor terms = operands.combined(operands.at_entries(x));
  return call_segment_reduce(activation ? terms.relu() : terms, own, reduce);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string matrix =
      "(Tensor indptr, Tensor indices, Tensor? edge_ids, Tensor? t_indptr, Tensor? t_indices, "
      "Tensor? t_edge_ids, Tensor x, ";
  const std::string operands =
      matrix + "Tensor values, bool adds, bool rectifies, bool averages, Tensor? eps";
  define_op<kSum>(library, "_combined_sum" + operands + ") -> Tensor", batch_with_eps)
      .autograd<with_operands<record_sum>>();
  define_op<kDifferentiate>(
      library,
      "_combined_sum_backward" + operands + ", Tensor grad, bool of_values) -> (Tensor, Tensor)",
      batch_gradients)
      .no_autograd();
  define_composite<spmm>(
      library,
      "_spmm" + matrix + "Tensor? values, str reduce, str combine, str? activation) -> Tensor");
}

}  // namespace torch_ext::ops
