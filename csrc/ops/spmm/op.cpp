// SpMM and SDDMM, each of which is the other's gradient.
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <string>
#include <tuple>

#include "binding/autograd.h"
#include "ops/balanced/passes.h"
#include "ops/offsets/calls.h"
#include "ops/segment/calls.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

struct Pattern {
  Tensor indptr;
  Tensor indices;
  Tensor ids;  // undefined if positions are the ids

  void check(const OpChecks& check) const {
    check.pattern(indptr, indices);
    check.edge_ids(ids, indices);
  }

  [[nodiscard]] c10::SymInt rows() const { return indptr.sym_size(0) - 1; }
  [[nodiscard]] c10::SymInt nnz() const { return indices.sym_size(0); }

  // For a caller that passed none. Entries in no row go to a spare first row, which is dropped.
  [[nodiscard]] Pattern transposed(const c10::SymInt& cols) const {
    using Sort =
        std::tuple<Tensor, Tensor, Tensor>(const Tensor&, const Tensor&, c10::SymInt, c10::SymInt);
    const Tensor position = at::arange(nnz(), indptr.options().dtype(at::kLong));
    const Tensor in_a_row =
        position.ge(indptr.select(0, 0)).logical_and(position.lt(indptr.select(0, -1)));
    const auto [offsets, row, order] =
        find_op<Sort>("torch_ext::csr_sort")
            .call(indices.to(at::kLong).add(1).mul(in_a_row), call_ptr_to_index(indptr, nnz()),
                  cols + 1, rows() + 1);
    return {offsets.slice(0, 1), row, ids.defined() ? ids.index_select(0, order) : order};
  }
};

// The arguments that both ops share.
struct Matrix {
  Pattern own;
  Pattern transpose;  // only for gradients, and may be undefined
  Tensor winners;     // likewise
  bool winners_by_col;

  // `x` has a row for each column.
  void check(const OpChecks& check, const char* name, const Tensor& x) const {
    own.check(check);
    check.features(name, x, own.indptr);
    if (transpose.indptr.defined() || transpose.indices.defined()) {
      transpose.check(check);
      check.same_device("t_indptr", transpose.indptr, "indptr", own.indptr);
      check.same_shape("t_indices", transpose.indices, "indices", own.indices);
      check.row_count(name, x, transpose.rows(), "columns");
    }
    if (!winners.defined()) return;
    check.dtype("winners", winners, DtypeSet("int32", {at::kInt}));
    check.same_device("winners", winners, "indptr", own.indptr);
    check.same_features("winners", winners, name, x);
    check.row_count("winners", winners, winners_by_col ? x.sym_size(0) : own.rows(), "lines");
  }

  [[nodiscard]] EntryTensors entries() const {
    return {own.indptr, own.nnz(), own.indices, own.ids, winners, winners_by_col};
  }

  [[nodiscard]] Matrix flipped(const c10::SymInt& cols) const {
    return {transpose.indptr.defined() ? transpose : own.transposed(cols), own, winners,
            !winners_by_col};
  }

  // Calls either op.
  template <typename Op, typename Second>
  Tensor pass_to(const Op& op, const Tensor& first, const Second& second,
                 std::string_view option) const {
    return op.call(own.indptr, own.indices, optional_of(own.ids), first, second, option,
                   optional_of(transpose.indptr), optional_of(transpose.indices),
                   optional_of(transpose.ids), optional_of(winners), winners_by_col);
  }

  // The operands come back as saved tensors 0 and 1.
  void save(AutogradContext* context, const Tensor& first, const Tensor& second,
            std::string_view option, const c10::SymInt& cols) const {
    context->save_for_backward({first, second, own.indptr, own.indices, own.ids, transpose.indptr,
                                transpose.indices, transpose.ids, winners});
    context->saved_data["winners_by_col"] = winners_by_col;
    context->saved_data["option"] = std::string(option);
    context->saved_data["cols"] = cols;
  }

