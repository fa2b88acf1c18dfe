// The environment variables that the launch layer reads, once. Private.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#include "torch_ext/launch/config.h"

namespace torch_ext::detail {

struct DebugSettings {
  bool log_launches;  // TORCH_EXT_LOG_LAUNCHES
  int64_t max_grid;   // TORCH_EXT_MAX_GRID
};

// 0 if the variable is empty or not set.
inline int64_t count_from_environment(const char* name) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one
  if (text == nullptr) return 0;
  char* end = nullptr;
  const int64_t count = std::strtoll(text, &end, 10);
  if (*end != '\0' || count < 0) {
    throw ConfigError(std::string(name) + " must be a whole number, got '" + text + "'");
  }
  return count;
}

TORCH_EXT_LIBRARY_LOCAL inline const DebugSettings& debug_settings() {
  static const DebugSettings settings = [] {
    const int64_t max_grid = count_from_environment("TORCH_EXT_MAX_GRID");
    return DebugSettings{count_from_environment("TORCH_EXT_LOG_LAUNCHES") != 0,
                         max_grid > 0 ? max_grid : INT64_MAX};
  }();
  return settings;
}

}  // namespace torch_ext::detail
