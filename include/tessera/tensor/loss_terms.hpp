#pragma once

#include <optional>

#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera::detail {

/// Adds a term to a loss, without finishing the pending sum that the first term was.
void add_term(std::optional<ShardedTensor<float, Auto>>& total, const ShardedTensor<float, Auto>& term);

}  // namespace tessera::detail
