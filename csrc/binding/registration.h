// One function serves CPU, CUDA and Meta: it checks its arguments, allocates its output from
// symbolic sizes, and on Meta stops there. So a trace cannot disagree with a real call.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace torch_ext::ops {

inline std::string op_name(std::string_view schema) {
  return std::string(schema.substr(0, schema.find('(')));
}

// Adds `Function` as the kernel of one dispatch key.
template <auto Function>
void implement(torch::Library& library, const std::string& name, c10::DispatchKey key) {
  library.impl(name.c_str(), torch::dispatch(key, TORCH_FN(Function)));
}

inline void fall_through(torch::Library& library, const std::string& name, c10::DispatchKey key) {
  library.impl(name.c_str(), torch::dispatch(key, torch::CppFunction::makeFallthrough()));
}

// Without an `Autograd` kernel, the op's output has no gradient. Without `Autocast`, it casts
// nothing.
template <auto Function, auto Autograd = nullptr, auto Autocast = nullptr>
void define_op(torch::Library& library, const char* schema) {
  using c10::DispatchKey;
  const std::string name = op_name(schema);
  library.def(schema, {at::Tag::pt2_compliant_tag});
  for (const DispatchKey key : {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::Meta}) {
    implement<Function>(library, name, key);
  }
  if constexpr (std::is_null_pointer_v<decltype(Autograd)>) {
    fall_through(library, name, DispatchKey::Autograd);
  } else {
    implement<Autograd>(library, name, DispatchKey::Autograd);
  }
  if constexpr (!std::is_null_pointer_v<decltype(Autocast)>) {
    implement<Autocast>(library, name, DispatchKey::AutocastCPU);
    implement<Autocast>(library, name, DispatchKey::AutocastCUDA);
  }
}

// A handle that calls one of our ops through the dispatcher. On a hot path, keep it in a static.
template <typename Signature>
auto find_op(const char* qualified_name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(qualified_name, "").typed<Signature>();
}

}  // namespace torch_ext::ops
