// SpMM and SDDMM, each of which is the other's gradient.
#include <ATen/ops/empty.h>

#include <string>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/spmm/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// The arguments that both ops share.
struct Matrix {
  Pattern own;
  Pattern transpose;  // only for gradients, and may be undefined
  Tensor winners;     // likewise
  bool winners_by_col;

  // `x` has a row for each column.
  void check(const OpChecks& check, const char* name, const Tensor& x) const {
    own.check_matrix(check);
    check.features(name, x, own.indptr);
    transpose.check_transpose(check, own, name, x);
    if (!winners.defined()) return;
    check.dtype("winners", winners, DtypeSet("int32", {at::kInt}));
    check.same_device("winners", winners, "indptr", own.indptr);
    check.same_features("winners", winners, name, x);
    check.row_count("winners", winners, winners_by_col ? x.sym_size(0) : own.rows(), "lines");
  }

  Winners hand_winners_to(TensorPass& pass) const {
    return {static_cast<const uint32_t*>(pass.comparing_ids().features(winners)), winners_by_col};
  }

  [[nodiscard]] Matrix flipped(const c10::SymInt& cols) const {
    return {transpose.indptr.defined() ? transpose : call_transpose(own, cols), own, winners,
            !winners_by_col};
  }

  // The matrix on which a sum has the derivatives of this "max" or "min".
  [[nodiscard]] Matrix where_won(const Tensor& x, const Tensor& values,
                                 std::string_view reduce) const {
    return {own, transpose, call_winners(own, x, values, reduce), false};
  }

  // Calls either op.
  template <typename Op, typename Second>
  Tensor pass_to(const Op& op, const Tensor& first, const Second& second,
                 std::string_view option) const {
    return op.call(own.indptr, own.indices, optional_of(own.ids), first, second, option,
                   optional_of(transpose.indptr), optional_of(transpose.indices),
                   optional_of(transpose.ids), optional_of(winners), winners_by_col);
  }
};

// What the backward pass of either op needs. An operand that it does not need is undefined.
struct Kept {
  Tensor first;
  Tensor second;
  Matrix matrix;
  std::string_view option;
  c10::SymInt cols;

  void save(Recording& recording) const {
    const auto& [own, transpose, winners, winners_by_col] = matrix;
    recording.save({first, second, own.indptr, own.indices, own.ids, transpose.indptr,
                    transpose.indices, transpose.ids, winners},
                   {winners_by_col, option, cols});
  }

  static Kept from(const Saved& saved) {
    const Tensors& all = saved.tensors;
    const Matrix matrix{
        {all[2], all[3], all[4]}, {all[5], all[6], all[7]}, all[8], saved.constants[0].toBool()};
    return {all[0], all[1], matrix, saved.constants[1].toStringView(),
            saved.constants[2].toSymInt()};
  }
};

// The schema of both ops, around function(first, second, matrix, option).
template <typename Second, auto Function>
Tensor with_schema(const Tensor& indptr, const Tensor& indices, const OptionalTensor& edge_ids,
                   const Tensor& first, const Second& second, std::string_view option,
                   const OptionalTensor& t_indptr, const OptionalTensor& t_indices,
                   const OptionalTensor& t_edge_ids, const OptionalTensor& winners,
                   bool winners_by_col) {
  const Matrix matrix{{indptr, indices, tensor_of(edge_ids)},
                      {tensor_of(t_indptr), tensor_of(t_indices), tensor_of(t_edge_ids)},
                      tensor_of(winners),
                      winners_by_col};
  return Function(first, tensor_of(second), matrix, option);
}

Tensor spmm(const Tensor& x, const Tensor& values, const Matrix& matrix, std::string_view reduce) {
  constexpr OpChecks kCheck("csr_spmm");
  const Pattern& own = matrix.own;
  matrix.check(kCheck, "x", x);
  own.check_values(kCheck, values, x, own.nnz());
  const Reduction reduction = parse_reduction(kCheck, reduce);
  TORCH_EXT_REQUIRE(kCheck, reduction == Reduction::kSum || !matrix.winners.defined(),
                    "winners go only with 'sum', got '", reduce, "'");
  Tensor out = empty_rows(own.rows(), x, x.scalar_type());
  if (!matrix.winners.defined()) {
    reduce_rows(kCheck, own, own.nnz(), reduction, x, values, out);
  } else if (!out.is_meta() && out.numel() > 0) {
    TensorPass pass(kCheck, own, own.nnz(), x, TensorPass::heads_of(values));
    const SumOfWinners job{pass.dtype(), pass.features(x), pass.per_head(values),
                           matrix.hand_winners_to(pass), out.mutable_data_ptr()};
    pass.run(job, cpu::sum_winners, TORCH_EXT_ON_GPU(launch_sum_winners));
  }
  return out;
}

