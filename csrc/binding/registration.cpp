#include "binding/registration.h"

#include "binding/device.h"
#include "core/parallel.h"

namespace torch_ext::ops {

OpDefinition::OpDefinition(torch::Library& library, const std::string& schema, Traced traced)
    : library_(library), name_(schema.substr(0, schema.find('('))) {
  std::vector<at::Tag> tags;
  if (traced != Traced::kNever) tags.push_back(at::Tag::pt2_compliant_tag);
  if (traced == Traced::kButWaits) tags.push_back(at::Tag::cudagraph_unsafe);
  library.def(torch::schema(schema.c_str()), std::as_const(tags));
}

OpDefinition& OpDefinition::add(std::initializer_list<c10::DispatchKey> keys,
                                torch::CppFunction (*make)()) {
  for (const c10::DispatchKey key : keys)
    library_.impl(name_.c_str(), torch::dispatch(key, make()));
  return *this;
}

OpDefinition& OpDefinition::batching(BatchingRule rule) {
  library_.impl(name_.c_str(),
                torch::dispatch(c10::DispatchKey::FuncTorchBatched, batching_kernel(rule)));
  return *this;
}

OpDefinition& OpDefinition::fall_through(c10::DispatchKey key) {
  return add({key}, [] { return torch::CppFunction::makeFallthrough(); });
}

// Owns the namespace. Each family adds its ops to it in its own op.cpp.
TORCH_LIBRARY(torch_ext, library) {
  library.def("_built_with_cuda() -> bool", [] { return kBuiltWithCuda; });
  library.def("_keep_to_this_thread() -> ()", cpu::keep_to_this_thread);
}

}  // namespace torch_ext::ops
