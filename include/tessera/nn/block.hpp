#pragma once
// What goes into and comes out of a transformer's blocks.

#include "tessera/layout/logical_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

/// The layout of the residual stream, where every block leaves its result.
template <class Rules>
using StreamSpec = OnStream<Rules, "batch length embed">;

/// The layout of a block's input. Resharding the stream to it is the block's one all-gather over `tensor`.
template <class Rules>
using BlockInputSpec = Shared<Rules, "batch length embed">;

}  // namespace tessera
