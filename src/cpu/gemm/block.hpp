#pragma once
// One thread's part of a product. Any schedule can be built from these: over a batch, or over the groups of experts.

#include <cstdint>
#include <span>

#include "cpu/gemm/split.hpp"

namespace tessera::detail::cpu::product {

/// `out = a b`, or `out += a b`. `out` is row-major float32 or bfloat16.
struct Product {
  Operand a, b, out;
  bool accumulate = false;
  Range depth{0, a.columns};  ///< The part of k to sum over.
  bool stream = false;        ///< Whether the output would leave the caches before it is read, and so may bypass them.
  bool grouped = false;       ///< Its extents are an expert's, and so differ from call to call.
};

/// A region of the sum of some products, which is rounded once. The first says where it goes.
struct Block {
  std::span<const Product> terms;
  Region region;

  const Product& first() const { return terms.front(); }
  /// Of all terms together.
  std::int64_t depth() const {
    std::int64_t total = 0;
    for (const Product& term : terms) total += term.depth.count;
    return total;
  }
};

/// The parts of a region that suit the caches.
Split blocks_of(DType out, Region region);

/// The floats of workspace that `multiply_block` needs. They stay below 4 MiB whatever the product.
std::int64_t workspace_floats(const Block& block, const Bfloat16Units& units);

/// Computes one of those parts. The worker may ask memory for the start of the `next` one meanwhile.
void multiply_block(const Block& block, const Block* next, const Worker& worker);

/// Computes blocks of any size on `threads` threads. They are handed out in order, so put the costly ones first.
void multiply_blocks(std::span<const Block> blocks, int threads, const Context& context);

}  // namespace tessera::detail::cpu::product
