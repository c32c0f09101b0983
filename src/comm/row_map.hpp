#pragma once
// Copies that follow a `RowMap`.

#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// The rows of a matrix that `map` picks, in the order that it gives. Without an index or places that is `input`
/// itself.
Array mapped_rows(const Array& input, const RowMap& map, Device& device);

/// Copies the rows that one member of an all-to-all has for another, straight from its input to the other's output.
void deliver_rows(const Exchange& sender, const Exchange& receiver, Device& device);

}  // namespace tessera::detail
