#pragma once
// How quantization scales map onto a sharded tensor's named dimensions.

#include "tessera/layout/name.hpp"
#include "tessera/runtime/scale_block.hpp"

namespace tessera::detail {

/// Which elements of a tensor share a scale. The tensor is seen as a stack of matrices, each of whose three extents is
/// some of its dimensions, flattened over all ranks.
struct Tiling {
  Names batch, rows, columns;
  ScaleBlock block;
  bool shared_by_batch = false;  ///< All the matrices have the same scales.

  constexpr Names order() const { return batch | rows | columns; }
  constexpr Tiling transposed() const { return {batch, columns, rows, {block.columns, block.rows}, shared_by_batch}; }
  /// This tiling, transposed if that makes its order match `dims`, which spares the tensor a copy.
  constexpr Tiling facing(const Names& dims) const {
    return dims != order() && dims == transposed().order() ? transposed() : *this;
  }

  friend constexpr bool operator==(const Tiling&, const Tiling&) = default;
};

}  // namespace tessera::detail
