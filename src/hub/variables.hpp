#pragma once

#include <optional>
#include <string>

#include "runtime/environment.hpp"
#include "runtime/letter_case.hpp"

namespace tessera::detail {

/// Whether a variable is on, as huggingface_hub reads it.
inline bool is_switched_on(const char* name) {
  const std::string value = lower_case(process_environment(name).value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

}  // namespace tessera::detail
