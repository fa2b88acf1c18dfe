// From attention's tensors to its kernels.
#include <ATen/OpMathType.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <cmath>

#include "binding/calls.h"
#include "binding/hand_over.h"
#include "binding/passes.h"
#include "engine/tuning.h"
#include "ops/attention/kernel.h"
#include "ops/attention/operands.h"

namespace torch_ext::ops {

using at::Tensor;

namespace {

constexpr OpChecks kSweepCheck("_attention");

c10::SymDimVector followed_by(c10::SymDimVector shape, std::initializer_list<c10::SymInt> more) {
  shape.append(more);
  return shape;
}

// The kernels have one width, in whole packs. Zeros make up the rest.
c10::SymInt padded_width(const Attention& attention) {
  c10::SymInt width = attention.values().sym_size(-1);
  if (attention.kind == ScoreKind::kDot) width = width.max(attention.by_row.sym_size(-1));
  return (width.max(1) + (tuning::kHeadPack - 1)) / tuning::kHeadPack * tuning::kHeadPack;
}

at::TensorOptions exact_like(const Tensor& tensor) {
  return tensor.options().dtype(at::toOpMathType(tensor.scalar_type()));
}

Tensor in_dtype(const Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype ? tensor : tensor.to(dtype);
}

// A job, with its tensors in the dtype, width and layout that the kernels take. Most have that as
// they come. The others are copied in, and results are copied out by finish().
class StagedJob : public AttentionJob {
 public:
  StagedJob(const Attention& attention, const LayerParts& parts)
      : AttentionJob{},
        attention_(attention),
        exact_(at::toOpMathType(attention.values().scalar_type())),
        element_(attention.by_row.is_cpu() ? exact_ : attention.values().scalar_type()),
        width_(padded_width(attention).expect_int()),
        values_(padded(attention.values(), element_)) {
    const ScoreKind kind = attention.kind;
    dtype = dtype_of(element_);
    values = keep(values_);
    by_row = kind == ScoreKind::kGat ? exact(attention.by_row) : features(attention.by_row);
    by_col = kind == ScoreKind::kGat   ? exact(attention.by_col)
             : kind == ScoreKind::kDot ? features(attention.by_col)
                                       : values;
    if (kind == ScoreKind::kGatv2) att = exact_features(attention.v_or_att);
    bias = exact(attention.bias);
    edge = features(attention.edge);
    factor = attention.factor_or_default();
    if (attention.dropout > 0)
      dropout = Dropout::of(attention.seed.const_data_ptr<int64_t>(), attention.dropout);
    layer = {exact_features(parts.att_target), exact_features(parts.att_source),
             exact_features(parts.bias), room_for(parts.of_scores, element_, false)};
  }

  const void* features(const Tensor& tensor) { return keep(padded(tensor, element_)); }
  const void* exact_features(const Tensor& tensor) { return keep(padded(tensor, exact_)); }
  const void* exact(const Tensor& tensor) {
    return keep(tensor.defined() ? in_aligned_packs(in_dtype(tensor, exact_)) : tensor);
  }

  void* room_for_features(const Tensor& result) { return room_for(result, element_, true); }
  void* room_for_exact_features(const Tensor& result) { return room_for(result, exact_, true); }
  void* room_for_exact(const Tensor& result) { return room_for(result, exact_, false); }

  void run(Sweep which, Pattern pattern, int64_t sources) {
    sweep = which;
    if (!needs_ids()) pattern.ids = Tensor();
    TensorPass pass(kSweepCheck, pattern, pattern.nnz(), values_, row_width(values_) / width_);
    pass.with_sources_below(sources);
    if (writes_entries()) pass.with_distinct_ids();
    if (pattern.rows() == 0) return;

    const AttentionJob& job = *this;
    if (attention_.kind == ScoreKind::kGat) {
      pass.run(job, cpu::attend_gat, TORCH_EXT_ON_GPU(launch_attend_gat));
    } else if (attention_.kind == ScoreKind::kDot && edge == nullptr) {
      pass.run(job, cpu::attend_dot, TORCH_EXT_ON_GPU(launch_attend_dot));
    } else if (attention_.kind == ScoreKind::kDot) {
      pass.run(job, cpu::attend_dot_with_edge, TORCH_EXT_ON_GPU(launch_attend_dot_with_edge));
    } else if (edge == nullptr) {
      pass.run(job, cpu::attend_gatv2, TORCH_EXT_ON_GPU(launch_attend_gatv2));
    } else {
      pass.run(job, cpu::attend_gatv2_with_edge, TORCH_EXT_ON_GPU(launch_attend_gatv2_with_edge));
    }
  }

