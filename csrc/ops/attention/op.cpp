// All of a GATConv on one set of nodes, after its linear map. The kernels give the result and the
// first derivatives of plain tensors. All else is spelt out with the ops on entries.
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/where.h>

#include "binding/autograd.h"
#include "binding/calls.h"
#include "binding/hand_over.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/attention/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

constexpr OpChecks kCheck("_gat");

// The last dimension of `att_source` is a head's width. A row of `h` is its heads, in any shape.
struct Layer {
  Groupings matrix;
  Tensor h;
  Tensor att_source;
  Tensor att_target;
  double negative_slope;

  void check() const {
    matrix.own.check_matrix(kCheck);
    kCheck.features("h", h, matrix.own.indptr);
    kCheck.row_count("h", h, matrix.own.rows(), "nodes");
    matrix.transpose.check_transpose(kCheck, matrix.own, "h", h);
    for (const auto& [name, att] :
         {std::pair("att_source", &att_source), std::pair("att_target", &att_target)}) {
      kCheck.features(name, *att, matrix.own.indptr);
      kCheck.same_dtype(name, *att, "h", h);
    }
    kCheck.same_shape("att_target", att_target, "att_source", att_source);
    c10::SymInt width = 1;
    for (const c10::SymInt& size : h.sym_sizes().slice(1)) width *= size;
    TORCH_EXT_REQUIRE(kCheck, holds(att_source.sym_numel().sym_eq(width)),
                      "att_source must have as many elements as a row of h, ", width,
                      ", got shape ", att_source.sym_sizes());
  }

  [[nodiscard]] c10::SymInt heads() const {
    c10::SymInt count = 1;
    for (const c10::SymInt& size : att_source.sym_sizes().slice(0, att_source.dim() - 1))
      count *= size;
    return count;
  }

  [[nodiscard]] AttentionArgs hand_to(TensorPass& pass, const Tensor& scores,
                                      const Tensor& kept) const {
    return {pass.dtype(),
            pass.features(h),
            pass.per_head(att_source),
            pass.per_head(att_target),
            negative_slope,
            scores.mutable_data_ptr(),
            kept.defined() ? kept.mutable_data_ptr() : nullptr};
  }
};

struct Attended {
  Tensor out;
  // See AttentionArgs.
  Tensor scores;
  Tensor kept;
};

Attended attend(const Layer& layer, const Tensor& bias, bool for_backward) {
  const Tensor& h = layer.h;
  layer.check();
  if (bias.defined()) kCheck.one_row("bias", bias, "h", h);
  Attended result{.out = empty_rows(h.sym_size(0), h, h.scalar_type())};
  if (h.is_meta() || h.numel() == 0) return result;

  const auto exact = h.options().dtype(at::toOpMathType(h.scalar_type()));
  const int64_t heads = layer.heads().expect_int();
  result.scores = at::empty({AttentionArgs::kScoresPerHead * h.size(0) * heads}, exact);
  if (for_backward) result.kept = at::empty({2 * h.numel()}, exact);
  TensorPass pass(kCheck, layer.matrix.own, layer.matrix.own.nnz(), h, heads);
  const Attend job{layer.hand_to(pass, result.scores, result.kept), pass.per_head(bias),
                   result.out.mutable_data_ptr()};
  pass.run(job, cpu::attend, TORCH_EXT_ON_GPU(launch_attend));
  return result;
}

