// The functions of torch_ext.scatter that take an index, with torch_scatter's meanings. An `out` is
// only read here: each returns what the caller is to copy into it.
#include <ATen/OpMathType.h>
#include <ATen/ops/logaddexp.h>
#include <ATen/ops/where.h>

#include <cmath>
#include <string>

#include "binding/registration.h"
#include "ops/scatter/frame.h"
#include "ops/scatter/reductions.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using OptionalSize = std::optional<c10::SymInt>;

// The groups of each list of a batch come after those of the one before.
Reductions reductions_in(const Frame& frame, const c10::SymInt& size, bool ascends) {
  const Tensor& index = frame.index();
  if (!frame.is_batched()) return {index, size, ascends};
  const Tensor checked = checked_index(index.flatten(), size).reshape_symint(index.sym_sizes());
  return {checked.add(starts_of(frame, size)).flatten(), frame.batch() * size, ascends};
}

// One call of a function that takes an index.
struct Call {
  OpChecks check;
  Frame frame;
  c10::SymInt length;
  c10::SymInt size;
  Reductions reductions;
  Tensor rows;
  // What `out` held, as rows. Undefined without one.
  Tensor before;

  Call(const char* name, const DtypeSet& dtypes, const Tensor& src, const Tensor& index,
       int64_t dim, const OptionalTensor& out, const OptionalSize& dim_size, bool ascends = false)
      : check(name),
        frame(check, "index", index, src.sym_sizes(), dim),
        length(src.sym_size(frame.dim())),
        size(checked_size(dtypes, src, index, out, dim_size)),
        reductions(reductions_in(frame, size, ascends)),
        rows(frame.rows_of(src)),
        // A copy, since a derivative may need it after `out` is overwritten.
        before(out ? frame.rows_of(out->clone()) : Tensor()) {}

  [[nodiscard]] c10::SymInt checked_size(const DtypeSet& dtypes, const Tensor& src,
                                         const Tensor& index, const OptionalTensor& out,
                                         const OptionalSize& dim_size) const {
    check.dtype("src", src, dtypes);
    check.same_device("index", index, "src", src);
    if (out) {
      check.rank("out", *out, src.dim());
      check_out(check, *out, src,
                with_length(src.sym_sizes(), frame.dim(), out->sym_size(frame.dim())));
      return out->sym_size(frame.dim());
    }
    TORCH_EXT_REQUIRE(check, dim_size, "dim_size or out must be given");
    check.not_negative("dim_size", *dim_size);
    return *dim_size;
  }

  [[nodiscard]] Tensor by_group(const Tensor& results) const {
    return frame.tensor_of(results, size);
  }
  [[nodiscard]] Tensor by_entry(const Tensor& results) const {
    return frame.tensor_of(results, length);
  }
  [[nodiscard]] Tensor plus_before(const Tensor& sums) const {
    return before.defined() ? before.add(sums) : sums;
  }
  [[nodiscard]] Tensor exact_rows() const { return rows.to(at::toOpMathType(rows.scalar_type())); }
};

// As rows. A position is that in the batch's lists end to end.
std::tuple<Tensor, Tensor> extreme(Call& call, bool of_min) {
  const auto [values, positions] = call.reductions.extreme(call.rows, of_min);
  if (!call.before.defined()) return {values, positions};
  const c10::SymInt none = call.rows.sym_size(0);
  const Tensor wins = (of_min ? values.lt(call.before) : values.gt(call.before))
                          .logical_or(values.isnan())
                          .logical_and(positions.ne(none));
  return {at::where(wins, values, call.before), positions.masked_fill(wins.logical_not(), none)};
}

// With `ascends`, these two are the segment_*_coo functions.
Tensor scatter(const Tensor& src, const Tensor& index, int64_t dim, const OptionalTensor& out,
               OptionalSize dim_size, std::string_view reduce, bool ascends) {
  Call call(ascends ? "segment_coo" : "scatter", kSourceDtypes, src, index, dim, out, dim_size,
            ascends);
  if (reduce == "sum" || reduce == "add")
    return call.by_group(call.plus_before(call.reductions.sum(call.rows)));
  // torch_scatter rounds an integer mean in these two ways.
  if (reduce == "mean")
    return call.by_group(call.reductions.mean(call.rows, call.before, ascends ? "trunc" : "floor"));
  if (reduce == "min" || reduce == "max")
    return call.by_group(std::get<0>(extreme(call, reduce == "min")));
  TORCH_CHECK_VALUE(reduce == "mul", "torch_ext.", call.check.op(),
                    ": reduce must be 'sum', 'add', 'mul', 'mean', 'min' or 'max', got '", reduce,
                    "'");
  const Tensor products = call.reductions.product(call.rows);
  return call.by_group(call.before.defined() ? call.before.mul(products) : products);
}

std::tuple<Tensor, Tensor> scatter_with_args(const Tensor& src, const Tensor& index, int64_t dim,
                                             const OptionalTensor& out, OptionalSize dim_size,
                                             bool of_min, bool ascends) {
  Call call(ascends ? "segment_coo" : "scatter", kSourceDtypes, src, index, dim, out, dim_size,
            ascends);
  const auto [values, positions] = extreme(call, of_min);
  return {call.by_group(values),
          call.by_group(positions_in_lists(call.frame, positions, call.length))};
}

