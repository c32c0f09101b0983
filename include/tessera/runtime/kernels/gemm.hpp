#pragma once
// GEMM and grouped GEMM kernels.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tessera/runtime/scale_block.hpp"
#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// A GEMM operand: float32, bfloat16, e4m3, e5m2 or int8, row-major or column-major. Its value is
/// `values[i, j] * scales[i / block.rows, j / block.columns]`. In a stack (batch) of matrices the scales have a leading
/// dimension too, whose stride may be 0.
struct Matrix {
  View values;
  std::optional<View> scales;  ///< float32 with any strides, of shape `block.grid(rows, columns)`.
  ScaleBlock block;

  Matrix transposed() const {
    return {values.transposed(), scales ? std::optional(scales->transposed()) : std::nullopt,
            ScaleBlock{block.columns, block.rows}};
  }
  /// One matrix of a stack.
  Matrix at(std::int64_t index) const {
    return {values.at(index), scales ? std::optional(scales->at(index)) : std::nullopt, block};
  }
};

/// `out = a b`, or `out += a b`. All three may be stacks (batched GEMM). In this and the grouped GEMMs, if `out` is
/// bfloat16 a GPU may round the scaled operands to bfloat16 too.
struct Gemm {
  Matrix a;  ///< [m, k]
  Matrix b;  ///< [k, n]
  View out;  ///< [m, n], with a unit stride along n.
  bool accumulate = false;
};

/// Multiplies each run of consecutive rows of `a` by its own matrix of `b`. Rows past the last run give zeros.
struct GroupedGemm {
  Matrix a;                                         ///< [rows, k]
  Matrix b;                                         ///< [groups, k, n]
  View sizes;                                       ///< int32 [groups]
  View out;                                         ///< [rows, n]
  const std::int32_t* sizes_on_host = nullptr;      ///< A host copy of `sizes`, or null.
  std::vector<std::int32_t>* host_cache = nullptr;  ///< Where a device that has to read `sizes` may keep them.
};

/// A grouped GEMM's weight gradient: `out[g] = a b`, summed over run g of the rows alone. An empty run gives zeros.
struct TransposedGroupedGemm {
  Matrix a;                                         ///< [m, rows]
  Matrix b;                                         ///< [rows, n]
  View sizes;                                       ///< int32 [groups]
  View out;                                         ///< [groups, m, n]
  const std::int32_t* sizes_on_host = nullptr;      ///< A host copy of `sizes`, or null.
  bool accumulate = false;                          ///< Adds to `out`, which must be contiguous.
  std::vector<std::int32_t>* host_cache = nullptr;  ///< As in `GroupedGemm`.
};

/// Kernels of one kind fused into one, such as the QKV projections. GEMMs share an operand, which a device may then
/// read once, and grouped GEMMs share `sizes` too. Only on a GPU may a part set `accumulate`. `SumSquares` share
/// `total`. Parts of `Attention` share nothing.
template <class Part>
struct Merged {
  std::span<const Part> parts;  ///< At least one.
  /// The GEMMs share `out` instead, which gets their sum. A GPU rounds after each term.
  bool summed = false;
};

}  // namespace tessera::detail::kernels
