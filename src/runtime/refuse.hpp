#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>

#include "tessera/runtime/error.hpp"

namespace tessera::detail {

/// Throws an `InputError` that reads "origin: cause".
template <class... Args>
[[noreturn]] void refuse(const std::string& origin, fmt::format_string<Args...> cause, Args&&... args) {
  throw InputError(origin + ": " + fmt::format(cause, std::forward<Args>(args)...));
}

}  // namespace tessera::detail
