// Calls an op without Python. Link with LibTorch, and pass what torch_ext.get_library() returns.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/tensor.h>
#include <dlfcn.h>

#include <iostream>
#include <optional>
#include <string_view>

int main(int argc, char** argv) try {
  // Loading the library registers the ops.
  if (argc != 2 || dlopen(argv[1], RTLD_NOW) == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread
    std::cerr << (argc != 2 ? "usage: program LIBRARY" : dlerror()) << '\n';
    return 1;
  }
  using at::Tensor;
  const auto segment_reduce = c10::Dispatcher::singleton()
                                  .findSchemaOrThrow("torch_ext::segment_reduce", "")
                                  .typed<Tensor(const Tensor&, const Tensor&, std::string_view,
                                                const std::optional<Tensor>&)>();

  const Tensor sums = segment_reduce.call(at::tensor({1.0F, 2.0F, 7.0F}), at::tensor({0, 2, 2, 3}),
                                          "sum", std::nullopt);
  const float* values = sums.const_data_ptr<float>();
  std::cout << values[0] << ' ' << values[1] << ' ' << values[2] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
