#pragma once
// Quantization as its definitions state it, with none of the library's code.

#include <array>
#include <functional>
#include <random>

#include "quant/passes.hpp"

namespace tessera::test {

/// Gives the values that the codes of one block stand for.
using Rounding = std::function<Floats(const Floats&)>;

/// With the scale `range / bound`, or 1 if that is below 2^-63. int8 codes go down to `least`.
Floats rounded(const Floats& block, DType type, float range, float least = -128);
/// With the block's largest magnitude as the range.
Rounding by_absmax(DType type, float least = -128);
/// The same with the next power of two as the scale.
Rounding by_power_of_two(DType type);
/// int8 with a zero point, over `factor` times the block's extremes.
Rounding by_minmax(float factor = 1);

inline constexpr std::int64_t whole = 1 << 30;

/// A row-major matrix with each block of `height` by `width` rounded.
Floats in_blocks(const Floats& matrix, std::int64_t columns, std::int64_t height, std::int64_t width,
                 const Rounding& rounding);

/// The three products in double precision, each from its own two factors: lhs and rhs, grad and rhs, lhs and grad.
Passes products_of(const Problem& problem, const std::array<Floats, 6>& factors);

/// Normal values whose size differs from row to row and from column to column.
Floats random_matrix(std::mt19937& engine, std::int64_t rows, std::int64_t columns, float size = 1);
Problem random_problem(std::uint32_t seed, std::int64_t m, std::int64_t k, std::int64_t n,
                       const std::vector<std::int32_t>& sizes = {});

}  // namespace tessera::test
