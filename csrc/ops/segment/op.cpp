// With edge_ids, position e of the ranges is row edge_ids[e] of a per-entry tensor.
#include <ATen/OpMathType.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include <string>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/segment/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

Pattern segments_of(const Tensor& indptr, const OptionalTensor& edge_ids) {
  return {indptr, Tensor(), tensor_of(edge_ids)};
}

// For a `src` that has a row for each entry.
Pattern checked_segments(const OpChecks& check, const Tensor& src, const Tensor& indptr,
                         const OptionalTensor& edge_ids) {
  Pattern segments = segments_of(indptr, edge_ids);
  check.features("src", src, indptr);
  segments.check_segments(check, src.sym_size(0));
  return segments;
}

Tensor segment_reduce(const Tensor& src, const Tensor& indptr, std::string_view reduce,
                      const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("segment_reduce");
  const Pattern segments = checked_segments(kCheck, src, indptr, edge_ids);
  const Reduction reduction = parse_reduction(kCheck, reduce);
  Tensor out = empty_rows(segments.rows(), src, src.scalar_type());
  reduce_rows(kCheck, segments, src.sym_size(0), reduction, src, Tensor(), out);
  return out;
}

Tensor segment_gather(const Tensor& src, const Tensor& indptr, c10::SymInt size,
                      const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("segment_gather");
  const Pattern segments = segments_of(indptr, edge_ids);
  kCheck.not_negative("size", size);
  kCheck.features("src", src, indptr);
  segments.check_segments(kCheck, size);
  kCheck.row_count("src", src, segments.rows(), "ranges");
  Tensor out = empty_rows(size, src, src.scalar_type());
  if (out.is_meta() || row_width(out) == 0) return out;

  TensorPass pass(kCheck, segments, size, out);
  const RowGather job{pass.dtype(), pass.features(src), out.mutable_data_ptr()};
  pass.without_sources().with_distinct_ids().run(job, cpu::gather_rows,
                                                 TORCH_EXT_ON_GPU(launch_gather_rows));
  return out;
}

Tensor segment_softmax(const Tensor& src, const Tensor& indptr, const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("segment_softmax");
  const Pattern segments = checked_segments(kCheck, src, indptr, edge_ids);
  Tensor out = empty_rows(src.sym_size(0), src, src.scalar_type());
  if (out.is_meta() || row_width(out) == 0) return out;

  TensorPass pass(kCheck, segments, src.size(0), src);
  const Softmax job{pass.dtype(), pass.features(src), out.mutable_data_ptr()};
  pass.with_distinct_ids().run(job, cpu::softmax, TORCH_EXT_ON_GPU(launch_softmax));
  return out;
}

// Each entry less its range's row of `centres`, and 0 outside every range, whatever `src` has
// there.
Tensor segment_centre(const Tensor& src, const Tensor& centres, const Tensor& indptr,
                      const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("_segment_centre");
  const Pattern segments = checked_segments(kCheck, src, indptr, edge_ids);
  kCheck.features("centres", centres, indptr);
  kCheck.row_count("centres", centres, segments.rows(), "ranges");
  kCheck.same_dtype("centres", centres, "src", src);
  kCheck.same_features("centres", centres, "src", src);
  Tensor out = empty_rows(src.sym_size(0), src, src.scalar_type());
  add_rows(kCheck, segments, src, -1, centres, out);
  return out;
}

// Every op here saves its segments first.
Pattern saved_segments(const Saved& saved) { return {saved.tensors[0], {}, saved.tensors[1]}; }

bool is_linear(std::string_view reduce) { return reduce == "sum" || reduce == "mean"; }

// One more than each winner's id, so that an empty range's, which is kNoEntry, wraps round to 0.
Tensor rows_after_a_spare(const Pattern& segments, const Tensor& src, std::string_view reduce) {
  const Tensor winners = call_winners(segments, src, Tensor(), reduce);
  return winners.to(at::kLong).add(1).bitwise_and(int64_t{kNoEntry});
}

Tensors reduce_backward(const Tensors& grads, const Saved& saved) {
  const Pattern segments = saved_segments(saved);
  const std::string_view reduce = saved.constants[0].toStringView();
  if (is_linear(reduce)) {
    const Tensor grad = reduce == "mean" ? segments.divided_by_length(grads[0]) : grads[0];
    return {call_gather(grad, segments, saved.constants[1].toSymInt())};
  }
  const Tensor& src = saved.tensors[2];
  c10::SymDimVector shape(src.sym_sizes());
  shape[0] += 1;
  const Tensor zeros = at::zeros({}, src.options()).expand_symint(shape);
  return {zeros.scatter(0, rows_after_a_spare(segments, src, reduce), grads[0]).slice(0, 1)};
}

Tensor reduce_tangent(const Tensor& src, const Pattern& segments, std::string_view reduce) {
  if (is_linear(reduce)) return call_segment_reduce(tangent_of(src), segments, reduce);
  c10::SmallVector<int64_t, 8> spare_first_row(2 * src.dim(), 0);
  spare_first_row[2 * src.dim() - 2] = 1;
  return at::constant_pad_nd(tangent_of(src), spare_first_row)
      .gather(0, rows_after_a_spare(segments, primal_of(src), reduce));
}

