#pragma once

#include <span>
#include <vector>

#include "parameter/adapter.hpp"
#include "tensor/product.hpp"

namespace tessera::detail {

/// `run_with_weights`, with the terms of the weights' adapters. The results may still be pending sums, which those
/// terms have joined. Grouped products have `sizes`, and the others have `outs`, the layouts that they aim at.
std::vector<Value> run_with_adapters(const Value& x, std::span<const WeightUse> weights, std::span<const Layout> outs,
                                     const Value* sizes, const std::optional<Recipe>& recipe);

}  // namespace tessera::detail
