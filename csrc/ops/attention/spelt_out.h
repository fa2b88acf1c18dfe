// Attention with tensors for its entries, for the derivatives that the kernels do not give: those
// of higher order, and forward mode. It works in accumulators.
#pragma once

#include <ATen/OpMathType.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "binding/calls.h"
#include "ops/attention/operands.h"

namespace torch_ext::ops {

class SpeltOut {
  using Tensor = at::Tensor;

 public:
  // `dropout_factors` is undefined without dropout.
  SpeltOut(const Attention& attention, Tensor dropout_factors)
      : attention_(attention),
        own_(attention.matrix.own),
        kind_(attention.kind),
        factor_(attention.factor_or_default()),
        exact_(at::toOpMathType(attention.values().scalar_type())),
        dropout_factors_(std::move(dropout_factors)),
        x_(exactly(attention)),
        sums_(kind_ == ScoreKind::kDot ? products(x_, x_) : added(x_)),
        softmax_(call_softmax(scores(), own_)),
        weights_(dropped(softmax_)) {}

  // `grad_of_scores` may be undefined.
  [[nodiscard]] Operands gradients(const Tensor& any_grad, const Tensor& grad_of_scores) const {
    const Tensor grad = any_grad.to(exact_);
    // A transpose that was made for the kernels alone may lack its ids.
    const Pattern& given = attention_.matrix.transpose;
    const Pattern transpose =
        given.ids.defined() ? given : call_transpose(own_, x_.by_col.sym_size(0));
    const bool has_edge = x_.edge.defined();
    const bool weighs_edge = has_edge && kind_ == ScoreKind::kDot;
    const Tensor at_entries = weighs_edge ? call_gather(grad, own_, own_.nnz()) : Tensor();
    Tensor of_weights = call_csr_sddmm(own_, grad, values(x_), "dot", transpose);
    if (weighs_edge) of_weights = of_weights.add(at_entries.mul(x_.edge).sum(-1));
    const Tensor of_scores =
        sum_of_terms(times_softmax_jacobian(dropped(of_weights), softmax_, own_),
                     grad_of_scores.defined() ? in_rows(grad_of_scores) : Tensor());
    const Tensor of_values = call_csr_spmm(transpose, grad, weights_, "sum", own_);

    if (kind_ == ScoreKind::kDot) {
      const Tensor of_sums = of_scores.mul(factor_);
      Operands of{call_csr_spmm(own_, x_.by_col, of_sums, "sum", transpose),
                  call_csr_spmm(transpose, x_.by_row, of_sums, "sum", own_), of_values, of_scores};
      if (!has_edge) return of;
      of.by_row = of.by_row.add(summed(weighted(x_.edge, of_sums), own_));
      of.edge = weighted(call_gather(x_.by_row, own_, own_.nnz()), of_sums)
                    .add(weighted(at_entries, weights_));
      return of;
    }
    const bool is_gat = kind_ == ScoreKind::kGat;
    const Tensor of_sums = sloped(is_gat ? of_scores : weighted(x_.v_or_att, of_scores));
    const Tensor by_row = summed(of_sums, own_);
    const Tensor by_col = summed(of_sums, transpose);
    if (is_gat) return {by_row, by_col, of_values, of_sums};
    return {by_row, by_col.add(of_values), weighted(sloped(sums_), of_scores).sum(0), {}, of_sums};
  }

  // Of the result and of the scores.
  [[nodiscard]] std::pair<Tensor, Tensor> tangents(const Operands& any_tangents) const {
    const Operands t = exactly(any_tangents);
    Tensor of_scores;
    if (kind_ == ScoreKind::kDot) {
      of_scores = sum_of_terms(products(t, x_).add(products(x_, t)).mul(factor_), t.bias);
    } else if (kind_ == ScoreKind::kGat) {
      of_scores = sloped(added(t));
    } else {
      of_scores = sloped(added(t)).mul(x_.v_or_att).add(sloped(sums_).mul(t.v_or_att)).sum(-1);
    }
    const Tensor of_weights = dropped(times_softmax_jacobian(of_scores, softmax_, own_));
    return {attended(t, weights_).add(attended(x_, of_weights)), in_rows(of_scores)};
  }

 private:
  [[nodiscard]] Operands exactly(const Operands& any) const {
    return any.map([&](const Tensor& one) { return one.to(exact_); });
  }
  [[nodiscard]] const Tensor& values(const Operands& x) const {
    return kind_ == ScoreKind::kGatv2 ? x.by_col : x.v_or_att;
  }

  // q . (k + edge), with the q of one and the rest of the other.
  [[nodiscard]] Tensor products(const Operands& of_q, const Operands& x) const {
    Tensor plain = call_csr_sddmm(own_, of_q.by_row, x.by_col, "dot");
    if (!x.edge.defined()) return plain;
    return plain.add(call_gather(of_q.by_row, own_, own_.nnz()).mul(x.edge).sum(-1));
  }

  // What goes into the leaky ReLU.
  [[nodiscard]] Tensor added(const Operands& x) const {
    return sum_of_terms(call_csr_sddmm(own_, x.by_row, x.by_col, "add"),
                        kind_ == ScoreKind::kGat ? x.bias : x.edge);
  }

  [[nodiscard]] Tensor sloped(const Tensor& by_entry) const {
    Tensor is_kept = sums_.gt(0);
    if (kind_ == ScoreKind::kGat)
      is_kept = is_kept.logical_or(sums_.eq(-std::numeric_limits<double>::infinity()));
    return at::where(is_kept, by_entry, by_entry.mul(factor_));
  }

  [[nodiscard]] Tensor scores() const {
    if (kind_ == ScoreKind::kDot) return sum_of_terms(sums_.mul(factor_), x_.bias);
    return kind_ == ScoreKind::kGat ? sloped(sums_) : sloped(sums_).mul(x_.v_or_att).sum(-1);
  }

  [[nodiscard]] Tensor attended(const Operands& x, const Tensor& weights) const {
    const Tensor out = call_csr_spmm(own_, values(x), weights);
    const bool weighs_edge = kind_ == ScoreKind::kDot && x.edge.defined();
    return weighs_edge ? out.add(summed(weighted(x.edge, weights), own_)) : out;
  }

  [[nodiscard]] Tensor dropped(const Tensor& by_entry) const {
    return dropout_factors_.defined() ? by_entry.mul(dropout_factors_) : by_entry;
  }

  // With 0 for an entry in no row.
  [[nodiscard]] Tensor in_rows(const Tensor& by_entry) const {
    const Tensor zeros =
        at::zeros_symint(attention_.shape_by_head(own_.rows()), by_entry.options());
    return call_centre(by_entry, zeros, own_);
  }

  static Tensor weighted(const Tensor& features, const Tensor& by_head) {
    return features.mul(by_head.unsqueeze(-1));
  }
  static Tensor summed(const Tensor& by_entry, const Pattern& pattern) {
    return call_segment_reduce(by_entry, pattern, "sum");
  }

  c10::impl::ExcludeDispatchKeyGuard in_one_dtype_{c10::autocast_dispatch_keyset};
  const Attention& attention_;
  const Pattern& own_;
  ScoreKind kind_;
  double factor_;
  at::ScalarType exact_;
  Tensor dropout_factors_;
  Operands x_;
  Tensor sums_;
  Tensor softmax_;
  Tensor weights_;
};

}  // namespace torch_ext::ops
