#pragma once

#include <functional>
#include <span>
#include <vector>

#include "tensor/product.hpp"
#include "tessera/parameter/parameter.hpp"

namespace tessera::detail {

/// Plans the GEMM with the weight at `index`.
using ProductPlanner = std::function<Product(std::size_t index, const Value& weight)>;

/// The products of `x` with each weight, without any adapter, in the layouts that their plans give.
std::vector<Value> run_with_weights(const Value& x, std::span<const WeightUse> weights,
                                    const std::optional<Recipe>& recipe, const ProductPlanner& plan);

}  // namespace tessera::detail
