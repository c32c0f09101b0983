#pragma once

#include <cstdint>
#include <vector>

#include "tessera/tensor/tiling.hpp"
#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// Maps a rank's shard of a tensor onto the blocks of a tiling.
///
/// Where shards cut tiles, the rank works with finer blocks, each of which lies in one tile. Statistics go from that
/// local grid to a combined one, in which such a side lists all tiles, and scales come back the other way.
class ScaleGrid {
 public:
  /// With `all_tiles`, the combined grid is that of `scales_form`, which may cost an all-reduce that is not needed.
  ScaleGrid(const Form& form, const Tiling& tiling, bool all_tiles);

  /// This rank's [batch, rows, columns].
  const Dims& matrices() const { return matrices_; }
  ScaleBlock local_block() const { return {rows_.step, columns_.step}; }

  /// Whether this rank has all that its scales depend on, in whole blocks.
  bool is_local() const;
  /// The axes along which ranks share scales.
  const Axes& spanned() const { return spanned_; }
  /// Whether several local matrices have one set of scales, or none do and there are scales all the same.
  bool spans_matrices() const { return shared_by_batch_ && matrices_[0] != 1; }

  /// Reduces one statistic per local block over matrices and ranks, into the combined grid. 0 must be neutral.
  Array combine(Array local, Reduction reduction, bool across_ranks = true) const;
  /// The entry of a combined grid for each local block.
  Array spread(const Array& combined) const;

 private:
  struct Side {
    std::int64_t step = 1;              ///< The length of a local block.
    std::int64_t tiles = 0;             ///< The tiles over all ranks; 0 if the combined grid is the local one.
    std::vector<std::int32_t> tile_of;  ///< Each local block's tile, if `tiles` is not 0.
  };

  Side side_of(const Names& dims, std::int64_t tile, bool all_tiles);

  Form form_;
  bool shared_by_batch_;
  Dims matrices_;
  Axes spanned_;
  Side rows_, columns_;
};

/// The global index of every `step`-th of this rank's positions along `dims`, flattened.
std::vector<std::int64_t> global_positions(const Form& form, const Names& dims, std::int64_t step = 1);

}  // namespace tessera::detail
