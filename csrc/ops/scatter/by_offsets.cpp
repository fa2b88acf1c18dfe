// The functions of torch_ext.scatter that take offsets. An `out` is only read, as in by_index.cpp.
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/where.h>

#include <string>

#include "binding/calls.h"
#include "binding/registration.h"
#include "ops/scatter/frame.h"
#include "ops/scatter/reductions.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// One call of a function that takes offsets, along their last dimension.
//
// In general they become an index, with two more groups for each list of a batch: its entries
// before the first offset, and those after the last. Floats without a batch go straight to the
// segment ops.
class Ranges {
 public:
  Ranges(const OpChecks& check, const Tensor& src, const Tensor& indptr)
      : frame_(frame_of(check, src, indptr)), size_(frame_.index().sym_size(-1) - 1) {}

  [[nodiscard]] const Frame& frame() const { return frame_; }
  [[nodiscard]] const c10::SymInt& size() const { return size_; }
  [[nodiscard]] bool are_segments_of(const Tensor& src) const {
    return src.is_floating_point() && !frame_.is_batched();
  }
  [[nodiscard]] Pattern segments() const { return {frame_.index(), {}, {}}; }

  [[nodiscard]] Reductions with_margins(const c10::SymInt& length) const {
    const Tensor indptr = frame_.index().to(at::kLong).reshape_symint({frame_.batch(), size_ + 1});
    const Tensor starts = starts_of(frame_, length);
    const c10::SymInt count = frame_.batch() * length;
    const Tensor offsets = at::cat({at::cat({starts, indptr.add(starts)}, 1).flatten(),
                                    at::full({1}, count, indptr.options())});
    return {call_ptr_to_index(offsets, count), frame_.batch() * (size_ + 2), /*ascends=*/true};
  }

  [[nodiscard]] Tensor without_margins(const Tensor& rows) const {
    return frame_.tensor_of(lists_of(rows, size_ + 2).slice(1, 1, -1).flatten(0, 1), size_)
        .contiguous();
  }

  [[nodiscard]] Tensor with_zero_margins(const Tensor& rows) const {
    const Tensor lists = lists_of(rows, size_);
    const Tensor margin = at::full_symint(with_length(lists.sym_sizes(), 1, 1), 0, rows.options());
    return at::cat({margin, lists, margin}, 1).flatten(0, 1);
  }

 private:
  static Frame frame_of(const OpChecks& check, const Tensor& src, const Tensor& indptr) {
    check.dtype("src", src, kSourceDtypes);
    check.same_device("indptr", indptr, "src", src);
    TORCH_EXT_REQUIRE(check, indptr.dim() >= 1 && indptr.dim() <= src.dim(),
                      "indptr must have from 1 to ", src.dim(), " dimensions, got shape ",
                      indptr.sym_sizes());
    const int64_t dim = indptr.dim() - 1;
    // No offsets at all are no ranges.
    const Tensor offsets = TORCH_GUARD_OR_FALSE(indptr.sym_size(dim).sym_eq(0))
                               ? indptr.new_zeros_symint(with_length(indptr.sym_sizes(), dim, 1))
                               : indptr;
    return {check, "indptr", offsets, with_length(src.sym_sizes(), dim, offsets.sym_size(dim)),
            dim};
  }

  [[nodiscard]] Tensor lists_of(const Tensor& rows, const c10::SymInt& length) const {
    c10::SymDimVector shape = with_length(rows.sym_sizes(), 0, length);
    shape.insert(shape.begin(), frame_.batch());
    return rows.reshape_symint(shape);
  }

  Frame frame_;
  c10::SymInt size_;
};

Ranges ranges_to_reduce(const OpChecks& check, const Tensor& src, const Tensor& indptr,
                        const OptionalTensor& out) {
  Ranges ranges(check, src, indptr);
  if (out)
    check_out(check, *out, src, with_length(src.sym_sizes(), ranges.frame().dim(), ranges.size()));
  return ranges;
}

