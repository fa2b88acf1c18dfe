// The attention ops. The randomness of dropout comes in as a seed tensor, which torch draws. So
// they are pure, and follow generators, checkpoints and graph replays without knowing of them.
#include <ATen/ops/empty.h>

#include <string>

#include "binding/calls.h"
#include "binding/hand_over.h"
#include "binding/passes.h"
#include "binding/registration.h"
#include "ops/attention/kernel.h"
#include "ops/attention/spelt_out.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;
using Five = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>;

ScoreKind parse_score(std::string_view name) {
  const auto* found = std::ranges::find(kScoreNames, name);
  TORCH_EXT_REQUIRE(OpChecks("_attention"), found != kScoreNames.end(),
                    "score must be 'dot', 'gat' or 'gatv2', got '", name, "'");
  return static_cast<ScoreKind>(found - kScoreNames.begin());
}

// The arguments that three ops start with, around function(attention, the rest).
template <auto Function, typename... More>
auto with_attention(const Tensor& indptr, const Tensor& indices, const OptionalTensor& edge_ids,
                    const OptionalTensor& t_indptr, const OptionalTensor& t_indices,
                    const OptionalTensor& t_edge_ids, const Tensor& by_row, const Tensor& by_col,
                    const Tensor& v_or_att, const OptionalTensor& bias, const OptionalTensor& edge,
                    std::string_view score, std::optional<double> factor,
                    const OptionalTensor& seed, double dropout, More... more) {
  return Function(Attention{{by_row, by_col, v_or_att, tensor_of(bias), tensor_of(edge)},
                            {{indptr, indices, tensor_of(edge_ids)},
                             {tensor_of(t_indptr), tensor_of(t_indices), tensor_of(t_edge_ids)}},
                            parse_score(score),
                            factor,
                            tensor_of(seed),
                            dropout},
                  more...);
}

template <typename Op, typename... More>
auto pass_to(const Op& op, const Attention& all, const More&... more) {
  const auto& [own, transpose] = all.matrix;
  return op.call(own.indptr, own.indices, optional_of(own.ids), optional_of(transpose.indptr),
                 optional_of(transpose.indices), optional_of(transpose.ids), all.by_row, all.by_col,
                 all.v_or_att, optional_of(all.bias), optional_of(all.edge),
                 kScoreNames[static_cast<size_t>(all.kind)], all.factor, optional_of(all.seed),
                 all.dropout, more...);
}

Four as_tuple(const Attended& all) {
  return {all.out, all.scores, all.summary.normalizers, all.summary.kept};
}

Four forward(const Attention& attention, bool with_scores, bool for_backward) {
  attention.check(OpChecks("_attention"));
  return as_tuple(attend(attention, with_scores, for_backward));
}

Five backward(const Attention& attention, const Tensor& normalizers, const Tensor& kept,
              const Tensor& grad, const OptionalTensor& grad_of_scores, bool of_bias,
              bool of_edge) {
  constexpr OpChecks kCheck("_attention_backward");
  const Pattern& own = attention.matrix.own;
  const Summary summary{normalizers, kept};
  attention.check(kCheck);
  summary.check(kCheck, attention);
  kCheck.features("grad", grad, own.indptr);
  kCheck.same_features("grad", grad, "the values", attention.values());
  kCheck.row_count("grad", grad, own.rows(), "rows");
  if (grad_of_scores) {
    TORCH_EXT_REQUIRE(kCheck, attention.kind != ScoreKind::kGat, "'gat' takes no grad_of_scores");
    kCheck.features("grad_of_scores", *grad_of_scores, own.indptr);
    kCheck.shape("grad_of_scores", *grad_of_scores, attention.shape_by_head(own.nnz()));
  }
  const Wanted wanted{of_bias && attention.bias.defined(), of_edge && attention.edge.defined()};
  const Operands of = differentiate(attention, summary, grad, tensor_of(grad_of_scores), wanted);
  return {of.by_row, of.by_col, of.v_or_att, of.bias, of.edge};
}

constexpr auto kForward = with_attention<forward, bool, bool>;
constexpr auto kBackward = with_attention<backward, const Tensor&, const Tensor&, const Tensor&,
                                          const OptionalTensor&, bool, bool>;

Attended call_forward(const Attention& attention, bool with_scores, bool for_backward) {
  static const auto op =
      find_op<std::remove_pointer_t<decltype(kForward)>>("torch_ext::_attention");
  auto [out, scores, normalizers, kept] = pass_to(op, attention, with_scores, for_backward);
  return {std::move(out), std::move(scores), {std::move(normalizers), std::move(kept)}};
}

