#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tessera/runtime/dims.hpp"

namespace tessera::detail {

/// A tensor cut along each dimension. The pieces are numbered in row-major order, and cannot overlap or leave a gap.
struct PieceGrid {
  /// For each dimension, positions that rise from 0 to its extent.
  std::vector<std::vector<std::int64_t>> cuts;

  /// A grid in which each piece lies within one of `parts`, which tile the tensor, and has at most `max_elements`.
  static PieceGrid refining(std::span<const Box> parts, std::int64_t max_elements);

  Dims shape() const;
  std::int64_t piece_count() const;
  Box box(std::int64_t piece) const;
  /// The pieces that share an element with `part`, in rising order.
  std::vector<std::int64_t> overlapping(const Box& part) const;
};

/// `inner`, with its origin counted from that of `outer`.
Box relative_to(const Box& outer, Box inner);

}  // namespace tessera::detail
