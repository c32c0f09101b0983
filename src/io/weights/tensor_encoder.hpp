#pragma once
// From rows of weights to the bytes of a tensor, a few megabytes at a time.

#include <functional>
#include <span>
#include <vector>

#include "io/weights/row_sources.hpp"

namespace tessera::detail {

/// Hands `take` the tensor's bytes, and returns those of its scales if it is FP8. Codes that can be kept exactly are.
std::vector<std::byte> encode_tensor(Device& device, const PlannedTensor& tensor, const RowSource& source,
                                     bool powers_of_two, const std::function<void(std::span<const std::byte>)>& take);

}  // namespace tessera::detail
