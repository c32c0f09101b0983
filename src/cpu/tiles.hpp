#pragma once
// Views with any strides, cut into small matrices and copied piece by piece.

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::cpu {

/// The most elements in a tile of a `Tiling`.
inline constexpr std::int64_t tile_elements = 2048;

/// A small matrix with any strides, in elements.
struct Tile {
  std::byte* data;
  DType dtype;
  std::int64_t rows, columns;
  std::int64_t row_stride, column_stride;

  bool contiguous() const { return column_stride == 1 && (rows == 1 || row_stride == columns); }
  std::int64_t size() const { return rows * columns; }
};

/// Room for one tile of any type.
class TileBuffer {
 public:
  /// A contiguous tile here with the extents of `other`.
  Tile shaped_like(const Tile& other, DType dtype) {
    return {bytes_.data(), dtype, other.rows, other.columns, other.columns, 1};
  }

 private:
  alignas(64) std::array<std::byte, tile_elements * sizeof(float)> bytes_;
};

/// Copies as `kernels::Copy` does. Tiles of different types must have unit column strides or fit a `TileBuffer`.
void copy_tile(const Tile& from, const Tile& to);

/// Cuts views of one shape into matching tiles, after merging the dimensions that all of them allow.
class Tiling {
 public:
  static constexpr std::size_t max_views = 4;

  /// Tiles follow the memory order of the first view. No view may be empty.
  Tiling(std::initializer_list<const View*> views);

  std::int64_t tile_count() const { return element_count(grid_); }
  /// The elements of a tile that is not at an edge.
  std::int64_t tile_size() const { return tile_rows_ * tile_columns_; }
  /// Tile `index` of each view.
  std::array<Tile, max_views> tiles(std::int64_t index) const;

 private:
  struct Dimension {
    std::int64_t extent = 1;
    std::array<std::int64_t, max_views> strides{1, 1, 1, 1};
  };

  void collect_dimensions();
  /// Makes the rows a dimension along which some view is contiguous, if it is not along the columns.
  bool choose_transposed_rows();

  FixedList<const View*, max_views> views_;
  FixedList<Dimension, max_dimensions> dimensions_;  ///< Innermost first: columns, rows, then the others.
  std::int64_t tile_rows_ = 1, tile_columns_ = 1;
  Dims grid_;  ///< Tiles along each of `dimensions_`.
};

}  // namespace tessera::detail::cpu