// Of h, att_source and att_target.
Tensors gradients_by_kernel(const Layer& layer, const Tensor& grad, const Tensor& scores,
                            const Tensor& kept) {
  const Tensor& h = layer.h;
  const int64_t nodes = h.size(0);
  const int64_t heads = layer.heads().expect_int();
  const Tensor of_h = empty_rows(nodes, h, h.scalar_type());
  const Tensor of_scores = at::empty({nodes, 2 * heads}, h.options());
  TensorPass pass(kCheck, flipped(layer.matrix, nodes).own, layer.matrix.own.nnz(), h, heads);
  const AttendBackward job{layer.hand_to(pass, scores, kept), pass.features(grad),
                           of_h.mutable_data_ptr(), of_scores.mutable_data_ptr()};
  pass.run(job, cpu::attend_backward, TORCH_EXT_ON_GPU(launch_attend_backward));

  // One thin matrix product pairs every head with every other. Its diagonal blocks are wanted.
  const c10::impl::ExcludeDispatchKeyGuard exactly(c10::autocast_dispatch_keyset);
  const int64_t width = row_width(h);
  const int64_t head_width = width / heads;
  const Tensor blocks = of_scores.t()
                            .mm(h.reshape({nodes, width}))
                            .as_strided({2, heads, head_width}, {width, 2 * width + head_width, 1})
                            .contiguous();
  return {of_h, blocks[0].view(layer.att_source.sizes()), blocks[1].view(layer.att_source.sizes())};
}

// The layer with tensors for its entries.
class SpeltOut {
 public:
  explicit SpeltOut(const Layer& layer)
      : layer_(layer),
        own_(layer.matrix.own),
        h_(by_head(layer.h)),
        att_source_(as_heads(layer.att_source)),
        att_target_(as_heads(layer.att_target)),
        sums_(call_csr_sddmm(own_, dot(h_, att_target_), dot(h_, att_source_), "add")),
        weights_(call_softmax(at::leaky_relu(sums_, layer.negative_slope), own_)) {}

  [[nodiscard]] Tensors gradients(const Tensor& any_grad) const {
    const Tensor grad = by_head(any_grad);
    const Pattern transpose = call_transpose(own_, own_.rows());
    const Tensor of_sums =
        sloped(times_softmax_jacobian(call_csr_sddmm(own_, grad, h_, "dot"), weights_, own_));
    const Tensor as_source = call_segment_reduce(of_sums, transpose, "sum").unsqueeze(-1);
    const Tensor as_target = call_segment_reduce(of_sums, own_, "sum").unsqueeze(-1);
    const Tensor of_h = call_csr_spmm(transpose, grad, weights_)
                            .add(as_source.mul(att_source_))
                            .add(as_target.mul(att_target_));
    const auto of_att = [&](const Tensor& of_scores) {
      return of_scores.mul(h_).sum(0).reshape_symint(layer_.att_source.sym_sizes());
    };
    return {of_h.reshape_symint(layer_.h.sym_sizes()), of_att(as_source), of_att(as_target)};
  }

  // From those of h, att_source and att_target.
  [[nodiscard]] Tensor tangent(const Layer& tangents) const {
    const Tensor of_h = by_head(tangents.h);
    const auto of_scores = [&](const Tensor& att, const Tensor& of_att) {
      return dot(of_h, att).add(dot(h_, as_heads(of_att)));
    };
    const Tensor of_sums = call_csr_sddmm(own_, of_scores(att_target_, tangents.att_target),
                                          of_scores(att_source_, tangents.att_source), "add");
    const Tensor of_weights = times_softmax_jacobian(sloped(of_sums), weights_, own_);
    return call_csr_spmm(own_, of_h, weights_)
        .add(call_csr_spmm(own_, h_, of_weights))
        .reshape_symint(layer_.h.sym_sizes());
  }

 private:
  [[nodiscard]] Tensor by_head(const Tensor& rows) const {
    return rows.reshape_symint({rows.sym_size(0), layer_.heads(), layer_.att_source.sym_size(-1)});
  }
  [[nodiscard]] Tensor as_heads(const Tensor& att) const {
    return att.reshape_symint({layer_.heads(), att.sym_size(-1)});
  }
  static Tensor dot(const Tensor& rows, const Tensor& att) {
    return rows.mul(att).sum(-1, false, rows.scalar_type());
  }
  [[nodiscard]] Tensor sloped(const Tensor& by_entry) const {
    return at::where(sums_.gt(0), by_entry, by_entry.mul(layer_.negative_slope));
  }

  c10::impl::ExcludeDispatchKeyGuard in_one_dtype_{c10::autocast_dispatch_keyset};
  const Layer& layer_;
  const Pattern& own_;
  Tensor h_;
  Tensor att_source_;
  Tensor att_target_;
  Tensor sums_;
  Tensor weights_;
};

