#include <ATen/ops/empty.h>

#include <string>

#include "binding/autograd.h"
#include "ops/balanced/passes.h"
#include "ops/segment/calls.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// With edge_ids, position e of the ranges is row edge_ids[e] of a per-entry tensor.
struct Segments {
  Tensor indptr;
  Tensor ids;  // undefined if not given

  // The number of rows is 0 if `src` has no dimension, which the checks then refuse.
  static c10::SymInt rows_of(const Tensor& src) { return src.dim() > 0 ? src.sym_size(0) : 0; }

  void check(const OpChecks& check, const Tensor& src, const c10::SymInt& size) const {
    check.indptr(indptr);
    check.features("src", src, indptr);
    if (!ids.defined()) return;
    check.index_list("edge_ids", ids);
    check.same_device("edge_ids", ids, "indptr", indptr);
    check.row_count("edge_ids", ids, size, "entries");
  }

  [[nodiscard]] c10::SymInt count() const { return indptr.sym_size(0) - 1; }

  [[nodiscard]] EntryTensors entries_of(const Tensor& src) const {
    return {.indptr = indptr, .count = src.sym_size(0), .sources = ids, .ids = ids};
  }
};

Tensor segment_reduce(const Tensor& src, const Tensor& indptr, std::string_view reduce,
                      const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("segment_reduce");
  const Segments segments{indptr, tensor_of(edge_ids)};
  segments.check(kCheck, src, Segments::rows_of(src));
  const Reduction reduction = parse_reduction(kCheck, reduce);
  Tensor out = empty_rows(segments.count(), src, src.scalar_type());
  reduce_rows(kCheck, segments.entries_of(src), reduction, src, Tensor(), out);
  return out;
}

Tensor segment_gather(const Tensor& src, const Tensor& indptr, c10::SymInt size,
                      const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("segment_gather");
  const Segments segments{indptr, tensor_of(edge_ids)};
  kCheck.not_negative("size", size);
  segments.check(kCheck, src, size);
  kCheck.row_count("src", src, segments.count(), "ranges");
  Tensor out = empty_rows(size, src, src.scalar_type());
  map_entries(kCheck, {.indptr = indptr, .count = size, .ids = segments.ids},
              MapArgs::Combine::kCopyRow, src, Tensor(), out);
  return out;
}

Tensor segment_softmax(const Tensor& any_src, const Tensor& indptr,
                       const OptionalTensor& edge_ids) {
  constexpr OpChecks kCheck("segment_softmax");
  const Segments segments{indptr, tensor_of(edge_ids)};
  segments.check(kCheck, any_src, Segments::rows_of(any_src));
  Tensor out = empty_rows(any_src.sym_size(0), any_src, any_src.scalar_type());
  if (out.is_meta()) return out;

  const Tensor src = any_src.contiguous();
  // A Normalizer is two floats, as a complex number is.
  const Tensor normalizers =
      empty_rows(segments.count(), src, at::toComplexType(at::toOpMathType(src.scalar_type())));
  const EntryTensors entries = segments.entries_of(src);
  reduce_rows(kCheck, entries, Reduction::kNormalizer, src, Tensor(), normalizers);
  map_entries(kCheck, entries, MapArgs::Combine::kNormalize, normalizers, src, out);
  return out;
}

// Sums and gathers are each other's gradients.
struct SegmentGather : GradientNode<SegmentGather> {
  static Tensor call(const Tensor& src, const Segments& segments, const c10::SymInt& size) {
    static const auto op = find_op<decltype(segment_gather)>("torch_ext::segment_gather");
    return op.call(src, segments.indptr, size, optional_of(segments.ids));
  }

  static void save(AutogradContext* context, const Tensor& /*result*/, const Tensor& /*src*/,
                   const Segments& segments, const c10::SymInt& /*size*/) {
    context->save_for_backward({segments.indptr, segments.ids});
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    return {call_segment_reduce(grads[0], saved[0], "sum", saved[1]), {}, {}};
  }
};

struct SegmentReduce : GradientNode<SegmentReduce> {
  static Tensor call(const Tensor& src, const Segments& segments, std::string_view reduce) {
    return call_segment_reduce(src, segments.indptr, reduce, segments.ids);
  }

