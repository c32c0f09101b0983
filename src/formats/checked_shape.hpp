#pragma once

#include <algorithm>
#include <optional>

#include "tessera/runtime/dims.hpp"

namespace tessera::detail {

/// The product of the extents, unless one is negative or they are too large for any file.
inline std::optional<std::int64_t> checked_element_count(const Dims& shape) {
  constexpr std::int64_t max_elements = std::int64_t{1} << 48;
  std::int64_t product = 1;  // Leaves out zeros, which would hide an overflow of the strides.
  for (const std::int64_t extent : shape) {
    if (extent < 0 || extent > max_elements / product) return std::nullopt;
    product *= std::max<std::int64_t>(extent, 1);
  }
  return element_count(shape);
}

}  // namespace tessera::detail
