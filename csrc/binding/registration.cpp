// Owns the op namespace. Each family adds its ops to it in its own op.cpp.
#include <torch/library.h>

#include "binding/hand_over.h"

TORCH_LIBRARY(torch_ext, library) {
  library.def("_built_with_cuda() -> bool", [] { return torch_ext::ops::kBuiltWithCuda; });
}
