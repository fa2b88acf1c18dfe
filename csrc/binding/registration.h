// Defining an op:
//
//   define_op<scale>(library, "scale(Tensor x, float by) -> Tensor", batch_scale)
//       .autograd<record_scale>();
//
// One function serves CPU, CUDA and Meta: it checks its arguments, allocates its output from
// symbolic sizes, and on Meta stops there. So a trace cannot disagree with a real call.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <initializer_list>
#include <string>

#include "binding/batching.h"

namespace torch_ext::ops {

// Whether torch.compile and torch.export may put an op into a graph. One that waits for the GPU
// stays out of CUDA graphs, and has its fake kernel in Python, which can make up a size.
enum class Traced : uint8_t { kYes, kButWaits, kNever };

class OpDefinition {
 public:
  OpDefinition(torch::Library& library, const std::string& schema, Traced traced = Traced::kYes);

  template <auto Function>
  OpDefinition& kernel(std::initializer_list<c10::DispatchKey> keys) {
    return add(keys, [] { return torch::CppFunction(TORCH_FN(Function)); });
  }

  template <auto Function>
  OpDefinition& autograd() {
    return kernel<Function>({c10::DispatchKey::Autograd});
  }

  // For an op whose outputs have no derivative.
  OpDefinition& no_autograd() { return fall_through(c10::DispatchKey::Autograd); }

  // Without this, autocast casts nothing.
  template <auto Function>
  OpDefinition& autocast() {
    return kernel<Function>({c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA});
  }

  OpDefinition& batching(BatchingRule rule);
  OpDefinition& fall_through(c10::DispatchKey key);

 private:
  OpDefinition& add(std::initializer_list<c10::DispatchKey> keys, torch::CppFunction (*make)());

  torch::Library& library_;
  std::string name_;
};

// Follow it with autograd() or no_autograd(). Without a rule, vmap makes a call for each example.
template <auto Function>
OpDefinition define_op(torch::Library& library, const std::string& schema,
                       BatchingRule rule = nullptr) {
  using c10::DispatchKey;
  return OpDefinition(library, schema)
      .kernel<Function>({DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::Meta})
      .batching(rule);
}

// An op that only calls others, from which it has its derivatives, batching rule and trace. It may
// be handed any tensor, and so must read none.
template <auto Function>
void define_composite(torch::Library& library, const std::string& schema) {
  using c10::DispatchKey;
  OpDefinition(library, schema)
      .kernel<Function>(
          {DispatchKey::CompositeImplicitAutograd, DispatchKey::FuncTorchBatchedDecomposition});
}

// For a composite op, which has no kernel for autocast.
inline bool is_autocasting() {
  return !c10::impl::tls_is_dispatch_keyset_excluded(c10::autocast_dispatch_keyset);
}

// A handle that calls one of our ops through the dispatcher. On a hot path, keep it in a static.
template <typename Signature>
auto find_op(const char* qualified_name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(qualified_name, "").typed<Signature>();
}

}  // namespace torch_ext::ops
