#include "ops/scatter/reductions.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>

#include "binding/calls.h"
#include "ops/scatter/rows.h"

namespace torch_ext::ops {

using at::Tensor;

Tensor checked_index(const Tensor& index, const c10::SymInt& size) {
  return call_gather_rows(at::arange(size, index.options().dtype(at::kLong)), index);
}

Tensor as_column(Tensor column, const Tensor& like) {
  while (column.dim() < like.dim()) column = column.unsqueeze(-1);
  return column;
}

const Pattern& Reductions::groups() {
  if (!groups_.indptr.defined()) {
    groups_ = ascends_ ? Pattern{call_checked_index_to_ptr(index_, size_), {}, {}}
                       : call_group_index(index_, size_);
  }
  return groups_;
}

Pattern Reductions::groups_for(const Tensor& rows) {
  return !ascends_ && is_for_atomics(rows, index_, size_) ? Pattern{} : groups();
}

// Integer atomics commute, so torch's own give the same bits on every run.
Tensor Reductions::reduce_integers(const Tensor& rows, std::string_view reduce, int64_t of_none) {
  c10::SymDimVector shape(rows.sym_sizes());
  shape[0] = size_;
  const Tensor start = at::full_symint(shape, of_none, rows.options());
  const Tensor index = as_column(checked_index(index_, size_), rows).expand_as(rows);
  if (reduce == "sum") return start.scatter_add(0, index, rows);
  return start.scatter_reduce(0, index, rows, reduce, /*include_self=*/false);
}

Tensor Reductions::sum(const Tensor& rows) {
  if (!rows.is_floating_point()) return reduce_integers(rows, "sum", 0);
  return call_scatter_sum(rows, index_, size_, groups_for(rows));
}

Tensor Reductions::mean(const Tensor& rows, const Tensor& start, std::string_view rounding) {
  const bool is_float = rows.is_floating_point();
  if (is_float && !start.defined()) return call_segment_reduce(rows, groups(), "mean");
  const Tensor sums = sum(rows.to(is_float ? at::toOpMathType(rows.scalar_type()) : at::kLong));
  const auto mode = is_float ? std::nullopt : std::optional(rounding);
  return (start.defined() ? sums.add(start) : sums)
      .div(counts(rows).clamp_min(1), mode)
      .to(rows.scalar_type());
}

Tensor Reductions::counts(const Tensor& rows) {
  const Tensor& indptr = groups().indptr;
  return as_column(indptr.slice(0, 1).sub(indptr.slice(0, 0, -1)).to(at::kLong), rows);
}

// The value comes from the product op. Two factors give it derivatives: one that is 1 and has those
// of the ordinary terms, and the product of the zeros, as a polynomial that is exact for two.
Tensor Reductions::product(const Tensor& any_rows) {
  if (!any_rows.is_floating_point()) return reduce_integers(any_rows, "prod", 1);
  const Tensor rows = any_rows.to(at::toOpMathType(any_rows.scalar_type()));
  const Tensor is_zero = rows.eq(0);
  const Tensor value = call_scatter_product(rows.detach().masked_fill(is_zero, 1), index_, size_);
  const Tensor ordinary = rows.masked_fill(is_zero.logical_or(rows.isfinite().logical_not()), 1);
  const Tensor one = sum(ordinary.div(ordinary.detach()).log()).exp();

  const Tensor zeros = at::where(is_zero, rows, 0);
  const Tensor count = sum(is_zero.to(rows.scalar_type()));
  const Tensor single = sum(zeros);
  const Tensor pair = single.square().sub(sum(zeros.square())).div(2);
  const Tensor of_zeros = at::where(
      count.eq(1), single, at::where(count.eq(2), pair, count.eq(0).to(rows.scalar_type())));
  // A zero wins against an overflow, and not against a term that is infinite.
  const Tensor is_zero_product =
      count.gt(0).logical_and(sum(rows.isinf().to(rows.scalar_type())).eq(0));
  return at::where(is_zero_product.logical_and(value.isinf()), value.nan_to_num(), value)
      .mul(one)
      .mul(of_zeros)
      .to(any_rows.scalar_type());
}

std::tuple<Tensor, Tensor> Reductions::extreme(const Tensor& rows, bool of_min) {
  if (rows.is_floating_point())
    return call_scatter_extreme(rows, index_, size_, of_min, groups_for(rows));
  const Tensor values = reduce_integers(rows, of_min ? "amin" : "amax", 0);
  // Counted from the end, so that the first is the greatest and 0 is none.
  const c10::SymInt count = rows.sym_size(0);
  const Tensor from_end =
      as_column(at::arange(count, rows.options().dtype(at::kLong)).neg().add(count), rows);
  const Tensor best =
      reduce_integers(at::where(rows.eq(call_gather_rows(values, index_)), from_end, 0), "amax", 0);
  return {values, best.neg().add(count)};
}

Tensor Reductions::gather(const Tensor& by_group) {
  // Grouped now and not in the backward pass, so that reuse_graphs and a compiler can share it.
  const bool has_backward = by_group.requires_grad() && c10::GradMode::is_enabled();
  return call_gather_rows(by_group, index_, has_backward ? groups_for(by_group) : Pattern{});
}

Tensor Reductions::softmax(const Tensor& rows) {
  return call_scatter_softmax(rows, index_, size_, groups_for(rows));
}

}  // namespace torch_ext::ops