template <auto Function>
Tensor with_schema(const Tensor& indptr, const Tensor& indices, const OptionalTensor& t_indptr,
                   const OptionalTensor& t_indices, const Tensor& h, const Tensor& att_source,
                   const Tensor& att_target, const OptionalTensor& bias, double negative_slope) {
  const Groupings matrix{{indptr, indices, Tensor()},
                         {tensor_of(t_indptr), tensor_of(t_indices), Tensor()}};
  return Function(Layer{matrix, h, att_source, att_target, negative_slope}, tensor_of(bias));
}

Tensor gat(const Layer& layer, const Tensor& bias) { return attend(layer, bias, false).out; }

Tensors gat_backward(const Tensors& grads, const Saved& saved) {
  const Tensors& all = saved.tensors;
  const Layer layer{{{all[0], all[1], Tensor()}, {all[2], all[3], Tensor()}},
                    all[4],
                    all[5],
                    all[6],
                    saved.constants[0].toDouble()};
  const Tensor& grad = grads[0];
  const bool by_kernel = all[8].defined() && !at::areAnyTensorSubclassLike(all) &&
                         !at::isTensorSubclassLike(grad) &&
                         !is_differentiated({grad, layer.h, layer.att_source, layer.att_target});
  Tensors gradients = by_kernel ? gradients_by_kernel(layer, grad, all[7], all[8])
                                : SpeltOut(layer).gradients(grad);
  gradients.push_back(saved.is_wanted[3] ? grad.sum(0) : Tensor());
  return gradients;
}

Tensor record_gat(const Layer& layer, const Tensor& bias) {
  static constexpr Backward kBackward{"GatBackward", gat_backward};
  static const auto op = find_op<decltype(with_schema<gat>)>("torch_ext::_gat");
  const auto& [own, transpose] = layer.matrix;
  Recording recording(kBackward, {layer.h, layer.att_source, layer.att_target, bias});
  const auto is_plain = [](const auto&... tensors) {
    return ((!tensors.defined() || !(at::isTensorSubclassLike(tensors) || tensors.is_neg() ||
                                     tensors._is_zerotensor())) &&
            ...);
  };
  Attended attended;
  Tensor out = recording.outputs_of([&] {
    if (recording.needs_backward() && is_plain(layer.h, layer.att_source, layer.att_target, bias,
                                               layer.matrix.own.indptr, layer.matrix.own.indices)) {
      attended = attend(layer, bias, true);
      return attended.out;
    }
    return op.call(layer.matrix.own.indptr, layer.matrix.own.indices,
                   optional_of(layer.matrix.transpose.indptr),
                   optional_of(layer.matrix.transpose.indices), layer.h, layer.att_source,
                   layer.att_target, optional_of(bias), layer.negative_slope);
  });
  if (recording.has_tangent()) {
    const auto with = [&](auto part_of) {
      return Layer{layer.matrix, part_of(layer.h), part_of(layer.att_source),
                   part_of(layer.att_target), layer.negative_slope};
    };
    const Layer primals = with(primal_of);
    set_tangent(out,
                sum_of_terms(SpeltOut(primals).tangent(with(tangent_or_zeros)), tangent_of(bias)));
  }
  if (recording.needs_backward()) {
    recording.save({own.indptr, own.indices, transpose.indptr, transpose.indices, layer.h,
                    layer.att_source, layer.att_target, attended.scores, attended.kept},
                   {layer.negative_slope});
  }
  return out;
}

// The batch becomes more heads.
bool batch_gat(BatchedCall& call) {
  return call.varies_only_in({"h", "att_source", "att_target", "bias"}) &&
         call.stack({"h"}, 1).stack({"att_source", "att_target", "bias"}, 0).finish(1);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<with_schema<gat>>(
      library,
      "_gat(Tensor indptr, Tensor indices, Tensor? t_indptr, Tensor? t_indices, Tensor h, "
      "Tensor att_source, Tensor att_target, Tensor? bias, float negative_slope) -> Tensor",
      batch_gat)
      .autograd<with_schema<record_gat>>();
}

}  // namespace torch_ext::ops
