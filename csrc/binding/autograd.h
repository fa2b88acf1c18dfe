// Derivatives, in the way of ATen's own ops, which is the one that torch.func and forward mode
// accept. An op's Autograd kernel goes:
//
//   Recording recording(kScaleBackward, {x});
//   Tensor out = recording.outputs_of([&] { return call_scale(x, by); });
//   if (recording.has_tangent()) set_tangent(out, call_scale(tangent_of(x), by));
//   if (recording.needs_backward()) recording.save({}, {by});
//
// Formulas call ops through the dispatcher and change no tensor in place. So they have derivatives
// and batching rules themselves.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <initializer_list>
#include <memory>
#include <tuple>
#include <vector>

namespace torch_ext::ops {

using Tensors = std::vector<at::Tensor>;

// What save() was given.
struct Saved {
  Tensors tensors;
  c10::ArrayRef<c10::IValue> constants;
  // For each input, whether its gradient is wanted.
  std::vector<bool> is_wanted;
};

// From a gradient for each output to one for each input. Of several outputs' gradients, all but one
// may be undefined.
struct Backward {
  const char* name;
  Tensors (*formula)(const Tensors& grads, const Saved& saved);
};

class Recording {
 public:
  using TensorRef = std::reference_wrapper<const at::Tensor>;
  using TensorRefs = c10::ArrayRef<TensorRef>;

  // `inputs` are the arguments that have a derivative. Any of them may be undefined.
  Recording(const Backward& backward, TensorRefs inputs);
  ~Recording();

  [[nodiscard]] bool needs_backward() const { return node_ != nullptr; }
  [[nodiscard]] bool has_tangent() const { return has_tangent_; }

  // Runs the op, which returns a tensor, or a tuple or list of them. Only floats get a history.
  template <typename Call>
  auto outputs_of(const Call& call) {
    auto outputs = [&] {
      const at::AutoDispatchBelowADInplaceOrView below;
      return call();
    }();
    if constexpr (std::is_same_v<decltype(outputs), at::Tensor>) {
      add_output(outputs);
    } else if constexpr (std::is_same_v<decltype(outputs), Tensors>) {
      for (const at::Tensor& each : outputs) add_output(each);
    } else {
      std::apply([&](const auto&... each) { (add_output(each), ...); }, outputs);
    }
    return outputs;
  }

  // Last, so that a saved output has its tangent. A tensor may be undefined.
  void save(TensorRefs tensors, std::initializer_list<c10::IValue> constants = {});

 private:
  // Only autograd.cpp sees PyTorch's nodes, whose headers are slow and differ between versions.
  struct NodeHandle;

  void add_output(const at::Tensor& output);

  std::unique_ptr<NodeHandle> node_;
  bool has_tangent_ = false;
};

// Both are undefined for an undefined tensor, and the first also for one without a tangent.
at::Tensor tangent_of(const at::Tensor& tensor);
at::Tensor primal_of(const at::Tensor& tensor);

at::Tensor tangent_or_zeros(const at::Tensor& tensor);

void set_tangent(const at::Tensor& output, const at::Tensor& tangent);

// In a backward formula: whether what it computes from these needs derivatives of its own.
bool is_differentiated(Recording::TensorRefs tensors);

// Whether nothing traces or transforms these, or watches what is saved of them. A composite op may
// then read them, and be one node. A checkpoint pairs saved tensors by their order, so its second
// run must save what the plain ops do.
bool are_plain(Recording::TensorRefs tensors);

// The sum of those that are defined.
at::Tensor sum_of_terms(const at::Tensor& first, const at::Tensor& second);

}  // namespace torch_ext::ops
