// The few things that only Python can do for the library. torch_ext/_library.py supplies them, and
// a C++ program needs none.
#pragma once

#include <c10/core/SymInt.h>

#include <optional>

namespace torch_ext::ops::python {

// Compiles the .cu file that defines a launcher.
void compile_kernels(const char* launcher);

// Under torch.export, what a traced size is in the example. Reading it adds no guard.
std::optional<int64_t> size_in_exported_example(const c10::SymInt& size);

// That of the innermost torch.func transform. The C++ header that tells it includes one that torch
// does not ship.
std::optional<int64_t> transform_level();

}  // namespace torch_ext::ops::python
