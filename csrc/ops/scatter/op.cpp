#include <ATen/OpMathType.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/segment_reduce.h>
#include <ATen/ops/zeros.h>

#include <string>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/hand_over.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/scatter/kernel.h"
#include "ops/scatter/rows.h"

namespace torch_ext::ops {

using at::Tensor;

bool is_for_atomics(const Tensor& rows, const Tensor& index, const c10::SymInt& size) {
  c10::SymInt any_width = 1;
  for (const c10::SymInt& extent : rows.sym_sizes().slice(1)) any_width *= extent;
  const auto width = any_width.maybe_as_int();
  const auto count = index.sym_size(0).maybe_as_int();
  const auto groups = size.maybe_as_int();
  if (rows.scalar_type() == at::kDouble || !width) return false;
  if (*width <= kWidestForAtomics) return count.value_or(0) < INT32_MAX;
  return !rows.is_cpu() && count && groups && is_small_for_atomics(*count, *groups, *width);
}

namespace {

using Kind = AtomicScatter::Kind;

Pattern groups_of(const OptionalTensor& indptr, const OptionalTensor& order) {
  return {tensor_of(indptr), Tensor(), tensor_of(order)};
}

void check_index(const OpChecks& check, const Tensor& src, const Tensor& index,
                 const c10::SymInt& size, const Pattern& groups) {
  check.not_0d("src", src);
  check.index_list("index", index);
  check.same_device("index", index, "src", src);
  check.not_negative("size", size);
  if (!groups.indptr.defined()) return;
  groups.check_segments(check, index.sym_size(0));
  check.same_device("indptr", groups.indptr, "src", src);
  check.row_count("indptr", groups.indptr, size + 1, "offsets");
}

// A call on real tensors, which takes atomics, or the groups that it has, or makes the groups.
struct Scatter {
  const OpChecks check;
  const Tensor& src;
  const Tensor& index;
  c10::SymInt size;
  Pattern given;

  Scatter(const char* op, const Tensor& src, const Tensor& index, c10::SymInt size, Pattern groups)
      : check(op), src(src), index(index), size(std::move(size)), given(std::move(groups)) {
    check.dtype("src", src, kFloatDtypes);
    check_index(check, src, index, this->size, given);
    check.row_count("src", src, index.sym_size(0), "ids");
  }

  [[nodiscard]] bool has_no_work() const { return src.is_meta() || row_width(src) == 0; }
  // Traced code may bring needless groups. They are ignored, so the bits are an eager call's.
  [[nodiscard]] bool takes_atomics() const {
    const bool ascends = given.indptr.defined() && !given.ids.defined();
    return !ascends && is_for_atomics(src, index, size);
  }
  [[nodiscard]] Pattern groups() const {
    return given.indptr.defined() ? given : call_group_index(index, size);
  }

