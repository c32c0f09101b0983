#pragma once
// Matrices with scales, in a form that kernels take by value and that can be cut anywhere.

#include <bit>
#include <cstdint>
#include <optional>
#include <utility>

#include "tessera/runtime/kernels.hpp"

namespace tessera::detail::cuda {

/// How scales vary along one side of a matrix.
struct ScaleSide {
  std::int64_t block = ScaleBlock::all;
  std::int64_t stride = 0;
  std::int64_t origin = 0;  ///< Of the matrix's first element, in its block.
  int shift = 62;           ///< Divides by `block`, unless it is negative.

  static ScaleSide of(std::int64_t block, std::int64_t extent, std::int64_t stride) {
    if (block >= extent) return {};
    const auto bits = static_cast<std::uint64_t>(block);
    return {block, stride, 0, std::has_single_bit(bits) ? std::countr_zero(bits) : -1};
  }

  constexpr bool varies() const { return block != ScaleBlock::all; }
  constexpr std::int64_t index(std::int64_t i) const {
    return shift >= 0 ? (origin + i) >> shift : (origin + i) / block;
  }
  /// Whether no `tile` elements from a multiple of `tile` have two scales.
  constexpr bool constant_over(std::int64_t tile) const {
    return !varies() || (block % tile == 0 && origin % tile == 0);
  }

  friend bool operator==(const ScaleSide&, const ScaleSide&) = default;
};

/// The scales of a stack of matrices. Without `data` they are all 1.
struct ScaleGrid {
  const float* data = nullptr;
  std::int64_t matrix_stride = 0;
  ScaleSide rows, columns;

  constexpr const float* of_row(std::int64_t matrix, std::int64_t row) const {
    return data + matrix * matrix_stride + rows.index(row) * rows.stride;
  }
  constexpr float at(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return data == nullptr ? 1 : of_row(matrix, row)[columns.index(column) * columns.stride];
  }

  friend bool operator==(const ScaleGrid&, const ScaleGrid&) = default;
};

/// `view` with three dimensions, if it has two.
inline View as_stack(View view) {
  if (view.shape.size() == 3) return view;
  view.shape.insert(0, 1);
  view.strides.insert(0, 0);
  return view;
}

struct Scaled {
  View values;  ///< [matrices, rows, columns]
  ScaleGrid scales{};

  static Scaled of(const kernels::Matrix& matrix) {
    Scaled scaled{as_stack(matrix.values)};
    if (!matrix.scales) return scaled;
    const View grid = as_stack(*matrix.scales);
    scaled.scales = {grid.data<float>(), grid.strides[0],
                     ScaleSide::of(matrix.block.rows, scaled.rows(), grid.strides[1]),
                     ScaleSide::of(matrix.block.columns, scaled.columns(), grid.strides[2])};
    return scaled;
  }

  DType dtype() const { return values.dtype; }
  std::int64_t matrices() const { return values.shape[0]; }
  std::int64_t rows() const { return values.shape[1]; }
  std::int64_t columns() const { return values.shape[2]; }
  bool row_major() const { return values.strides[2] == 1 || columns() <= 1; }

  Scaled transposed() const {
    return {values.transposed(), {scales.data, scales.matrix_stride, scales.columns, scales.rows}};
  }

  /// `count` matrices, rows or columns from `first`.
  Scaled slice(std::size_t dim, std::int64_t first, std::int64_t count) const {
    Scaled part{values.slice(dim, first, count), scales};
    if (dim > 0) (dim == 1 ? part.scales.rows : part.scales.columns).origin += first;
    if (dim == 0 && scales.data != nullptr) part.scales.data += first * scales.matrix_stride;
    return part;
  }
};

}  // namespace tessera::detail::cuda