Tensor record_reduce(const Tensor& src, const Tensor& indptr, std::string_view reduce,
                     const OptionalTensor& edge_ids) {
  static constexpr Backward kBackward{"SegmentReduceBackward", reduce_backward};
  const Pattern segments = segments_of(indptr, edge_ids);
  Recording recording(kBackward, {src});
  Tensor out = recording.outputs_of([&] { return call_segment_reduce(src, segments, reduce); });
  if (recording.has_tangent()) set_tangent(out, reduce_tangent(src, segments, reduce));
  if (recording.needs_backward()) {
    const Tensor compared = is_linear(reduce) ? Tensor() : src;
    recording.save({indptr, segments.ids, compared}, {reduce, src.sym_size(0)});
  }
  return out;
}

Tensors gather_backward(const Tensors& grads, const Saved& saved) {
  return {call_segment_reduce(grads[0], saved_segments(saved), "sum")};
}

Tensor record_gather(const Tensor& src, const Tensor& indptr, c10::SymInt size,
                     const OptionalTensor& edge_ids) {
  static constexpr Backward kBackward{"SegmentGatherBackward", gather_backward};
  const Pattern segments = segments_of(indptr, edge_ids);
  Recording recording(kBackward, {src});
  Tensor out = recording.outputs_of([&] { return call_gather(src, segments, size); });
  if (recording.has_tangent()) set_tangent(out, call_gather(tangent_of(src), segments, size));
  if (recording.needs_backward()) recording.save({indptr, segments.ids});
  return out;
}

Tensors softmax_backward(const Tensors& grads, const Saved& saved) {
  return {times_softmax_jacobian(grads[0], saved.tensors[2], saved_segments(saved))};
}

Tensor record_softmax(const Tensor& src, const Tensor& indptr, const OptionalTensor& edge_ids) {
  static constexpr Backward kBackward{"SegmentSoftmaxBackward", softmax_backward};
  const Pattern segments = segments_of(indptr, edge_ids);
  Recording recording(kBackward, {src});
  Tensor out = recording.outputs_of([&] { return call_softmax(src, segments); });
  if (recording.has_tangent()) {
    set_tangent(out, times_softmax_jacobian(tangent_of(src), out, segments));
  }
  if (recording.needs_backward()) recording.save({indptr, segments.ids, out});
  return out;
}

Tensors centre_backward(const Tensors& grads, const Saved& saved) {
  const Pattern segments = saved_segments(saved);
  const Tensor sums = call_segment_reduce(grads[0], segments, "sum");
  const Tensor zeros = at::zeros_symint(sums.sym_sizes(), sums.options());
  return {saved.is_wanted[0] ? call_centre(grads[0], zeros, segments) : Tensor(), sums.neg()};
}

Tensor record_centre(const Tensor& src, const Tensor& centres, const Tensor& indptr,
                     const OptionalTensor& edge_ids) {
  static constexpr Backward kBackward{"SegmentCentreBackward", centre_backward};
  const Pattern segments = segments_of(indptr, edge_ids);
  Recording recording(kBackward, {src, centres});
  Tensor out = recording.outputs_of([&] { return call_centre(src, centres, segments); });
  if (recording.has_tangent()) {
    set_tangent(out, call_centre(tangent_or_zeros(src), tangent_or_zeros(centres), segments));
  }
  if (recording.needs_backward()) recording.save({indptr, segments.ids});
  return out;
}

// As with torch.softmax on a GPU, the result is at least float32.
Tensor autocast_softmax(const Tensor& src, const Tensor& indptr, const OptionalTensor& edge_ids) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autocast_dispatch_keyset);
  return call_softmax(src.to(at::toOpMathType(src.scalar_type())), segments_of(indptr, edge_ids));
}

bool batch_as_features(BatchedCall& call) {
  return call.varies_only_in({"src", "centres"}) && call.stack({"src", "centres"}, 1).finish(1);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string ids = ", *, Tensor? edge_ids=None) -> Tensor";
  define_op<segment_reduce>(library,
                            "segment_reduce(Tensor src, Tensor indptr, str reduce='sum'" + ids,
                            batch_as_features)
      .autograd<record_reduce>();
  define_op<segment_gather>(library, "segment_gather(Tensor src, Tensor indptr, SymInt size" + ids,
                            batch_as_features)
      .autograd<record_gather>();
  define_op<segment_softmax>(library, "segment_softmax(Tensor src, Tensor indptr" + ids,
                             batch_as_features)
      .autograd<record_softmax>()
      .autocast<autocast_softmax>();
  define_op<segment_centre>(
      library, "_segment_centre(Tensor src, Tensor centres, Tensor indptr" + ids, batch_as_features)
      .autograd<record_centre>();
}

}  // namespace torch_ext::ops