  void run_atomics(Kind kind, const Tensor& out, int64_t* positions = nullptr) const {
    const Tensor rows = src.contiguous();
    const Tensor ids = index.contiguous();
    check.matrix_shape(size, 32 * kWidestForAtomics);
    const AtomicScatter job{kind,
                            dtype_of(src.scalar_type()),
                            rows.const_data_ptr(),
                            {index_array(ids), size.expect_int()},
                            ids.numel(),
                            row_width(src),
                            out.mutable_data_ptr(),
                            positions};
    on_device_of(src, cpu::scatter_atomically, TORCH_EXT_ON_GPU(launch_scatter_atomically), job,
                 WorkspaceBeside(src));
  }
};

Tensor scatter_sum(const Tensor& src, const Tensor& index, c10::SymInt size,
                   const OptionalTensor& indptr, const OptionalTensor& order) {
  const Scatter call("_scatter_sum", src, index, size, groups_of(indptr, order));
  Tensor out = empty_rows(size, src, src.scalar_type());
  if (call.has_no_work()) return out;
  if (call.takes_atomics()) {
    call.run_atomics(Kind::kSum, out);
  } else {
    reduce_rows(call.check, call.groups(), src.size(0), Reduction::kSum, src, Tensor(), out);
  }
  return out;
}

Tensor scatter_softmax(const Tensor& src, const Tensor& index, c10::SymInt size,
                       const OptionalTensor& indptr, const OptionalTensor& order) {
  const Scatter call("_scatter_softmax", src, index, size, groups_of(indptr, order));
  if (!call.has_no_work() && !call.takes_atomics()) {
    const c10::impl::ExcludeDispatchKeyGuard in_its_dtype(c10::autocast_dispatch_keyset);
    return call_softmax(src, call.groups());
  }
  Tensor out = empty_rows(src.sym_size(0), src, src.scalar_type());
  if (!call.has_no_work()) call.run_atomics(Kind::kSoftmax, out);
  return out;
}

std::tuple<Tensor, Tensor> scatter_extreme(const Tensor& src, const Tensor& index, c10::SymInt size,
                                           bool of_min, const OptionalTensor& indptr,
                                           const OptionalTensor& order) {
  const Scatter call("_scatter_extreme", src, index, size, groups_of(indptr, order));
  const Tensor out = empty_rows(size, src, src.scalar_type());
  const Tensor positions = empty_rows(size, src, at::kLong);
  if (call.has_no_work()) return {out, positions};
  if (call.takes_atomics()) {
    call.run_atomics(of_min ? Kind::kMin : Kind::kMax, out, positions.mutable_data_ptr<int64_t>());
  } else {
    TensorPass pass(call.check, call.groups(), src.size(0), src);
    const GroupedExtreme job{of_min, pass.dtype(), pass.features(src), out.mutable_data_ptr(),
                             positions.mutable_data_ptr<int64_t>()};
    pass.comparing_ids().run(job, cpu::find_extremes, TORCH_EXT_ON_GPU(launch_find_extremes));
  }
  return {out, positions};
}

// Products are rare, so torch's own kernel does them. It takes each group in order.
Tensor scatter_product(const Tensor& src, const Tensor& index, c10::SymInt size) {
  const Scatter call("_scatter_product", src, index, size, {});
  if (call.has_no_work()) return empty_rows(size, src, src.scalar_type());
  const Pattern groups = call.groups();
  if (src.size(0) == 0 || size == 0) return empty_rows(size, src, src.scalar_type()).fill_(1);
  const Tensor sorted =
      src.detach().index_select(0, groups.ids).to(at::toOpMathType(src.scalar_type())).contiguous();
  return at::segment_reduce(sorted, "prod", {}, {}, groups.indptr.to(at::kLong), 0, /*unsafe=*/true,
                            1)
      .to(src.scalar_type());
}

// The groups are only for its gradient.
Tensor gather_rows(const Tensor& src, const Tensor& index, const OptionalTensor& indptr,
                   const OptionalTensor& order) {
  constexpr OpChecks kCheck("_gather_rows");
  kCheck.dtype("src", src, kRealDtypes);
  kCheck.not_0d("src", src);
  check_index(kCheck, src, index, src.sym_size(0), groups_of(indptr, order));
  Tensor out = empty_rows(index.sym_size(0), src, src.scalar_type());
  if (out.is_meta() || out.numel() == 0) return out;

  const Tensor rows = src.contiguous();
  const Tensor ids = index.contiguous();
  const RowCopy job{rows.const_data_ptr(),
                    {index_array(ids), src.size(0)},
                    ids.numel(),
                    row_width(src) * src.element_size(),
                    out.mutable_data_ptr()};
  on_device_of(src, cpu::copy_rows, TORCH_EXT_ON_GPU(launch_copy_rows), job);
  return out;
}

Tensors sum_backward(const Tensors& grads, const Saved& saved) {
  return {call_gather_rows(grads[0], saved.tensors[0])};
}

Tensor record_sum(const Tensor& src, const Tensor& index, c10::SymInt size,
                  const OptionalTensor& indptr, const OptionalTensor& order) {
  static constexpr Backward kBackward{"ScatterSumBackward", sum_backward};
  const Pattern groups = groups_of(indptr, order);
  Recording recording(kBackward, {src});
  Tensor out = recording.outputs_of([&] { return call_scatter_sum(src, index, size, groups); });
  if (recording.has_tangent())
    set_tangent(out, call_scatter_sum(tangent_of(src), index, size, groups));
  if (recording.needs_backward()) recording.save({index});
  return out;
}

Tensors gather_backward(const Tensors& grads, const Saved& saved) {
  const Tensors& all = saved.tensors;
  return {call_scatter_sum(grads[0], all[0], saved.constants[0].toSymInt(),
                           {all[1], Tensor(), all[2]})};
}

Tensor record_gather(const Tensor& src, const Tensor& index, const OptionalTensor& indptr,
                     const OptionalTensor& order) {
  static constexpr Backward kBackward{"GatherRowsBackward", gather_backward};
  const Pattern groups = groups_of(indptr, order);
  Recording recording(kBackward, {src});
  Tensor out = recording.outputs_of([&] { return call_gather_rows(src, index, groups); });
  if (recording.has_tangent()) set_tangent(out, call_gather_rows(tangent_of(src), index, groups));
  if (recording.needs_backward())
    recording.save({index, groups.indptr, groups.ids}, {src.sym_size(0)});
  return out;
}

Tensor times_jacobian(const Tensor& any_vector, const Tensor& softmax, const Tensor& index,
                      const c10::SymInt& size, const Pattern& groups) {
  const Tensor vector = any_vector.to(at::toOpMathType(softmax.scalar_type()));
  const Tensor means = call_scatter_sum(vector.mul(softmax), index, size, groups);
  return vector.sub(call_gather_rows(means, index, groups)).mul(softmax).to(softmax.scalar_type());
}

Tensors softmax_backward(const Tensors& grads, const Saved& saved) {
  const Tensors& all = saved.tensors;
  return {times_jacobian(grads[0], all[3], all[0], saved.constants[0].toSymInt(),
                         {all[1], Tensor(), all[2]})};
}

Tensor record_softmax(const Tensor& src, const Tensor& index, c10::SymInt size,
                      const OptionalTensor& indptr, const OptionalTensor& order) {
  static constexpr Backward kBackward{"ScatterSoftmaxBackward", softmax_backward};
  const Pattern groups = groups_of(indptr, order);
  Recording recording(kBackward, {src});
  Tensor out = recording.outputs_of([&] { return call_scatter_softmax(src, index, size, groups); });
  if (recording.has_tangent())
    set_tangent(out, times_jacobian(tangent_of(src), out, index, size, groups));
  if (recording.needs_backward()) recording.save({index, groups.indptr, groups.ids, out}, {size});
  return out;
}

// The position of an empty group is that of a spare row after the entries.
Tensor zero_rows(const c10::SymInt& count, const Tensor& like) {
  c10::SymDimVector shape(like.sym_sizes());
  shape[0] = count;
  return at::zeros({}, like.options()).expand_symint(shape);
}

Tensors extreme_backward(const Tensors& grads, const Saved& saved) {
  const c10::SymInt count = saved.constants[0].toSymInt();
  return {zero_rows(count + 1, grads[0]).scatter(0, saved.tensors[0], grads[0]).slice(0, 0, -1)};
}

std::tuple<Tensor, Tensor> record_extreme(const Tensor& src, const Tensor& index, c10::SymInt size,
                                          bool of_min, const OptionalTensor& indptr,
                                          const OptionalTensor& order) {
  static constexpr Backward kBackward{"ScatterExtremeBackward", extreme_backward};
  Recording recording(kBackward, {src});
  auto results = recording.outputs_of(
      [&] { return call_scatter_extreme(src, index, size, of_min, groups_of(indptr, order)); });
  const auto& [out, positions] = results;
  if (recording.has_tangent())
    set_tangent(out, at::cat({tangent_of(src), zero_rows(1, src)}).gather(0, positions));
  if (recording.needs_backward()) recording.save({positions}, {src.sym_size(0)});
  return results;
}

bool batch_as_features(BatchedCall& call) {
  return call.varies_only_in({"src"}) && call.stack({"src"}, 1).finish(1);
}

}  // namespace

Tensor call_scatter_sum(const Tensor& src, const Tensor& index, const c10::SymInt& size,
                        const Pattern& groups) {
  static const auto op = find_op<decltype(scatter_sum)>("torch_ext::_scatter_sum");
  return op.call(src, index, size, optional_of(groups.indptr), optional_of(groups.ids));
}

Tensor call_gather_rows(const Tensor& src, const Tensor& index, const Pattern& groups) {
  static const auto op = find_op<decltype(gather_rows)>("torch_ext::_gather_rows");
  return op.call(src, index, optional_of(groups.indptr), optional_of(groups.ids));
}

Tensor call_scatter_softmax(const Tensor& src, const Tensor& index, const c10::SymInt& size,
                            const Pattern& groups) {
  static const auto op = find_op<decltype(scatter_softmax)>("torch_ext::_scatter_softmax");
  return op.call(src, index, size, optional_of(groups.indptr), optional_of(groups.ids));
}

std::tuple<Tensor, Tensor> call_scatter_extreme(const Tensor& src, const Tensor& index,
                                                const c10::SymInt& size, bool of_min,
                                                const Pattern& groups) {
  static const auto op = find_op<decltype(scatter_extreme)>("torch_ext::_scatter_extreme");
  return op.call(src, index, size, of_min, optional_of(groups.indptr), optional_of(groups.ids));
}

Tensor call_scatter_product(const Tensor& src, const Tensor& index, const c10::SymInt& size) {
  static const auto op = find_op<decltype(scatter_product)>("torch_ext::_scatter_product");
  return op.call(src, index, size);
}

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string rows = "(Tensor src, Tensor index, SymInt size";
  const std::string groups = ", Tensor? indptr=None, Tensor? order=None) -> ";
  define_op<scatter_sum>(library, "_scatter_sum" + rows + groups + "Tensor", batch_as_features)
      .autograd<record_sum>();
  define_op<scatter_softmax>(library, "_scatter_softmax" + rows + groups + "Tensor",
                             batch_as_features)
      .autograd<record_softmax>();
  define_op<scatter_extreme>(
      library, "_scatter_extreme" + rows + ", bool of_min" + groups + "(Tensor, Tensor)",
      batch_as_features)
      .autograd<record_extreme>();
  define_op<scatter_product>(library, "_scatter_product" + rows + ") -> Tensor", batch_as_features)
      .no_autograd();
  define_op<gather_rows>(library, "_gather_rows(Tensor src, Tensor index" + groups + "Tensor",
                         batch_as_features)
      .autograd<record_gather>();
}

}  // namespace torch_ext::ops
