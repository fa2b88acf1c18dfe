// For functions called from C or through an FFI, which an exception must not leave.
#pragma once

#include <cstdlib>
#include <cstring>
#include <exception>

#include "torch_ext/platform.h"

namespace torch_ext {
namespace detail {

TORCH_EXT_LIBRARY_LOCAL inline const char* no_memory_message() {
  return "out of memory while reporting an error";
}

TORCH_EXT_LIBRARY_LOCAL inline const char* copy_message(const char* text) noexcept {
  const size_t bytes = std::strlen(text) + 1;
  void* copy = std::malloc(bytes);
  if (copy == nullptr) return no_memory_message();
  return static_cast<const char*>(std::memcpy(copy, text, bytes));
}

}  // namespace detail

// Runs body(). Returns null, or the message of whatever it threw. The caller owns the message, and
// hands it to the free_message() of the same library.
template <typename Body>
[[nodiscard]] const char* catch_message(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return detail::copy_message(error.what());
  } catch (...) {
    return detail::copy_message("an exception of unknown type");
  }
}

// Takes null too.
TORCH_EXT_LIBRARY_LOCAL inline void free_message(const char* message) noexcept {
  if (message != detail::no_memory_message()) std::free(const_cast<char*>(message));
}

}  // namespace torch_ext
