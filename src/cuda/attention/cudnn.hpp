#pragma once

#include <string>

#include "cuda/attention/fused.hpp"

namespace tessera::detail::cuda {

/// Why cuDNN has no engine for `shape` on a GPU with these properties, or nothing if it has. This needs no GPU.
std::string cudnn_objection(const FusedShape& shape, bool unordered_sums, const std::string& properties_as_json);

}  // namespace tessera::detail::cuda