// What dropout multiplies the first `count` weights by.
Tensor dropout_factors(const Tensor& seed, c10::SymInt count, double dropout, bool in_float64) {
  constexpr OpChecks kCheck("_dropout_factors");
  check_dropout(kCheck, seed, dropout);
  kCheck.not_negative("count", count);
  Tensor out =
      at::empty_symint({count}, seed.options().dtype(in_float64 ? at::kDouble : at::kFloat));
  if (out.is_meta()) return out;
  const DropoutFactors job{dtype_of(out.scalar_type()),
                           Dropout::of(seed.const_data_ptr<int64_t>(), dropout), out.numel(),
                           out.mutable_data_ptr()};
  on_device_of(seed, cpu::fill_dropout_factors, TORCH_EXT_ON_GPU(launch_fill_dropout_factors), job);
  return out;
}

// Undefined without dropout.
Tensor call_dropout_factors(const Attention& attention) {
  static const auto op = find_op<decltype(dropout_factors)>("torch_ext::_dropout_factors");
  if (attention.dropout == 0) return {};
  const c10::SymDimVector shape = attention.shape_by_head(attention.matrix.own.nnz());
  c10::SymInt count = 1;
  for (const c10::SymInt& size : shape) count *= size;
  const bool in_float64 = attention.values().scalar_type() == at::kDouble;
  return op.call(attention.seed, count, attention.dropout, in_float64).view_symint(shape);
}

Tensors attention_backward(const Tensors& grads, const Saved& saved) {
  const Tensors& all = saved.tensors;
  const auto& constants = saved.constants;
  const Attention attention{{all[0], all[1], all[2], all[3], all[4]},
                            {{all[5], all[6], all[7]}, {all[8], all[9], all[10]}},
                            static_cast<ScoreKind>(constants[0].toInt()),
                            constants[1].toDouble(),
                            all[11],
                            constants[2].toDouble()};
  const Tensor& values = attention.values();
  const Tensor grad =
      grads[0].defined()
          ? grads[0]
          : empty_rows(attention.matrix.own.rows(), values, values.scalar_type()).zero_();
  const std::vector<bool>& is_wanted = saved.is_wanted;
  const Operands of =
      gradients_of(attention, {all[12], all[13]}, grad, constants[3].toBool() ? grads[1] : Tensor(),
                   {is_wanted[3], is_wanted[4]});
  return {of.by_row, of.by_col, of.v_or_att, is_wanted[3] ? of.bias : Tensor(),
          is_wanted[4] ? of.edge : Tensor()};
}

Four record(const Attention& attention, bool with_scores, bool for_backward) {
  static constexpr Backward kFormula{"AttentionBackward", attention_backward};
  const auto& [by_row, by_col, v_or_att, bias, edge] = static_cast<const Operands&>(attention);
  Recording recording(kFormula, {by_row, by_col, v_or_att, bias, edge});
  Attended result;
  recording.outputs_of([&] {
    result = call_forward(attention, with_scores, for_backward);
    return std::tuple(result.out, result.scores);
  });
  if (recording.has_tangent()) {
    Attention primals = attention;
    static_cast<Operands&>(primals) = attention.map(primal_of);
    const auto [of_out, of_scores] = SpeltOut(primals, call_dropout_factors(attention))
                                         .tangents(attention.map(tangent_or_zeros));
    set_tangent(result.out, of_out.to(result.out.scalar_type()));
    if (with_scores) set_tangent(result.scores, of_scores);
  }
  if (recording.needs_backward()) {
    const auto& [own, transpose] = attention.matrix;
    const bool is_complete = for_backward || attention.kind != ScoreKind::kGat;
    const Summary summary = is_complete ? result.summary : Summary{};
    recording.save(
        {by_row, by_col, v_or_att, bias, edge, own.indptr, own.indices, own.ids, transpose.indptr,
         transpose.indices, transpose.ids, attention.seed, summary.normalizers, summary.kept},
        {static_cast<int64_t>(attention.kind), attention.factor_or_default(), attention.dropout,
         with_scores});
  }
  return as_tuple(result);
}

// The batch becomes more heads. Not with dropout, where a head's number decides what it keeps.
bool batch_attention(BatchedCall& call) {
  const BatchedCall::Names floats{"by_row",      "by_col", "v_or_att", "bias",          "edge",
                                  "normalizers", "kept",   "grad",     "grad_of_scores"};
  if (call.argument("dropout").toDouble() > 0 || !call.varies_only_in(floats)) return false;
  call.stack(floats, 1);
  if (call.argument("score").toStringView() == "gatv2") call.stack({"v_or_att"}, 0);
  return call.finish(1);
}

