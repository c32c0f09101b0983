#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace tessera::detail {

/// An environment variable's value. An empty one counts as not set.
inline std::optional<std::string> process_environment(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? std::optional<std::string>(text) : std::nullopt;
}

}  // namespace tessera::detail
