// All of a GATConv on one set of nodes, after its linear map. In plain eager code it is one node of
// the backward graph, and the scores' gradients join that of the features as it is written.
#include <ATen/OpMathType.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>

#include "binding/calls.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/attention/kernel.h"
#include "ops/attention/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

constexpr OpChecks kCheck("_gat");

// `h` is [nodes, heads * width], and the two vectors are [1, heads, width].
struct Layer {
  Groupings matrix;
  Tensor h;
  Tensor att_source;
  Tensor att_target;
  double negative_slope;
  Tensor seed;
  double dropout;

  void check() const {
    matrix.own.check_matrix(kCheck);
    kCheck.rank("att_source", att_source, 3);
    const c10::SymInt heads = att_source.sym_size(1);
    const c10::SymInt width = att_source.sym_size(2);
    kCheck.features("h", h, matrix.own.indptr);
    kCheck.shape("h", h, {matrix.own.rows(), heads * width});
    for (const auto& [name, att] :
         {std::pair("att_source", &att_source), std::pair("att_target", &att_target)}) {
      kCheck.features(name, *att, matrix.own.indptr);
      kCheck.shape(name, *att, {c10::SymInt(1), heads, width});
    }
  }

  [[nodiscard]] at::ScalarType exact() const { return at::toOpMathType(h.scalar_type()); }

  [[nodiscard]] Tensor by_head(const Tensor& rows) const {
    return rows.reshape_symint({rows.sym_size(0), att_source.sym_size(1), att_source.sym_size(2)});
  }

  [[nodiscard]] Attention attention(const Tensor& of_target, const Tensor& of_source) const {
    return {
        {of_target, of_source, by_head(h)}, matrix, ScoreKind::kGat, negative_slope, seed, dropout};
  }

  [[nodiscard]] Attention scored_by_torch() const {
    const auto scores = [&](const Tensor& att) { return by_head(h).mul(att.to(exact())).sum(-1); };
    return attention(scores(att_target), scores(att_source));
  }

  [[nodiscard]] Attention scored_by_kernel() const {
    const auto room = [&] {
      return at::empty({h.size(0), att_source.size(1)}, h.options().dtype(exact()));
    };
    Attention scored = attention(room(), room());
    scored.check(kCheck);
    TensorPass pass(kCheck, matrix.own, matrix.own.nnz(), h, att_source.size(1));
    const NodeScores job{pass.dtype(),
                         pass.features(h),
                         pass.per_head(att_source.to(exact())),
                         pass.per_head(att_target.to(exact())),
                         scored.by_col.mutable_data_ptr(),
                         scored.by_row.mutable_data_ptr()};
    pass.run(job, cpu::score_nodes, TORCH_EXT_ON_GPU(launch_score_nodes));
    return scored;
  }
};

// Of h and the two vectors, as are the next.
Tensors gradients_by_kernel(const Layer& layer, const Attention& scored, const Summary& summary,
                            const Tensor& grad) {
  const Tensor& h = layer.h;
  const int64_t heads = layer.att_source.size(1);
  const int64_t head_width = layer.att_source.size(2);
  const int64_t width = h.size(1);
  const Tensor of_scores = at::empty({h.size(0), 2 * heads}, h.options());
  const Operands of = differentiate(scored, summary, grad, {}, {},
                                    {layer.att_source, layer.att_target, {}, of_scores});
  // One thin matrix product pairs every head with every other. Its diagonal blocks are wanted.
  const Tensor blocks =
      of_scores.t()
          .mm(h)
          .as_strided({2, 1, heads, head_width}, {width, 0, 2 * width + head_width, 1})
          .contiguous();
  return {of.v_or_att.view(h.sizes()), blocks[0], blocks[1]};
}

