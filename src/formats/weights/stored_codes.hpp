#pragma once
// The codes that files hold: e4m3, tiled in the order of their dimensions.

#include <cstddef>

#include "tessera/quant/codes.hpp"

namespace tessera::detail {

/// The dimensions before `first_row` are the batch, and those from `first_column` on are the columns.
inline Tiling tiling_in_order(const Names& dims, std::size_t first_row, std::size_t first_column, ScaleBlock block) {
  Tiling tiling{.block = block};
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    (dim < first_row ? tiling.batch : dim < first_column ? tiling.rows : tiling.columns).push_back(dims[dim]);
  }
  return tiling;
}

/// Whether files can hold these codes as they are.
inline bool is_storable(const Codes& codes) {
  return codes.values.dtype() == DType::e4m3 && !codes.zero_points && !codes.tiling.shared_by_batch &&
         codes.tiling.order() == codes.values.layout().names();
}

}  // namespace tessera::detail
