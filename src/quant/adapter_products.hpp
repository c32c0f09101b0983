#pragma once

#include <span>
#include <vector>

#include "parameter/adapter.hpp"
#include "tensor/product.hpp"

namespace tessera::detail {

/// Adds the adapters' terms to `results`, the products of `x` with `weights`. Those may still be pending sums, which
/// the terms then join. `sizes` is null unless the products are grouped.
void add_adapter_terms(const Value& x, std::span<const WeightUse> weights, const Value* sizes,
                       std::vector<Value>& results);

}  // namespace tessera::detail