Tensors gradients_by_ops(const Layer& layer, const Summary& summary, const Tensor& grad) {
  const Attention scored = layer.scored_by_torch();
  const Operands of = gradients_of(scored, summary, grad);
  const Tensor as_source = of.by_col.unsqueeze(-1);
  const Tensor as_target = of.by_row.unsqueeze(-1);
  const Tensor of_h =
      of.v_or_att.add(as_source.mul(layer.att_source)).add(as_target.mul(layer.att_target));
  return {of_h.reshape_symint(layer.h.sym_sizes()), as_source.mul(scored.v_or_att).sum(0, true),
          as_target.mul(scored.v_or_att).sum(0, true)};
}

Tensors gat_backward(const Tensors& grads, const Saved& saved) {
  const c10::impl::ExcludeDispatchKeyGuard as_in_forward(c10::autocast_dispatch_keyset);
  const Tensors& all = saved.tensors;
  const Layer layer{{{all[0], all[1], all[2]}, {all[3], all[4], all[5]}},
                    all[6],
                    all[7],
                    all[8],
                    saved.constants[0].toDouble(),
                    all[9],
                    saved.constants[1].toDouble()};
  const Summary summary{all[12], all[13]};
  const Tensor grad = layer.by_head(grads[0]);
  const bool by_kernel = !at::areAnyTensorSubclassLike(all) && are_plain({grad}) &&
                         !is_differentiated({grad, layer.h, layer.att_source, layer.att_target});
  Tensors gradients =
      by_kernel ? gradients_by_kernel(layer, layer.attention(all[10], all[11]), summary, grad)
                : gradients_by_ops(layer, summary, grad);
  gradients.push_back(saved.is_wanted[3] ? sum_of_rows(grads[0]) : Tensor());
  return gradients;
}

Tensor gat(const Tensor& indptr, const Tensor& indices, const OptionalTensor& edge_ids,
           const OptionalTensor& t_indptr, const OptionalTensor& t_indices,
           const OptionalTensor& t_edge_ids, const Tensor& h, const Tensor& att_source,
           const Tensor& att_target, const OptionalTensor& any_bias, double negative_slope,
           const OptionalTensor& seed, double dropout) {
  const c10::impl::ExcludeDispatchKeyGuard in_one_dtype(c10::autocast_dispatch_keyset);
  const Groupings matrix{{indptr, indices, tensor_of(edge_ids)},
                         {tensor_of(t_indptr), tensor_of(t_indices), tensor_of(t_edge_ids)}};
  const Layer layer{matrix, h, att_source, att_target, negative_slope, tensor_of(seed), dropout};
  const Tensor bias = tensor_of(any_bias);
  layer.check();
  if (bias.defined()) kCheck.one_row("bias", bias, "h", h);
  if (!are_plain({indptr, indices, h, att_source, att_target, bias, layer.seed}) ||
      h.numel() == 0) {
    const Tensor out = call_attention(layer.scored_by_torch(), false).out;
    return sum_of_terms(out.reshape_symint(h.sym_sizes()), bias);
  }

  static constexpr Backward kBackward{"GatBackward", gat_backward};
  Recording recording(kBackward, {h, att_source, att_target, bias});
  Attention scored;
  Summary summary;
  Tensor out = recording.outputs_of([&] {
    scored = layer.scored_by_kernel();
    const LayerParts parts{.bias = bias.defined() ? bias.reshape(att_source.sizes()) : bias};
    const Attended result = attend(scored, false, recording.needs_backward(), parts);
    summary = result.summary;
    return result.out.view(h.sizes());
  });
  if (recording.needs_backward()) {
    const auto& [own, transpose] = matrix;
    recording.save({own.indptr, own.indices, own.ids, transpose.indptr, transpose.indices,
                    transpose.ids, h, att_source, att_target, layer.seed, scored.by_row,
                    scored.by_col, summary.normalizers, summary.kept},
                   {negative_slope, dropout});
  }
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_composite<gat>(
      library,
      "_gat(Tensor indptr, Tensor indices, Tensor? edge_ids, Tensor? t_indptr, Tensor? t_indices, "
      "Tensor? t_edge_ids, Tensor h, Tensor att_source, Tensor att_target, Tensor? bias, "
      "float negative_slope, Tensor? seed, float dropout) -> Tensor");
}

}  // namespace torch_ext::ops
