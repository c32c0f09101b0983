#pragma once
// One thread's part of a GEMM. Any schedule can be built from these blocks: over a batch, or over experts' groups.

#include <cstdint>
#include <span>

#include "cpu/gemm/split.hpp"

namespace tessera::detail::cpu::gemm {

/// `out = a b`, or `out += a b`. `out` is row-major float32 or bfloat16.
struct Product {
  Operand a, b, out;
  bool accumulate = false;
  Range depth{0, a.columns};  ///< The part of k to sum over.
  bool stream = false;        ///< Whether the output would leave the caches before it is read, and so may bypass them.
  bool grouped = false;       ///< Whether the extents are an expert's, and so differ from call to call.
};

/// A region of the sum of some GEMMs, which is rounded once. The first term's `out` receives it.
struct Block {
  std::span<const Product> terms;
  Region region;

  const Product& first() const { return terms.front(); }
  /// The total k of all terms.
  std::int64_t depth() const {
    std::int64_t total = 0;
    for (const Product& term : terms) total += term.depth.count;
    return total;
  }
};

/// Splits a region into blocks that suit the caches.
Split blocks_of(DType out, Region region);

/// The floats of workspace that `multiply_block` needs. They stay below 4 MiB whatever the product.
std::int64_t workspace_floats(const Block& block, const Bfloat16Units& units);

/// Computes one block from `blocks_of`. The worker may prefetch the start of the `next` block meanwhile.
void multiply_block(const Block& block, const Block* next, const Worker& worker);

/// Computes blocks of any size on `threads` threads. They are handed out in order, so put the costly ones first.
void multiply_blocks(std::span<const Block> blocks, int threads, const Context& context);

}  // namespace tessera::detail::cpu::gemm
