#pragma once

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <string_view>

#include "tessera/runtime/error.hpp"

namespace tessera::detail {

/// Throws `InputError` unless an optimizer's setting is at least 0 and below `limit`.
inline void require_within(std::string_view name, double value,
                           double limit = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < limit) return;
  throw InputError(fmt::format("optimizer: {} is {}, and must be at least 0 and {}", name, value,
                               std::isinf(limit) ? "finite" : fmt::format("below {}", limit)));
}

}  // namespace tessera::detail