// The methods of CSR. The second result is the weights "before" or "after" dropout, or empty.
// With `through_weights` the first is made from them, so that it has a gradient by them as in PyG.
std::tuple<Tensor, Tensor> method(Attention attention, std::optional<std::string_view> weights,
                                  bool through_weights) {
  constexpr const char* kNames[] = {"CSR.attention", "CSR.gat", "CSR.gatv2"};
  const OpChecks check(kNames[static_cast<size_t>(attention.kind)]);
  // Autocast mixes precisions. As in sddmm, the features take the widest of theirs.
  const bool autocasts = is_autocasting();
  if (autocasts && attention.kind != ScoreKind::kGat) {
    std::vector<Tensor*> features{&attention.by_row, &attention.by_col};
    if (attention.kind == ScoreKind::kDot) features.push_back(&attention.v_or_att);
    if (attention.edge.defined()) features.push_back(&attention.edge);
    at::ScalarType widest = attention.by_row.scalar_type();
    for (const Tensor* one : features) widest = c10::promoteTypes(widest, one->scalar_type());
    for (Tensor* one : features) *one = one->is_floating_point() ? one->to(widest) : *one;
  }
  attention.check(check);
  const Attended result = call_attention(attention, weights.has_value());
  if (!weights) return {result.out, result.scores};
  const Pattern& own = attention.matrix.own;
  const at::ScalarType dtype = result.out.scalar_type();
  const auto dropped = [&](const Tensor& softmax) {
    return attention.dropout > 0 ? softmax.mul(call_dropout_factors(attention)) : softmax;
  };
  Tensor returned = call_softmax(result.scores, own);
  if (weights == "after") returned = dropped(returned);
  if (!autocasts) returned = returned.to(dtype);
  if (!through_weights || !returned.requires_grad()) return {result.out, returned};

  const Tensor used = (weights == "after" ? returned : dropped(returned)).to(dtype);
  Tensor out = call_csr_spmm(own, attention.values(), used, "sum", attention.matrix.transpose);
  if (attention.kind == ScoreKind::kDot && attention.edge.defined())
    out = out.add(call_segment_reduce(attention.edge.mul(used.unsqueeze(-1)), own, "sum"));
  return {out, returned};
}

}  // namespace

Attended call_attention(const Attention& attention, bool with_scores) {
  bool requires_grad = false;
  static_cast<void>(attention.map([&](const Tensor& one) {
    requires_grad |= one.requires_grad();
    return one;
  }));
  return call_forward(attention, with_scores, requires_grad && c10::GradMode::is_enabled());
}

Operands gradients_of(const Attention& attention, const Summary& summary, const Tensor& grad,
                      const Tensor& grad_of_scores, Wanted wanted) {
  static const auto op =
      find_op<std::remove_pointer_t<decltype(kBackward)>>("torch_ext::_attention_backward");
  const auto& [by_row, by_col, v_or_att, bias, edge] = static_cast<const Operands&>(attention);
  // What "gat" kept does not cover a gradient of its scores. Spelt out, it is no wider than they.
  const bool by_kernel =
      summary.kept.defined() && (attention.kind != ScoreKind::kGat || !grad_of_scores.defined()) &&
      !is_differentiated({grad, grad_of_scores, by_row, by_col, v_or_att, bias, edge});
  if (!by_kernel)
    return SpeltOut(attention, call_dropout_factors(attention)).gradients(grad, grad_of_scores);
  Operands of;
  std::tie(of.by_row, of.by_col, of.v_or_att, of.bias, of.edge) =
      pass_to(op, attention, summary.normalizers, summary.kept, grad, optional_of(grad_of_scores),
              wanted.bias, wanted.edge);
  if (attention.kind == ScoreKind::kGatv2) of.v_or_att = sum_of_rows(of.v_or_att);
  return of;
}

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string shared =
      "(Tensor indptr, Tensor indices, Tensor? edge_ids, Tensor? t_indptr, Tensor? t_indices, "
      "Tensor? t_edge_ids, Tensor by_row, Tensor by_col, Tensor v_or_att, Tensor? bias, "
      "Tensor? edge, str score, float? factor, Tensor? seed, float dropout, ";
  define_op<kForward>(library,
                      "_attention" + shared +
                          "bool with_scores, bool for_backward) "
                          "-> (Tensor out, Tensor scores, Tensor normalizers, Tensor kept)",
                      batch_attention)
      .autograd<with_attention<record, bool, bool>>();
  define_op<kBackward>(
      library,
      "_attention_backward" + shared +
          "Tensor normalizers, Tensor kept, Tensor grad, Tensor? grad_of_scores, "
          "bool of_bias, bool of_edge) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
      batch_attention)
      .no_autograd();
  define_op<dropout_factors>(
      library,
      "_dropout_factors(Tensor seed, SymInt count, float dropout, bool in_float64) -> Tensor")
      .no_autograd();
  define_composite<with_attention<method, std::optional<std::string_view>, bool>>(
      library, "_attend" + shared + "str? weights, bool through_weights) -> (Tensor, Tensor)");
}

}  // namespace torch_ext::ops