  static Matrix saved(AutogradContext* context, const variable_list& tensors) {
    return {{tensors[2], tensors[3], tensors[4]},
            {tensors[5], tensors[6], tensors[7]},
            tensors[8],
            context->saved_data["winners_by_col"].toBool()};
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
  return Function(first, second, matrix, option);
}

// How many of x's dimensions after the first are heads. A single column of values is one head.
int64_t head_dims(const Tensor& values) {
  const bool is_column = values.dim() == 2 && TORCH_GUARD_OR_FALSE(values.sym_size(1).sym_eq(1));
  return is_column ? 0 : values.dim() - 1;
}

void check_values(const OpChecks& check, const Tensor& values, const Tensor& x,
                  const Tensor& indptr, const c10::SymInt& nnz) {
  if (!values.defined()) return;
  check.features("values", values, indptr);
  check.same_dtype("values", values, "x", x);
  check.row_count("values", values, nnz, "entries");
  TORCH_EXT_REQUIRE(
      check, starts_with(x.sym_sizes().slice(1), values.sym_sizes().slice(1, head_dims(values))),
      "values must be [nnz], or [nnz, heads] for an x of [cols, heads, features], got ",
      values.sym_sizes(), " for ", x.sym_sizes());
}

Tensor spmm(const Tensor& x, const OptionalTensor& values, const Matrix& matrix,
            std::string_view reduce) {
  constexpr OpChecks kCheck("csr_spmm");
  matrix.check(kCheck, "x", x);
  check_values(kCheck, tensor_of(values), x, matrix.own.indptr, matrix.own.nnz());
  const Reduction reduction = parse_reduction(kCheck, reduce);
  TORCH_EXT_REQUIRE(kCheck, reduction == Reduction::kSum || !matrix.winners.defined(),
                    "winners go only with 'sum', got '", reduce, "'");
  Tensor out = empty_rows(matrix.own.rows(), x, x.scalar_type());
  reduce_rows(kCheck, matrix.entries(), reduction, x, tensor_of(values), out);
  return out;
}

Tensor sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view op) {
  constexpr OpChecks kCheck("csr_sddmm");
  matrix.check(kCheck, "b", b);
  kCheck.features("a", a, matrix.own.indptr);
  kCheck.row_count("a", a, matrix.own.rows(), "rows");
  kCheck.same_dtype("b", b, "a", a);
  kCheck.same_features("b", b, "a", a);
  TORCH_EXT_REQUIRE(kCheck, op == "dot" || op == "add", "op must be 'dot' or 'add', got '", op,
                    "'");
  if (op == "add") {
    TORCH_EXT_REQUIRE(kCheck, !matrix.winners.defined(), "winners go only with 'dot'");
    Tensor out = empty_rows(matrix.own.nnz(), a, a.scalar_type());
    map_entries(kCheck, matrix.entries(), MapArgs::Combine::kAdd, a, b, out);
    return out;
  }
  TORCH_EXT_REQUIRE(kCheck, a.dim() >= 2, "for 'dot', a and b need a dimension of features, got ",
                    a.sym_sizes(), " and ", b.sym_sizes());
  c10::SymDimVector shape(a.sym_sizes().slice(0, a.dim() - 1));
  shape[0] = matrix.own.nnz();
  Tensor out = at::empty_symint(shape, a.options());
  dot_entries(kCheck, matrix.entries(), a, b, out);
  return out;
}

// Without indices, of segment_reduce. It is found afresh in the backward pass, so that the forward
// one need neither track nor keep it.
Tensor winners(const Tensor& indptr, const OptionalTensor& indices, const OptionalTensor& edge_ids,
               const Tensor& x, const OptionalTensor& values, bool of_min) {
  constexpr OpChecks kCheck("_winners");
  const Tensor ids = tensor_of(edge_ids);
  const Tensor sources = indices.value_or(ids);
  kCheck.indptr(indptr);
  kCheck.features("x", x, indptr);
  if (sources.defined()) Pattern{indptr, sources, ids}.check(kCheck);
  const c10::SymInt nnz = (sources.defined() ? sources : x).sym_size(0);
  check_values(kCheck, tensor_of(values), x, indptr, nnz);
  Tensor out = empty_rows(indptr.sym_size(0) - 1, x, at::kInt);
  reduce_rows(kCheck, {.indptr = indptr, .count = nnz, .sources = sources, .ids = ids},
              of_min ? Reduction::kWinnerOfMin : Reduction::kWinnerOfMax, x, tensor_of(values),
              out);
  return out;
}

Tensor call_spmm(const Tensor& x, const OptionalTensor& values, const Matrix& matrix,
                 std::string_view reduce = "sum") {
  static const auto op =
      find_op<decltype(with_schema<OptionalTensor, spmm>)>("torch_ext::csr_spmm");
  return matrix.pass_to(op, x, values, reduce);
}

Tensor call_sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view kind) {
  static const auto op = find_op<decltype(with_schema<Tensor, sddmm>)>("torch_ext::csr_sddmm");
  return matrix.pass_to(op, a, b, kind);
}

struct Spmm : GradientNode<Spmm> {
  static constexpr auto call = call_spmm;

  static void save(AutogradContext* context, const Tensor& /*result*/, const Tensor& x,
                   const OptionalTensor& values, const Matrix& matrix, std::string_view reduce) {
    const bool needs_x = reduce == "max" || reduce == "min" || (values && values->requires_grad());
    matrix.save(context, needs_x ? x : Tensor(), tensor_of(values), reduce, x.sym_size(0));
  }