  void finish() const {
    for (const auto& [result, room] : rooms_) {
      result.copy_(room.dim() > 1 ? room.narrow(-1, 0, result.size(-1)) : room);
    }
  }

 private:
  [[nodiscard]] Tensor padded(const Tensor& any, at::ScalarType wanted) const {
    if (!any.defined()) return any;
    const Tensor tensor = in_dtype(any, wanted);
    const int64_t lacking = width_ - tensor.size(-1);
    return in_aligned_packs(lacking == 0 ? tensor : at::constant_pad_nd(tensor, {0, lacking}));
  }

  // A kernel reads row 0 in place of a bad index while it reports that, so there is one.
  const void* keep(const Tensor& tensor) {
    if (!tensor.defined()) return nullptr;
    return kept_
        .emplace_back(tensor.size(0) > 0 ? tensor : empty_rows(1, tensor, tensor.scalar_type()))
        .const_data_ptr();
  }

  // Null for a result without rows.
  void* room_for(const Tensor& result, at::ScalarType wanted, bool has_features) {
    if (!result.defined() || result.size(0) == 0) return nullptr;
    at::DimVector shape(result.sizes());
    if (has_features) shape.back() = width_;
    if (result.scalar_type() == wanted && result.sizes() == shape) return result.mutable_data_ptr();
    const Tensor room = at::empty(shape, result.options().dtype(wanted));
    rooms_.emplace_back(result, room);
    return room.mutable_data_ptr();
  }

  const Attention& attention_;
  at::ScalarType exact_;
  at::ScalarType element_;
  int64_t width_;
  Tensor values_;
  c10::SmallVector<Tensor, 12> kept_;
  c10::SmallVector<std::pair<Tensor, Tensor>, 2> rooms_;
};

bool has_heads(const Attention& attention) {
  const at::IntArrayRef shape = attention.values().sizes();
  return c10::multiply_integers(shape.slice(1, shape.size() - 2)) > 0;
}

}  // namespace

double Attention::factor_or_default() const {
  if (factor) return *factor;
  if (kind != ScoreKind::kDot) return 0.2;
  const int64_t width = by_row.sym_size(-1).guard_int(__FILE__, __LINE__);
  return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(width, 1)));
}

c10::SymDimVector Attention::shape_by_head(const c10::SymInt& count) const {
  c10::SymDimVector shape(values().sym_sizes().slice(0, values().dim() - 1));
  shape[0] = count;
  return shape;
}

void Attention::check(const OpChecks& check) const {
  const Pattern& own = matrix.own;
  const bool is_dot = kind == ScoreKind::kDot;
  const char* values_name = kind == ScoreKind::kGatv2 ? "x_col" : "v";
  own.check_matrix(check);
  check.features(values_name, values(), own.indptr);
  TORCH_EXT_REQUIRE(check, values().dim() >= 2, values_name,
                    " must be [nodes, heads, features], got shape ", values().sym_sizes());
  matrix.transpose.check_transpose(check, own, values_name, values());

  const auto per_head = [&](const char* name, const Tensor& tensor, const c10::SymInt& count) {
    check.features(name, tensor, own.indptr);
    check.shape(name, tensor, shape_by_head(count));
  };
  const auto features = [&](const char* name, const Tensor& tensor, const c10::SymInt& count,
                            const Tensor& as_wide_as) {
    check.features(name, tensor, own.indptr);
    check.same_dtype(name, tensor, values_name, values());
    check.shape(name, tensor, followed_by(shape_by_head(count), {as_wide_as.sym_size(-1)}));
  };
  if (kind == ScoreKind::kGat) {
    per_head("a_row", by_row, own.rows());
    per_head("a_col", by_col, values().sym_size(0));
  } else if (is_dot) {
    features("q", by_row, own.rows(), by_row);
    features("k", by_col, values().sym_size(0), by_row);
  } else {
    features("x_row", by_row, own.rows(), by_col);
    check.features("att", v_or_att, own.indptr);
    check.shape("att", v_or_att, by_col.sym_sizes().slice(1));
  }
  if (bias.defined()) {
    TORCH_EXT_REQUIRE(check, kind != ScoreKind::kGatv2, "'gatv2' takes no bias");
    per_head("bias", bias, own.nnz());
  }
  if (edge.defined()) {
    TORCH_EXT_REQUIRE(check, kind != ScoreKind::kGat, "'gat' takes no edge");
    features("edge", edge, own.nnz(), values());
    TORCH_EXT_REQUIRE(check, holds(by_row.sym_size(-1).sym_eq(edge.sym_size(-1))),
                      "edge is added to both k and v, so they must have one width, got ",
                      by_row.sym_size(-1), " and ", edge.sym_size(-1));
  }
  check_dropout(check, seed, dropout);
  if (seed.defined()) check.same_device("seed", seed, "indptr", own.indptr);
}

