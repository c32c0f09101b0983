#pragma once

#include <optional>

#include "tensor/product.hpp"

namespace tessera::detail {

/// Codes of type `codes` for `x`, with one scale for each position of the dimensions `scaled`. The largest magnitude
/// is taken over the other dimensions, on all ranks that split them. `multiplier`, if given, has some of those other
/// dimensions, and multiplies `x` first.
Factor quantize(const Value& x, const Names& scaled, DType codes, const std::optional<Value>& multiplier = {});

}  // namespace tessera::detail
