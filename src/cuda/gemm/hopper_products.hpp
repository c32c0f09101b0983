#pragma once
// Runs products on CUTLASS's grouped kernels, which read the sizes on the device.

#include <span>

#include "cuda/gemm/groups.hpp"

namespace tessera::detail::cuda {

/// Each product's `a` is one matrix. In an outer product so is `b`, and the groups cut k; otherwise they cut the lines
/// of `a`. There are at most `most_merged_products`, and they run in one launch unless they add to one output.
void multiply_on_hopper(const Groups& groups, std::span<const Product> products, bool in_fp8, const Context& context);

}  // namespace tessera::detail::cuda
