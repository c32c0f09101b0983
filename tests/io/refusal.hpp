#pragma once

#include <functional>
#include <string>

#include "tessera/runtime/error.hpp"

namespace tessera::test {

/// The message of the `InputError` that `action` throws. Any other exception fails the test.
inline std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

}  // namespace tessera::test