Tensor scatter_std(const Tensor& any_src, const Tensor& index, int64_t dim,
                   const OptionalTensor& out, OptionalSize dim_size, bool unbiased) {
  const Tensor src = at::isIntegralType(any_src.scalar_type(), true)
                         ? any_src.to(c10::get_default_dtype_as_scalartype())
                         : any_src;
  Call call("scatter_std", kFloatDtypes, src, index, dim, out, dim_size);
  Reductions& reductions = call.reductions;
  const Tensor rows = call.exact_rows();
  const Tensor squares =
      call.plus_before(reductions.sum(rows.sub(reductions.gather(reductions.mean(rows))).square()));
  const Tensor counts = reductions.counts(rows).sub(unbiased ? 1 : 0).clamp_min(1);
  const Tensor variances = squares.div(counts.to(rows.scalar_type()).add(1e-6));
  // The root of 0 has no finite slope, and torch.std gives it 0 too.
  const Tensor is_zero = variances.eq(0);
  return call.by_group(
      variances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0).to(src.scalar_type()));
}

// Scores less their group's largest, and the logarithm of each group's sum of exponentials. Where
// all of a group are -inf, or it has none, that is 0 and `is_void`.
struct LogSums {
  Tensor shifts;
  Tensor shifted;
  Tensor is_void;
  Tensor logs;

  LogSums(Call& call, double eps) {
    const Tensor rows = call.exact_rows();
    const Tensor largest = std::get<0>(call.reductions.extreme(rows.detach(), false));
    shifts = largest.masked_fill(largest.isinf(), 0);
    shifted = rows.sub(call.reductions.gather(shifts));
    const Tensor sums = call.reductions.sum(shifted.exp());
    is_void = sums.eq(0);
    logs = sums.add(eps).masked_fill(is_void, 1).log();
  }
};

Tensor scatter_logsumexp(const Tensor& src, const Tensor& index, int64_t dim,
                         const OptionalTensor& out, OptionalSize dim_size, double eps) {
  Call call("scatter_logsumexp", kFloatDtypes, src, index, dim, out, dim_size);
  const LogSums sums(call, eps);
  Tensor results = sums.logs.add(sums.shifts);
  if (call.before.defined()) {
    results = at::where(sums.is_void, call.before,
                        at::logaddexp(results, call.before.to(results.scalar_type())));
  } else {
    results = results.masked_fill(sums.is_void.logical_and(call.reductions.counts(results).gt(0)),
                                  -INFINITY);
  }
  return call.by_group(results.to(src.scalar_type()));
}

Tensor scatter_log_softmax(const Tensor& src, const Tensor& index, int64_t dim, double eps,
                           OptionalSize dim_size) {
  Call call("scatter_log_softmax", kFloatDtypes, src, index, dim, std::nullopt, dim_size);
  const LogSums sums(call, eps);
  return call.by_entry(sums.shifted.sub(call.reductions.gather(sums.logs)).to(src.scalar_type()));
}

Tensor softmax(const Tensor& src, const Tensor& index, int64_t dim, OptionalSize dim_size) {
  Call call("scatter_softmax", kFloatDtypes, src, index, dim, std::nullopt, dim_size);
  return call.by_entry(call.reductions.softmax(call.rows));
}

// Along `dim` for a 1-D index, and otherwise along the index's last dimension.
Tensor gather(const Tensor& src, const Tensor& index, int64_t dim, const OptionalTensor& out) {
  constexpr OpChecks kCheck("gather");
  kCheck.not_0d("src", src);
  kCheck.not_0d("index", index);
  kCheck.same_device("index", index, "src", src);
  dim = c10::maybe_wrap_dim(dim, src.dim());
  const c10::SymDimVector shape = with_length(src.sym_sizes(), dim, index.sym_size(-1));
  if (out) check_out(kCheck, *out, src, shape);
  const Frame frame(kCheck, "index", index, shape, dim);
  return frame.tensor_of(reductions_in(frame, src.sym_size(dim), false).gather(frame.rows_of(src)),
                         shape[dim]);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string by_index = "(Tensor src, Tensor index, int dim, ";
  const std::string into = by_index + "Tensor? out, SymInt? dim_size, ";
  define_composite<scatter>(library,
                            "_scatter" + into + "str reduce, bool ascends=False) -> Tensor");
  define_composite<scatter_with_args>(
      library,
      "_scatter_with_args" + into + "bool of_min, bool ascends=False) -> (Tensor, Tensor)");
  define_composite<scatter_std>(library, "_scatter_std" + into + "bool unbiased) -> Tensor");
  define_composite<scatter_logsumexp>(library,
                                      "_scatter_logsumexp" + into + "float eps) -> Tensor");
  define_composite<scatter_log_softmax>(
      library, "_log_softmax" + by_index + "float eps, SymInt? dim_size) -> Tensor");
  define_composite<softmax>(library, "_softmax" + by_index + "SymInt? dim_size) -> Tensor");
  define_composite<gather>(library, "_gather" + by_index + "Tensor? out=None) -> Tensor");
}

}  // namespace torch_ext::ops
