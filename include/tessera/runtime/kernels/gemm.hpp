#pragma once
// GEMM and grouped GEMM kernels.

#include <cstdint>
#include <optional>
#include <span>

#include "tessera/runtime/scale_block.hpp"
#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// A matrix of float32, bfloat16, e4m3, e5m2 or int8 with a unit stride along its rows or its columns. It stands for
/// `values[i, j] * scales[i / block.rows, j / block.columns]`. In a stack of them the scales have a leading dimension
/// too, whose stride may be 0.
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

/// `out = a b`, or `out += a b`. All three may be stacks. In this and the grouped products, if `out` is bfloat16 a GPU
/// may round the scaled operands to that too.
struct Gemm {
  Matrix a;  ///< [m, k]
  Matrix b;  ///< [k, n]
  View out;  ///< [m, n], with a unit stride along n.
  bool accumulate = false;
};

/// Multiplies each run of consecutive rows of `a` by its own matrix of `b`. Rows past the last run give zeros.
struct GroupedGemm {
  Matrix a;                                     ///< [rows, k]
  Matrix b;                                     ///< [groups, k, n]
  View sizes;                                   ///< int32 [groups]
  View out;                                     ///< [rows, n]
  const std::int32_t* sizes_on_host = nullptr;  ///< If they are known there.
};

/// `out[g] = a b` over run g of the contracted dimension alone, which is zero for an empty run.
struct GroupedOuterGemm {
  Matrix a;                                     ///< [m, rows]
  Matrix b;                                     ///< [rows, n]
  View sizes;                                   ///< int32 [groups]
  View out;                                     ///< [groups, m, n]
  const std::int32_t* sizes_on_host = nullptr;  ///< If they are known there.
};

/// Products of one kind that run as one, such as those for queries, keys and values. They have an operand in common,
/// which a device may then read once, and grouped ones have the same `sizes`. None accumulates.
template <class Product>
struct Merged {
  std::span<const Product> parts;  ///< At least one.
  /// They have `out` in common instead, which gets their sum. A device that does not fuse rounds each term to its type.
  bool summed = false;
};

}  // namespace tessera::detail::kernels