  static Tensor gradient_of_values(const Tensor& grad, const Tensor& x, const Tensor& values,
                                   Matrix matrix) {
    const auto by_head = [last = head_dims(values) + 1](const Tensor& tensor) {
      return tensor.dim() > last ? tensor.flatten(last) : tensor.unsqueeze(-1);
    };
    if (matrix.winners.defined()) matrix.winners = by_head(matrix.winners);
    return call_sddmm(by_head(grad), by_head(x), matrix, "dot").view_as(values);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const Tensor& x = saved[0];
    const Tensor& values = saved[1];
    Matrix matrix = Matrix::saved(context, saved);
    const auto& [indptr, indices, ids] = matrix.own;
    const std::string& reduce = context->saved_data["option"].toStringRef();
    const Tensor grad =
        (reduce == "mean" ? divided_by_length(grads[0], indptr) : grads[0]).contiguous();
    if (reduce == "max" || reduce == "min") {
      matrix.winners = call_winners(indptr, indices, ids, x, values, reduce);
      matrix.winners_by_col = false;
    }
    variable_list result(4);
    if (context->needs_input_grad(0)) {
      const c10::SymInt cols = context->saved_data["cols"].toSymInt();
      result[0] = call_spmm(grad, optional_of(values), matrix.flipped(cols));
    }
    if (values.defined() && context->needs_input_grad(1)) {
      result[1] = gradient_of_values(grad, x, values, matrix);
    }
    return result;
  }
};

struct Sddmm : GradientNode<Sddmm> {
  static constexpr auto call = call_sddmm;

  static void save(AutogradContext* context, const Tensor& /*result*/, const Tensor& a,
                   const Tensor& b, const Matrix& matrix, std::string_view op) {
    matrix.save(context, op == "dot" ? a : Tensor(), op == "dot" ? b : Tensor(), op, b.sym_size(0));
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const Matrix matrix = Matrix::saved(context, saved);
    const Tensor grad = grads[0].contiguous();
    const auto gradient_by_row = [&](const Matrix& form, const Tensor& other) {
      return other.defined() ? call_spmm(other, grad, form)
                             : call_segment_reduce(grad, form.own.indptr, "sum", form.own.ids);
    };
    variable_list result(4);
    if (context->needs_input_grad(0)) result[0] = gradient_by_row(matrix, saved[1]);
    if (context->needs_input_grad(1)) {
      result[1] = gradient_by_row(matrix.flipped(context->saved_data["cols"].toSymInt()), saved[0]);
    }
    return result;
  }
};

Tensor record_spmm(const Tensor& x, const OptionalTensor& values, const Matrix& matrix,
                   std::string_view reduce) {
  return record<Spmm>("csr_spmm", {{"x", x}, {"values", tensor_of(values)}}, x, values, matrix,
                      reduce);
}

Tensor record_sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view op) {
  return record<Sddmm>("csr_sddmm", {{"a", a}, {"b", b}}, a, b, matrix, op);
}

// Autocast mixes precisions. Features keep theirs, since a copy would cost what it saves.
Tensor autocast_spmm(const Tensor& x, const OptionalTensor& values, const Matrix& matrix,
                     std::string_view reduce) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autocast_dispatch_keyset);
  const bool casts = values && values->is_floating_point() && x.is_floating_point();
  return call_spmm(x, casts ? values->to(x.scalar_type()) : values, matrix, reduce);
}

Tensor autocast_sddmm(const Tensor& a, const Tensor& b, const Matrix& matrix, std::string_view op) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autocast_dispatch_keyset);
  if (!a.is_floating_point() || !b.is_floating_point()) return call_sddmm(a, b, matrix, op);
  const at::ScalarType wider = c10::promoteTypes(a.scalar_type(), b.scalar_type());
  return call_sddmm(a.to(wider), b.to(wider), matrix, op);
}

template <typename Second, auto... Functions>
void define_matrix_op(torch::Library& library, const std::string& name,
                      const std::string& operands) {
  const std::string schema =
      name + "(Tensor indptr, Tensor indices, Tensor? edge_ids, " + operands +
      ", Tensor? t_indptr=None, Tensor? t_indices=None, Tensor? t_edge_ids=None, "
      "Tensor? winners=None, bool winners_by_col=False) -> Tensor";
  define_op<with_schema<Second, Functions>...>(library, schema.c_str());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_matrix_op<OptionalTensor, spmm, record_spmm, autocast_spmm>(
      library, "csr_spmm", "Tensor x, Tensor? values=None, str reduce='sum'");
  define_matrix_op<Tensor, sddmm, record_sddmm, autocast_sddmm>(library, "csr_sddmm",
                                                                "Tensor a, Tensor b, str op='dot'");
  define_op<winners>(library,
                     "_winners(Tensor indptr, Tensor? indices, Tensor? edge_ids, Tensor x, "
                     "Tensor? values, bool of_min) -> Tensor");
}

}  // namespace torch_ext::ops
