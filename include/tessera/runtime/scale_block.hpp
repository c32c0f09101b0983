#pragma once
// The granularity of quantization scales: per tensor, per row, per column or per block.

#include <cstdint>
#include <limits>

#include "tessera/runtime/dims.hpp"

namespace tessera {

/// The rows and columns of a matrix that share one scale. The last block each way may be partial.
struct ScaleBlock {
  /// As `rows` or `columns`: the block spans the whole matrix that way.
  static constexpr std::int64_t all = std::numeric_limits<std::int64_t>::max();

  std::int64_t rows = all;     ///< The height of a block.
  std::int64_t columns = all;  ///< The width of a block.

  ///@{
  /// One scale for the matrix, for each of its rows, or for each of its columns.
  static constexpr ScaleBlock per_tensor() { return {all, all}; }
  static constexpr ScaleBlock per_row() { return {1, all}; }
  static constexpr ScaleBlock per_column() { return {all, 1}; }
  ///@}

  /// The extents of the scales of a matrix of `height` by `width`. `all` gives one scale even over no elements.
  constexpr Dims grid(std::int64_t height, std::int64_t width) const {
    return {rows == all ? 1 : (height + rows - 1) / rows, columns == all ? 1 : (width + columns - 1) / columns};
  }

  friend constexpr bool operator==(const ScaleBlock&, const ScaleBlock&) = default;
};

}  // namespace tessera