void check_dropout(const OpChecks& check, const Tensor& seed, double dropout) {
  TORCH_EXT_REQUIRE(check, dropout >= 0 && dropout <= 1, "dropout must be from 0 to 1, got ",
                    dropout);
  TORCH_EXT_REQUIRE(check, dropout == 0 || seed.defined(), "dropout needs a seed");
  if (!seed.defined()) return;
  check.dtype("seed", seed, DtypeSet("int64", {at::kLong}));
  check.shape("seed", seed, {c10::SymInt(1)});
}

void Summary::check(const OpChecks& check, const Attention& attention) const {
  const Pattern& own = attention.matrix.own;
  const c10::SymInt kept_rows = attention.kind == ScoreKind::kGat ? own.rows() : 0;
  check.features("normalizers", normalizers, own.indptr);
  check.shape("normalizers", normalizers, followed_by(attention.shape_by_head(own.rows()), {2}));
  check.features("kept", kept, own.indptr);
  check.shape("kept", kept,
              followed_by(attention.shape_by_head(kept_rows), {padded_width(attention), 2}));
}

Attended attend(const Attention& attention, bool with_scores, bool for_backward,
                const LayerParts& layer) {
  const Pattern& own = attention.matrix.own;
  const Tensor& values = attention.values();
  const auto exact = [&](const c10::SymInt& count, std::initializer_list<c10::SymInt> last) {
    return at::empty_symint(followed_by(attention.shape_by_head(count), last), exact_like(values));
  };
  const bool keeps = for_backward && attention.kind == ScoreKind::kGat;
  Attended result{
      empty_rows(own.rows(), values, values.scalar_type()),
      exact(with_scores ? own.nnz() : 0, {}),
      {exact(own.rows(), {2}), exact(keeps ? own.rows() : 0, {padded_width(attention), 2})}};
  if (values.is_meta() || !has_heads(attention)) return result;
  if (own.rows() == 0) result.scores.zero_();

  StagedJob job(attention, layer);
  job.out = job.room_for_features(result.out);
  job.scores = job.room_for_exact(result.scores);
  job.normalizers = job.room_for_exact(result.summary.normalizers);
  job.kept = job.room_for_exact(result.summary.kept);
  job.run(Sweep::kForward, own, values.size(0));
  job.finish();
  return result;
}

Operands differentiate(const Attention& attention, const Summary& summary, const Tensor& grad,
                       const Tensor& grad_of_scores, Wanted wanted, const LayerParts& layer) {
  const Pattern& own = attention.matrix.own;
  const Tensor& values = attention.values();
  const bool is_gat = attention.kind == ScoreKind::kGat;
  const bool is_gatv2 = attention.kind == ScoreKind::kGatv2;
  const auto like = [](const Tensor& one) {
    return at::empty_symint(one.sym_sizes(), one.options());
  };
  const auto exact = exact_like(values);
  Operands of{like(attention.by_row), like(attention.by_col),
              is_gatv2 ? at::empty_symint(values.sym_sizes(), exact) : like(values),
              at::empty_symint(attention.shape_by_head(wanted.bias ? own.nnz() : 0), exact),
              empty_rows(wanted.edge ? own.nnz() : 0, values, values.scalar_type())};
  if (values.is_meta() || !has_heads(attention)) return of;
  const int64_t rows = own.rows().expect_int();
  if (rows == 0 || values.size(0) == 0)
    return of.map([](const Tensor& one) { return one.zero_(); });

  StagedJob job(attention, layer);
  // The backward sweeps only read these two.
  job.normalizers = const_cast<void*>(job.exact(summary.normalizers));
  if (is_gat) job.kept = const_cast<void*>(job.exact(summary.kept));
  job.grad = job.features(grad);
  job.grad_of_scores = job.exact(grad_of_scores);
  const Tensor targets = at::empty({2 * summary.normalizers.numel()}, exact);
  job.targets = targets.mutable_data_ptr();
  job.of_row = is_gat ? job.room_for_exact(of.by_row) : job.room_for_features(of.by_row);
  job.of_col = is_gat ? job.room_for_exact(of.by_col) : job.room_for_features(of.by_col);
  job.of_values =
      is_gatv2 ? job.room_for_exact_features(of.v_or_att) : job.room_for_features(of.v_or_att);
  job.of_bias = job.room_for_exact(of.bias);
  job.of_edge = job.room_for_features(of.edge);
  job.run(Sweep::kByRow, own, values.size(0));
  job.run(Sweep::kByColumn, flipped(attention.matrix, values.size(0)).own, rows);
  job.finish();
  return of;
}

}  // namespace torch_ext::ops
