// What the ops that have gradients share. Their nodes are C++, which halves the cost of a call.
#pragma once

#include <torch/csrc/autograd/custom_function.h>

#include <optional>

#include "binding/checks.h"

namespace torch_ext::ops {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct FloatArgument {
  const char* name;
  const at::Tensor& tensor;  // may be undefined
};

// Node::apply(arguments...) if one of `floats` needs a gradient. A node costs microseconds, so any
// other call is Node::call(arguments...), which goes through the dispatcher.
template <typename Node, typename... Arguments>
at::Tensor record(const char* op, std::initializer_list<FloatArgument> floats,
                  const Arguments&... arguments) {
  bool needs_node = false;
  for (const auto& [name, tensor] : floats) {
    if (!tensor.defined()) continue;
    OpChecks(op).no_tangent(name, tensor);
    needs_node |= tensor.requires_grad();
  }
  if (needs_node && c10::GradMode::is_enabled()) return Node::apply(arguments...);
  const at::AutoDispatchBelowADInplaceOrView below;
  return Node::call(arguments...);
}

// A Node has call(), backward(), and save(context, result, arguments...).
template <typename Node>
struct GradientNode : torch::autograd::Function<Node> {
  static constexpr bool is_traceable = true;

  template <typename... Arguments>
  static at::Tensor forward(AutogradContext* context, const Arguments&... arguments) {
    const at::AutoDispatchBelowADInplaceOrView below;
    at::Tensor result = Node::call(arguments...);
    Node::save(context, result, arguments...);
    return result;
  }

 private:
  GradientNode() = default;
  friend Node;
};

}  // namespace torch_ext::ops
