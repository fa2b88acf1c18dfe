#include "binding/autograd.h"

#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

#include <algorithm>
#include <mutex>
#include <string>

namespace torch_ext::ops {

using at::Tensor;
namespace autograd = torch::autograd;
namespace compiled = torch::dynamo::autograd;

namespace {

constexpr uint64_t kForwardLevel = 0;

// A std::shared_ptr in torch 2.11, and a c10::intrusive_ptr in 2.14.
using NodePointer = decltype(autograd::Edge::function);

Tensors run(const Backward& backward, const Tensors& grads, const Saved& saved) {
  const bool has_any =
      std::ranges::any_of(grads, [](const Tensor& grad) { return grad.defined(); });
  return has_any ? backward.formula(grads, saved) : Tensors(saved.is_wanted.size());
}

// The node of every op.
class OpNode final : public autograd::Node {
 public:
  OpNode(const Backward& backward, autograd::edge_list&& edges)
      : Node(std::move(edges)), backward_(backward) {}

  void save(Recording::TensorRefs tensors, std::initializer_list<c10::IValue> constants) {
    tensors_.reserve(tensors.size());
    for (const Tensor& tensor : tensors) {
      tensors_.emplace_back(
          tensor, /*is_output=*/tensor.defined() && autograd::impl::grad_fn_unsafe(tensor) == this);
    }
    constants_ = constants;
  }

  [[nodiscard]] std::string name() const override { return backward_.name; }
  bool is_traceable() override { return true; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (autograd::SavedVariable& tensor : tensors_) tensor.reset_data();
  }

  // Compiled autograd makes its cache's key from these.
  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(name());
    args.collect(tensors_, /*is_output=*/true);
    args.collect(constants_);
  }

  // And it traces the formula as a function of plain values.
  Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) override {
    swap.before(tensors_);
    swap.before(constants_);
    const Saved saved = unpack();
    compiled::PackedArgs packed;
    packed.pack(saved.tensors);
    packed.pack(saved.is_wanted);
    std::vector<c10::IValue> values = packed.vec();
    values.insert(values.end(), constants_.begin(), constants_.end());
    std::vector<at::TypePtr> types(values.size());
    std::ranges::transform(values, types.begin(), [](const auto& value) { return value.type(); });

    const auto formula = [&backward = backward_](const Tensors& traced,
                                                 const std::vector<c10::IValue>& all) {
      compiled::PackedArgs first(all);
      return run(backward, traced,
                 {first.unpack<Tensors>(), c10::ArrayRef(all).slice(2),
                  first.unpack<std::vector<bool>>()});
    };
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string function = compiler->bind_function(swap.get_py_compiler(), name(), formula,
                                                         types, /*is_custom_function=*/true);
    using Metadata = std::vector<std::optional<autograd::InputMetadata>>;
    Tensors results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", function, grads, values,
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    swap.after(tensors_);
    swap.after(constants_);
    return results;
  }

 protected:
  Tensors apply(Tensors&& grads) override { return run(backward_, grads, unpack()); }

 private:
  Saved unpack() {
    const std::scoped_lock lock(mutex_);
    Saved saved{{}, constants_, std::vector<bool>(num_outputs())};
    saved.tensors.reserve(tensors_.size());
    const NodePointer itself = getptr();
    for (const auto& tensor : tensors_) saved.tensors.push_back(tensor.unpack(itself));
    for (size_t i = 0; i < num_outputs(); ++i) saved.is_wanted[i] = task_should_compute_output(i);
    return saved;
  }

  const Backward& backward_;
  std::vector<autograd::SavedVariable> tensors_;
  std::vector<c10::IValue> constants_;
};

// These two are templates so that each version of torch compiles only what it has.

template <typename Pointer, typename Node = OpNode>
Pointer make_node(const Backward& backward, autograd::edge_list&& edges) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    // Its deleter frees a long chain of nodes without recursion.
    return Pointer(new Node(backward, std::move(edges)), [](Node* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(backward, std::move(edges));
  }
}

template <typename Pointer>
void announce([[maybe_unused]] const Pointer& node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) fire_node_creation_hooks(node);
}

}  // namespace

struct Recording::NodeHandle {
  NodePointer pointer;
};

Recording::Recording(const Backward& backward, TensorRefs inputs) {
  bool requires_grad = false;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    requires_grad |= input.requires_grad();
    has_tangent_ |= input._fw_grad(kForwardLevel).defined();
  }
  if (!requires_grad || !c10::GradMode::is_enabled()) return;
  autograd::edge_list edges;
  edges.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    edges.push_back(input.defined() ? autograd::impl::gradient_edge(input) : autograd::Edge());
  }
  node_ = std::make_unique<NodeHandle>();
  node_->pointer = make_node<NodePointer>(backward, std::move(edges));
}

Recording::~Recording() = default;

void Recording::add_output(const Tensor& output) {
  if (node_ == nullptr) return;
  autograd::set_history(output.is_floating_point() ? output : Tensor(), node_->pointer);
}

void Recording::save(TensorRefs tensors, std::initializer_list<c10::IValue> constants) {
  static_cast<OpNode&>(*node_->pointer).save(tensors, constants);
  announce(node_->pointer);
}

Tensor tangent_of(const Tensor& tensor) {
  return tensor.defined() ? tensor._fw_grad(kForwardLevel) : tensor;
}

Tensor tangent_or_zeros(const Tensor& tensor) {
  const Tensor tangent = tangent_of(tensor);
  return tangent.defined() ? tangent : at::zeros_symint(tensor.sym_sizes(), tensor.options());
}

Tensor primal_of(const Tensor& tensor) {
  return tensor.defined() ? tensor._fw_primal(kForwardLevel) : tensor;
}

void set_tangent(const Tensor& output, const Tensor& tangent) {
  // With other strides than the output's it would be copied, by code that fails on symbolic sizes.
  output._set_fw_grad(tangent.contiguous(), kForwardLevel, /*is_inplace_op=*/false);
}

bool is_differentiated(Recording::TensorRefs tensors) {
  // Under torch.func, the tangents of outer levels are out of sight.
  return c10::GradMode::is_enabled() || std::ranges::any_of(tensors, [](const Tensor& tensor) {
           return tensor.defined() &&
                  (tensor.key_set().has(c10::DispatchKey::FuncTorchGradWrapper) ||
                   tangent_of(tensor).defined());
         });
}

bool are_plain(Recording::TensorRefs tensors) {
  if (at::SavedTensorDefaultHooks::get_hooks()) return false;
  return std::ranges::none_of(tensors, [](const Tensor& tensor) {
    return tensor.defined() && (at::isTensorSubclassLike(tensor) || tensor.is_neg() ||
                                tensor._is_zerotensor() || tangent_of(tensor).defined());
  });
}

Tensor sum_of_terms(const Tensor& first, const Tensor& second) {
  if (!first.defined() || !second.defined()) return first.defined() ? first : second;
  return first.add(second);
}

}  // namespace torch_ext::ops