Tensor dot_products(const OpChecks& check, const Tensor& a, const Tensor& b, const Matrix& matrix) {
  TORCH_EXT_REQUIRE(check, a.dim() >= 2, "for 'dot', a and b need a dimension of features, got ",
                    a.sym_sizes(), " and ", b.sym_sizes());
  c10::SymDimVector shape(a.sym_sizes().slice(0, a.dim() - 1));
  shape[0] = matrix.own.nnz();
  Tensor out = at::empty_symint(shape, a.options());
  if (out.is_meta()) return out;
  if (row_width(a) == 0) return out.zero_();

  TensorPass pass(check, matrix.own, out.size(0), b, row_width(out));
  const Products job{pass.dtype(), pass.features(a), pass.features(b), out.mutable_data_ptr()};
  pass.with_distinct_ids();
  if (matrix.winners.defined()) {
    pass.run(ProductsOfWinners{job, matrix.hand_winners_to(pass)}, cpu::multiply_winners,
             TORCH_EXT_ON_GPU(launch_multiply_winners));
  } else {
    pass.run(job, cpu::multiply, TORCH_EXT_ON_GPU(launch_multiply));
  }
  return out;
}

Tensor sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view op) {
  constexpr OpChecks kCheck("csr_sddmm");
  matrix.check(kCheck, "b", b);
  kCheck.features("a", a, matrix.own.indptr);
  kCheck.row_count("a", a, matrix.own.rows(), "rows");
  kCheck.same_dtype("b", b, "a", a);
  kCheck.same_features("b", b, "a", a);
  if (op == "dot") return dot_products(kCheck, a, b, matrix);
  TORCH_EXT_REQUIRE(kCheck, op == "add", "op must be 'dot' or 'add', got '", op, "'");
  TORCH_EXT_REQUIRE(kCheck, !matrix.winners.defined(), "winners go only with 'dot'");
  Tensor out = empty_rows(matrix.own.nnz(), a, a.scalar_type());
  add_rows(kCheck, matrix.own, b, 1, a, out);
  return out;
}

Tensor call_spmm(const Tensor& x, const Tensor& values, const Matrix& matrix,
                 std::string_view reduce = "sum") {
  static const auto op =
      find_op<decltype(with_schema<OptionalTensor, spmm>)>("torch_ext::csr_spmm");
  return matrix.pass_to(op, x, optional_of(values), reduce);
}

Tensor call_sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view kind) {
  static const auto op = find_op<decltype(with_schema<Tensor, sddmm>)>("torch_ext::csr_sddmm");
  return matrix.pass_to(op, a, b, kind);
}

bool is_extreme(std::string_view reduce) { return reduce == "max" || reduce == "min"; }

// The product rule, for an op that is linear in each of its operands.
Tensor bilinear_tangent(decltype(call_sddmm) op, const Tensor& first, const Tensor& second,
                        const Matrix& matrix, std::string_view option) {
  const Tensor of_first = tangent_of(first);
  const Tensor of_second = tangent_of(second);
  return sum_of_terms(
      of_first.defined() ? op(of_first, primal_of(second), matrix, option) : Tensor(),
      of_second.defined() ? op(primal_of(first), of_second, matrix, option) : Tensor());
}

Tensor gradient_of_values(const Tensor& grad, const Tensor& x, const Tensor& values,
                          Matrix matrix) {
  const auto by_head = [last = head_dims(values) + 1](const Tensor& tensor) {
    c10::SymDimVector shape(tensor.sym_sizes().slice(0, last));
    shape.push_back(1);
    for (const c10::SymInt& size : tensor.sym_sizes().slice(last)) shape.back() *= size;
    return tensor.reshape_symint(shape);
  };
  if (matrix.winners.defined()) matrix.winners = by_head(matrix.winners);
  return call_sddmm(by_head(grad), by_head(x), matrix, "dot").reshape_symint(values.sym_sizes());
}

Tensors spmm_backward(const Tensors& grads, const Saved& saved) {
  auto [x, values, matrix, reduce, cols] = Kept::from(saved);
  const Tensor grad =
      (reduce == "mean" ? matrix.own.divided_by_length(grads[0]) : grads[0]).contiguous();
  if (is_extreme(reduce)) matrix = matrix.where_won(x, values, reduce);
  return {saved.is_wanted[0] ? call_spmm(grad, values, matrix.flipped(cols)) : Tensor(),
          saved.is_wanted[1] ? gradient_of_values(grad, x, values, matrix) : Tensor()};
}

