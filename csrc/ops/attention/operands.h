// What the glue of this family shares.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "binding/autograd.h"
#include "binding/pattern.h"

namespace torch_ext::ops {

enum class ScoreKind : uint8_t { kDot, kGat, kGatv2 };

inline constexpr std::array<std::string_view, 3> kScoreNames{"dot", "gat", "gatv2"};

// The differentiable arguments, or something for each of them. Tensors of features are
// [count, heads..., width], and the last two may be undefined.
struct Operands {
  at::Tensor by_row;
  at::Tensor by_col;
  at::Tensor v_or_att;
  at::Tensor bias{};
  at::Tensor edge{};

  [[nodiscard]] Operands map(const auto& change) const {
    const auto own = [&](const at::Tensor& one) { return one.defined() ? change(one) : one; };
    return {own(by_row), own(by_col), own(v_or_att), own(bias), own(edge)};
  }
};

struct Attention : Operands {
  Groupings matrix;
  ScoreKind kind;
  // The scale or the negative slope, unless it is the default.
  std::optional<double> factor;
  at::Tensor seed;
  double dropout;

  [[nodiscard]] const at::Tensor& values() const {
    return kind == ScoreKind::kGatv2 ? by_col : v_or_att;
  }
  [[nodiscard]] double factor_or_default() const;
  // [count, heads...]
  [[nodiscard]] c10::SymDimVector shape_by_head(const c10::SymInt& count) const;

  void check(const OpChecks& check) const;
};

void check_dropout(const OpChecks& check, const at::Tensor& seed, double dropout);

// The rest of a GATConv: see AttentionJob::Layer. The last is for the backward pass to fill.
struct LayerParts {
  at::Tensor att_source;
  at::Tensor att_target;
  at::Tensor bias;
  at::Tensor of_scores;
};

// What the forward pass saves. Only "gat" keeps anything, and only for a backward pass.
struct Summary {
  at::Tensor normalizers;
  at::Tensor kept;

  void check(const OpChecks& check, const Attention& attention) const;
};

struct Attended {
  at::Tensor out;
  at::Tensor scores;
  Summary summary;
};

struct Wanted {
  bool bias = false;
  bool edge = false;
};

// The kernels, for checked arguments. A result that is not wanted has no rows. For "gatv2", the
// gradient of att is still to be summed over the columns.
Attended attend(const Attention& attention, bool with_scores, bool for_backward,
                const LayerParts& layer = {});
Operands differentiate(const Attention& attention, const Summary& summary, const at::Tensor& grad,
                       const at::Tensor& grad_of_scores, Wanted wanted,
                       const LayerParts& layer = {});

// The same through the dispatcher, for any tensors and with derivatives of their own.
Attended call_attention(const Attention& attention, bool with_scores);
Operands gradients_of(const Attention& attention, const Summary& summary, const at::Tensor& grad,
                      const at::Tensor& grad_of_scores = {}, Wanted wanted = {});

}  // namespace torch_ext::ops
