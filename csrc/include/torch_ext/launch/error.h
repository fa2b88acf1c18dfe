// Runtime failures as exceptions, in debug and release builds alike.
#pragma once

#include <stdexcept>
#include <string>

#include "torch_ext/launch/runtime.h"

namespace torch_ext {

// A failed call of the GPU runtime. The two strings must outlive it, as literals do.
class CudaError : public std::runtime_error {
 public:
  CudaError(cudaError_t code, const char* expression, const char* file, int line)
      : std::runtime_error(std::string(expression) + " failed at " + file + ":" +
                           std::to_string(line) + " with " + cudaGetErrorName(code) + ": " +
                           cudaGetErrorString(code)),
        code_(code),
        expression_(expression),
        file_(file),
        line_(line) {}

  [[nodiscard]] cudaError_t code() const { return code_; }
  [[nodiscard]] const char* expression() const { return expression_; }
  [[nodiscard]] const char* file() const { return file_; }
  [[nodiscard]] int line() const { return line_; }

 private:
  cudaError_t code_;
  const char* expression_;
  const char* file_;
  int line_;
};

namespace detail {

// The runtime remembers an error, and would blame the next caller who asks.
inline void forget_last_error() { static_cast<void>(cudaGetLastError()); }

inline void check_cuda(cudaError_t code, const char* expression, const char* file, int line) {
  if (code == cudaSuccess) return;
  forget_last_error();
  throw CudaError(code, expression, file, line);
}

}  // namespace detail
}  // namespace torch_ext

// Throws CudaError unless the expression gives cudaSuccess. Declares no name that could shadow one
// of the caller's.
#define TORCH_EXT_CUDA_CHECK(...) \
  ::torch_ext::detail::check_cuda((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