  static void save(AutogradContext* context, const Tensor& /*result*/, const Tensor& src,
                   const Segments& segments, std::string_view reduce) {
    const bool is_linear = reduce == "sum" || reduce == "mean";
    context->save_for_backward({segments.indptr, segments.ids, is_linear ? Tensor() : src});
    context->saved_data["reduce"] = std::string(reduce);
    context->saved_data["size"] = src.sym_size(0);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const Segments segments{saved[0], saved[1]};
    const std::string& reduce = context->saved_data["reduce"].toStringRef();
    const c10::SymInt size = context->saved_data["size"].toSymInt();
    if (!saved[2].defined()) {
      const Tensor grad = reduce == "mean" ? divided_by_length(grads[0], saved[0]) : grads[0];
      return {SegmentGather::call(grad, segments, size), {}, {}};
    }
    // Ids are unsigned, so one more than kNoEntry is a spare first row for the empty ranges.
    const Tensor winners = call_winners(saved[0], Tensor(), saved[1], saved[2], Tensor(), reduce);
    const Tensor rows = winners.to(at::kLong).add(1).bitwise_and(int64_t{kNoEntry});
    c10::SymDimVector shape(saved[2].sym_sizes());
    shape[0] += 1;
    return {grads[0].new_zeros_symint(shape).scatter_(0, rows, grads[0]).slice(0, 1), {}, {}};
  }
};

struct SegmentSoftmax : GradientNode<SegmentSoftmax> {
  static Tensor call(const Tensor& src, const Segments& segments) {
    static const auto op = find_op<decltype(segment_softmax)>("torch_ext::segment_softmax");
    return op.call(src, segments.indptr, optional_of(segments.ids));
  }

  static void save(AutogradContext* context, const Tensor& result, const Tensor& /*src*/,
                   const Segments& segments) {
    context->save_for_backward({segments.indptr, segments.ids, result});
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const Segments segments{saved[0], saved[1]};
    const Tensor& softmax = saved[2];
    const Tensor weighted = softmax.to(at::toOpMathType(softmax.scalar_type())).mul(grads[0]);
    const Tensor mean = SegmentGather::call(SegmentReduce::call(weighted, segments, "sum"),
                                            segments, softmax.sym_size(0));
    return {weighted.addcmul(softmax, mean, -1).to(softmax.scalar_type()), {}};
  }
};

Tensor record_reduce(const Tensor& src, const Tensor& indptr, std::string_view reduce,
                     const OptionalTensor& edge_ids) {
  return record<SegmentReduce>("segment_reduce", {{"src", src}}, src,
                               Segments{indptr, tensor_of(edge_ids)}, reduce);
}

Tensor record_gather(const Tensor& src, const Tensor& indptr, c10::SymInt size,
                     const OptionalTensor& edge_ids) {
  return record<SegmentGather>("segment_gather", {{"src", src}}, src,
                               Segments{indptr, tensor_of(edge_ids)}, size);
}

Tensor record_softmax(const Tensor& src, const Tensor& indptr, const OptionalTensor& edge_ids) {
  return record<SegmentSoftmax>("segment_softmax", {{"src", src}}, src,
                                Segments{indptr, tensor_of(edge_ids)});
}

// As with torch.softmax on a GPU, the result is at least float32.
Tensor autocast_softmax(const Tensor& src, const Tensor& indptr, const OptionalTensor& edge_ids) {
  const c10::impl::ExcludeDispatchKeyGuard below(c10::autocast_dispatch_keyset);
  return SegmentSoftmax::call(src.to(at::toOpMathType(src.scalar_type())),
                              {indptr, tensor_of(edge_ids)});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<segment_reduce, record_reduce>(library,
                                           "segment_reduce(Tensor src, Tensor indptr, str "
                                           "reduce='sum', *, Tensor? edge_ids=None) -> Tensor");
  define_op<segment_gather, record_gather>(
      library,
      "segment_gather(Tensor src, Tensor indptr, SymInt size, *, Tensor? edge_ids=None) -> Tensor");
  define_op<segment_softmax, record_softmax, autocast_softmax>(
      library, "segment_softmax(Tensor src, Tensor indptr, *, Tensor? edge_ids=None) -> Tensor");
}

}  // namespace torch_ext::ops
