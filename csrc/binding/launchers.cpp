#include "binding/launchers.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <filesystem>
#include <string>
#include <vector>

#include "binding/python.h"

namespace torch_ext::ops {
namespace {

// This library, and those in `kernels` beside it.
std::vector<std::string> libraries() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&libraries), &own);
  std::vector<std::string> paths{own.dli_fname};
  std::error_code none_yet;
  const auto folder = std::filesystem::path(own.dli_fname).replace_filename("kernels");
  for (const auto& file : std::filesystem::directory_iterator(folder, none_yet)) {
    if (file.path().extension() == ".so") paths.push_back(file.path());
  }
  return paths;
}

void* among_libraries(const char* name, std::string& faults) {
  for (const std::string& path : libraries()) {
    // Never closed, since the CUDA runtime keeps a library's kernels.
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      faults = std::string(": ") + dlerror();  // NOLINT(concurrency-mt-unsafe): safe in glibc
    } else if (void* launcher = dlsym(library, name)) {
      return launcher;
    }
  }
  return nullptr;
}

}  // namespace

void* find_launcher(const char* name) {
  std::string faults;
  if (void* launcher = among_libraries(name, faults)) return launcher;
  python::compile_kernels(name);
  void* launcher = among_libraries(name, faults);
  TORCH_CHECK(launcher != nullptr, "torch_ext: found no GPU kernels for ", name, faults,
              ". Run `python -m torch_ext`, which compiles them");
  return launcher;
}

}  // namespace torch_ext::ops
