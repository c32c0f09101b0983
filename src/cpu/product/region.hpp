#pragma once
// One thread's part of a product. Any schedule can be built from it: over a batch, or over the groups of experts.

#include <cstdint>

#include "cpu/product/split.hpp"

namespace tessera::detail::cpu::product {

/// `out = a b`, or `out += a b`. `out` is row-major float32 or bfloat16.
struct Product {
  Operand a, b, out;
  bool accumulate = false;
  Range depth{0, a.columns};  ///< The part of k to sum over.
  bool stream = false;        ///< Whether the output would leave the caches before it is read, and so may bypass them.
};

/// The floats of workspace that `multiply_region` needs for an output of this type, in regions of up to this size.
/// It stays below 3 MiB whatever the extents.
std::int64_t workspace_floats(DType out, std::int64_t rows, std::int64_t columns);

/// The parts of a region that `multiply_region` takes one by one, since they suit the caches.
Split blocks_of(DType out, Region region);

/// Computes a region of the output. It does not throw.
void multiply_region(const Product& product, Region region, const Worker& worker);

}  // namespace tessera::detail::cpu::product
