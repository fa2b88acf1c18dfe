#include "binding/python.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace torch_ext::ops::python {
namespace {

// None if Python has not supplied it. Modes and transforms do not see the call.
c10::IValue ask(const char* name, torch::jit::Stack stack) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  if (!op.hasKernelForDispatchKey(c10::DispatchKey::CPU)) return {};
  op.callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
  return stack.empty() ? c10::IValue() : stack.back();
}

}  // namespace

void compile_kernels(const char* launcher) {
  ask("_torch_ext_python::compile_kernels", {launcher});
}

std::optional<int64_t> size_in_exported_example(const c10::SymInt& size) {
  return ask("_torch_ext_python::size_in_exported_example", {size}).toOptional<int64_t>();
}

std::optional<int64_t> transform_level() {
  return ask("_torch_ext_python::transform_level", {}).toOptional<int64_t>();
}

TORCH_LIBRARY(_torch_ext_python, library) {
  library.def("compile_kernels(str launcher) -> ()");
  library.def("size_in_exported_example(SymInt size) -> int?");
  library.def("transform_level() -> int?");
}

}  // namespace torch_ext::ops::python
