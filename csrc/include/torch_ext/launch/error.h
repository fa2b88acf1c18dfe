// Runtime failures as exceptions, in debug and release builds alike.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace torch_ext {

// A failed call of the GPU runtime.
class CudaError : public std::runtime_error {
 public:
  CudaError(cudaError_t code, const char* expression, const char* file, int line)
      : std::runtime_error(std::string(expression) + " failed at " + file + ":" +
                           std::to_string(line) + " with " + cudaGetErrorName(code) + ": " +
                           cudaGetErrorString(code)),
        code_(code) {}

  [[nodiscard]] cudaError_t code() const { return code_; }

 private:
  cudaError_t code_;
};

namespace detail {

inline void check_cuda(cudaError_t code, const char* expression, const char* file, int line) {
  if (code == cudaSuccess) return;
  // The runtime also remembers the error, and would blame the next caller who asks.
  static_cast<void>(cudaGetLastError());
  throw CudaError(code, expression, file, line);
}

}  // namespace detail
}  // namespace torch_ext

// Throws CudaError unless the expression gives cudaSuccess. Declares no name that could shadow one
// of the caller's.
#define TORCH_EXT_CUDA_CHECK(...) \
  ::torch_ext::detail::check_cuda((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
