#pragma once
// Converts operands and results to and from the forms that cuBLASLt and CUTLASS take.

#include <cstdint>
#include <span>

#include "cuda/context.hpp"
#include "cuda/scaled.hpp"

namespace tessera::detail::cuda {

/// `out = a b^T`. The rows of an operand are its lines, and its columns are k.
struct Product {
  Scaled a, b;
  View out;  ///< [matrices, lines of a, lines of b]
  bool accumulate = false;

  bool scaled_along_k() const { return a.scales.columns.varies() || b.scales.columns.varies(); }
};

inline bool is_same_operand(const Scaled& x, const Scaled& y) {
  return x.values.data() == y.values.data() && x.dtype() == y.dtype() && x.values.shape == y.values.shape &&
         x.values.strides == y.values.strides && x.scales == y.scales;
}

/// Multiplies by whichever route suits the types, the scales and the GPU.
void multiply(const Product& product, const Context& context);

/// Runs products with equally many rows in one launch if that is faster, and says whether it did.
bool multiply_as_groups(std::span<const Product> products, const Context& context);

/// A stack of matrices, and the scratch array that it is in if it is a copy.
struct Staged {
  View values;
  Array room{};
};

/// Whether the rows are contiguous, do not overlap, and start at multiples of 16 bytes.
bool has_aligned_rows(const View& stack);
/// The leading dimension: the distance between aligned rows.
std::int64_t leading_of(const View& stack);

/// Scratch memory with aligned rows.
Staged aligned_room(DType dtype, const Dims& shape, const Context& context);

/// `x` in `dtype` with aligned rows, times its scales if it has any. It is copied only if need be.
Staged with_aligned_rows(const Scaled& x, DType dtype, const Context& context);

/// Codes with aligned rows, among zeros that make `lines` rows of `depth` elements. They start at column `front`.
Staged padded_codes(const View& codes, std::int64_t lines, std::int64_t front, std::int64_t depth,
                    const Context& context);

/// `out = (codes - zero_points) * scales`, for any types and strides.
void dequantize(const Scaled& codes, const ScaleGrid& zero_points, const View& out, const Context& context);

/// How a library wants one side of an operand's scales.
struct WantedScales {
  std::int64_t span = ScaleBlock::all;  ///< Elements for each scale.
  std::int64_t count = 1, stride = 0;
};

/// The scales of each matrix of `x`, one matrix after another. Entries beyond a matrix's edges repeat the last scale.
Array lay_out_scales(const Scaled& x, const WantedScales& rows, const WantedScales& columns, const Context& context);

/// Stores or adds `sums`, which are float32, times the scale of each line of `a` and `b`.
void finish_product(const View& sums, const Product& product, const Context& context);

inline constexpr std::int64_t few_rows = 4;

/// A GEMV for at most `few_rows` lines of `a`, with both operands contiguous along k. It reads `b` once, in place.
void multiply_few_rows(const Product& product, const Context& context);

}  // namespace tessera::detail::cuda
