#pragma once

#include <optional>
#include <vector>

#include "tessera/runtime/communicator.hpp"

namespace tessera::detail {

/// The bytes of all collectives, or of those that involve `axis`.
inline std::int64_t total_bytes(const std::vector<Traffic>& traffic, const std::optional<Name>& axis = std::nullopt) {
  std::int64_t bytes = 0;
  for (const Traffic& entry : traffic) bytes += !axis || entry.axes.contains(*axis) ? entry.bytes : 0;
  return bytes;
}

}  // namespace tessera::detail