std::tuple<Tensor, Tensor> segment_csr_with_args(const Tensor& src, const Tensor& indptr,
                                                 const OptionalTensor& out, bool of_min) {
  const Ranges ranges = ranges_to_reduce(OpChecks("segment_csr"), src, indptr, out);
  const Frame& frame = ranges.frame();
  const c10::SymInt length = src.sym_size(frame.dim());
  const auto [values, positions] = ranges.with_margins(length).extreme(frame.rows_of(src), of_min);
  return {ranges.without_margins(values),
          ranges.without_margins(positions_in_lists(frame, positions, length))};
}

Tensor segment_csr(const Tensor& src, const Tensor& indptr, const OptionalTensor& out,
                   std::string_view reduce) {
  if (reduce == "add") reduce = "sum";
  const bool is_extreme = reduce == "min" || reduce == "max";
  TORCH_CHECK_VALUE(
      is_extreme || reduce == "sum" || reduce == "mean",
      "torch_ext.segment_csr: reduce must be 'sum', 'add', 'mean', 'min' or 'max', got '", reduce,
      "'");
  const Ranges ranges = ranges_to_reduce(OpChecks("segment_csr"), src, indptr, out);
  const Frame& frame = ranges.frame();
  const Tensor rows = frame.rows_of(src);
  if (ranges.are_segments_of(src))
    return frame.tensor_of(call_segment_reduce(rows, ranges.segments(), reduce), ranges.size());
  Reductions reductions = ranges.with_margins(src.sym_size(frame.dim()));
  if (is_extreme)
    return ranges.without_margins(std::get<0>(reductions.extreme(rows, reduce == "min")));
  return ranges.without_margins(reduce == "sum" ? reductions.sum(rows) : reductions.mean(rows));
}

// An entry in no range is 0, or keeps what `out` has. `size` is the length without an `out`.
Tensor gather_csr(const Tensor& src, const Tensor& indptr, const OptionalTensor& out,
                  c10::SymInt size) {
  constexpr OpChecks kCheck("gather_csr");
  const Ranges ranges(kCheck, src, indptr);
  const Frame& frame = ranges.frame();
  TORCH_EXT_REQUIRE(kCheck, holds(src.sym_size(frame.dim()).sym_eq(ranges.size())),
                    "src must have length ", ranges.size(), " in dimension ", frame.dim(),
                    ", one for each range, got shape ", src.sym_sizes());
  if (out) kCheck.rank("out", *out, src.dim());
  const c10::SymInt length = out ? out->sym_size(frame.dim()) : size;
  if (out) check_out(kCheck, *out, src, with_length(src.sym_sizes(), frame.dim(), length));
  const auto spread = [&](const Tensor& rows) {
    return ranges.are_segments_of(rows)
               ? call_gather(rows, ranges.segments(), length)
               : ranges.with_margins(length).gather(ranges.with_zero_margins(rows));
  };
  const Tensor rows = spread(frame.rows_of(src));
  if (!out) return frame.tensor_of(rows, length);
  const Tensor is_in_a_range = spread(
      at::full_symint({frame.batch() * ranges.size()}, true, src.options().dtype(at::kBool)));
  return frame.tensor_of(at::where(as_column(is_in_a_range, rows), rows, frame.rows_of(*out)),
                         length);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string by_offsets = "(Tensor src, Tensor indptr, Tensor? out";
  define_composite<segment_csr>(library, "_segment_csr" + by_offsets + ", str reduce) -> Tensor");
  define_composite<segment_csr_with_args>(
      library, "_segment_csr_with_args" + by_offsets + ", bool of_min) -> (Tensor, Tensor)");
  define_composite<gather_csr>(library, "_gather_csr" + by_offsets + ", SymInt size) -> Tensor");
}

}  // namespace torch_ext::ops