Tensor spmm_tangent(const Tensor& x, const Tensor& values, const Matrix& matrix,
                    std::string_view reduce) {
  if (!is_extreme(reduce)) return bilinear_tangent(call_spmm, x, values, matrix, reduce);
  const Matrix won = matrix.where_won(primal_of(x), primal_of(values), reduce);
  return bilinear_tangent(call_spmm, x, values, won, "sum");
}

Tensor record_spmm(const Tensor& x, const Tensor& values, const Matrix& matrix,
                   std::string_view reduce) {
  static constexpr Backward kBackward{"CsrSpmmBackward", spmm_backward};
  Recording recording(kBackward, {x, values});
  Tensor out = recording.outputs_of([&] { return call_spmm(x, values, matrix, reduce); });
  if (recording.has_tangent()) set_tangent(out, spmm_tangent(x, values, matrix, reduce));
  if (recording.needs_backward()) {
    const bool needs_x = is_extreme(reduce) || (values.defined() && values.requires_grad());
    Kept{needs_x ? x : Tensor(), values, matrix, reduce, x.sym_size(0)}.save(recording);
  }
  return out;
}

Tensors sddmm_backward(const Tensors& grads, const Saved& saved) {
  const Kept kept = Kept::from(saved);
  const Tensor grad = grads[0].contiguous();
  const auto by_row = [&](const Matrix& form, const Tensor& other) {
    return kept.option == "dot" ? call_spmm(other, grad, form)
                                : call_segment_reduce(grad, form.own, "sum");
  };
  return {saved.is_wanted[0] ? by_row(kept.matrix, kept.second) : Tensor(),
          saved.is_wanted[1] ? by_row(kept.matrix.flipped(kept.cols), kept.first) : Tensor()};
}

Tensor record_sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view op) {
  static constexpr Backward kBackward{"CsrSddmmBackward", sddmm_backward};
  const bool is_dot = op == "dot";
  Recording recording(kBackward, {a, b});
  Tensor out = recording.outputs_of([&] { return call_sddmm(a, b, matrix, op); });
  if (recording.has_tangent()) {
    set_tangent(out, is_dot ? bilinear_tangent(call_sddmm, a, b, matrix, op)
                            : call_sddmm(tangent_or_zeros(a), tangent_or_zeros(b), matrix, op));
  }
  if (recording.needs_backward()) {
    Kept{is_dot ? a : Tensor(), is_dot ? b : Tensor(), matrix, op, b.sym_size(0)}.save(recording);
  }
  return out;
}

// Autocast mixes precisions. Features keep theirs, since a copy would cost what it saves.
Tensor autocast_spmm(const Tensor& x, const Tensor& values, const Matrix& matrix,
                     std::string_view reduce) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autocast_dispatch_keyset);
  const bool casts = values.defined() && values.is_floating_point() && x.is_floating_point();
  return call_spmm(x, casts ? values.to(x.scalar_type()) : values, matrix, reduce);
}

Tensor autocast_sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view op) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autocast_dispatch_keyset);
  if (!a.is_floating_point() || !b.is_floating_point()) return call_sddmm(a, b, matrix, op);
  const at::ScalarType wider = c10::promoteTypes(a.scalar_type(), b.scalar_type());
  return call_sddmm(a.to(wider), b.to(wider), matrix, op);
}

// The batch becomes more heads.
bool batch_sddmm(BatchedCall& call) {
  return call.varies_only_in({"a", "b", "winners"}) &&
         call.stack({"a", "b", "winners"}, 1).finish(1);
}

template <typename Second, auto Function, auto Autograd, auto Autocast>
void define_matrix_op(torch::Library& library, const std::string& name, const std::string& operands,
                      BatchingRule rule) {
  const std::string schema =
      name + "(Tensor indptr, Tensor indices, Tensor? edge_ids, " + operands +
      ", Tensor? t_indptr=None, Tensor? t_indices=None, Tensor? t_edge_ids=None, "
      "Tensor? winners=None, bool winners_by_col=False) -> Tensor";
  define_op<with_schema<Second, Function>>(library, schema, rule)
      .template autograd<with_schema<Second, Autograd>>()
      .template autocast<with_schema<Second, Autocast>>();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_matrix_op<OptionalTensor, spmm, record_spmm, autocast_spmm>(
      library, "csr_spmm", "Tensor x, Tensor? values=None, str reduce='sum'",
      batch_weighted_reduction);
  define_matrix_op<Tensor, sddmm, record_sddmm, autocast_sddmm>(
      library, "csr_sddmm", "Tensor a, Tensor b, str op='dot'", batch_sddmm);
}

}  // namespace torch_ext::ops
