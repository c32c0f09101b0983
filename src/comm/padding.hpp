#pragma once
// Unequal parts of a gather or a reduce-scatter, padded to the size of the largest.

#include <cstdint>
#include <vector>

#include "tessera/runtime/device.hpp"

namespace tessera::detail {

/// The consecutive parts of `array`, each followed by zeros up to `width` elements.
Array with_padded_parts(Device& device, const Array& array, const std::vector<std::int64_t>& counts,
                        std::int64_t width);
/// The inverse.
Array without_padding(Device& device, const Array& padded, const std::vector<std::int64_t>& counts);

}  // namespace tessera::detail
