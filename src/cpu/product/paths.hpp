#pragma once
// The two ways in which `multiply_region` computes sums of products.

#include <cstdint>

#include "cpu/product/operand.hpp"
#include "cpu/product/pack.hpp"

namespace tessera::detail::cpu::product {

/// Where the float32 results for a region go.
struct Sums {
  float* data;  ///< The region's first element.
  std::int64_t stride;
  bool accumulate;  ///< Whether to add to what is there.
};

/// How much of k is packed at a time.
inline constexpr std::int64_t packed_depth = max_pack_width;
/// The padding keeps the rows of a tile out of each other's cache sets.
inline constexpr std::int64_t packed_row_stride = packed_depth + 16;

/// The most rows that `multiply_packed` takes: as many as stay in this processor's second-level cache when packed.
std::int64_t max_packed_rows();

/// Packs both operands and multiplies them in register tiles. `packed_a` has room for `max_packed_rows()` rows.
void multiply_packed(const Operand& a, const Operand& b, Region region, Sums sums, float* packed_a);

/// Whether `multiply_few_rows` can take `rows` rows with this right operand, and is the faster.
bool suits_few_rows(std::int64_t rows, const Operand& b);

/// Reads `b` once and widens it in registers.
void multiply_few_rows(const Operand& a, const Operand& b, Region region, Sums sums);

}  // namespace tessera::detail::cpu::product
