#pragma once
// From rows of weights to the bytes of a tensor, a few megabytes at a time.

#include <functional>
#include <span>
#include <vector>

#include "formats/weights/row_sources.hpp"

namespace tessera::detail {

struct EncodedScales {
  std::vector<std::byte> bytes{};  ///< None unless the tensor is FP8.
  bool fresh = false;              ///< Some codes were chosen anew.
};

/// Hands `take` the tensor's bytes, and returns its scales. Codes that can be kept exactly are.
EncodedScales encode_tensor(Device& device, const PlannedTensor& tensor, const RowSource& source, bool powers_of_two,
                            const std::function<void(std::span<const std::byte>)>& take);

}  // namespace tessera::detail
