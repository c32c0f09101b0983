#pragma once
// The arguments of CUTLASS's grouped GEMM, computed on the device from the group sizes.

#include <span>

#include "cuda/cutlass/grouped.hpp"
#include "cuda/gemm/operands.hpp"

namespace tessera::detail::cuda {

/// One launch prepares so many products on the same groups.
inline constexpr std::size_t most_merged_products = 3;
/// A block keeps the groups' bounds in shared memory.
inline constexpr std::int64_t most_groups = 4096;

/// How the rows are cut. Sizes that do not fit are reported, and all count as 0.
struct Groups {
  const std::int32_t* sizes = nullptr;  ///< If it is null, one group has all the rows.
  std::int64_t count = 1, rows = 0;
  bool outer = false;  ///< The rows are what the products sum over.

  /// Enough tiles of 128 rows for each group to have its own copy of every tile that it touches.
  std::int64_t own_tiles() const { return ceil_div(rows, hopper::scale_tile) + count; }
};

/// How to get from an array to a group's part of it.
struct GroupStride {
  const void* first = nullptr;
  std::int64_t group_bytes = 0;  ///< The offset for each earlier group.
  std::int64_t start_bytes = 0;  ///< The offset for each earlier row, or tile.
  std::int64_t leading = 0;
};

/// Copies an operand's scales to where `hopper::scale_index` wants them.
struct ScaleCopy {
  enum class Cut : std::uint8_t {
    lines,      ///< The groups cut the lines. A group's scales start at `tiles` times its first line.
    matrices,   ///< Each group has a matrix.
    own_tiles,  ///< The groups cut k, and each has its own tiles.
  };

  Cut cut = Cut::lines;
  ScaleGrid from{};
  float* to = nullptr;
  std::int64_t size = 0;  ///< The number of scales to write, which is 0 for no copy.
  std::int64_t lines = 0, tiles = 0;
  std::int64_t span = 1;  ///< The operand's rows for each of `lines`.
};

struct GroupedProblem {
  hopper::GroupShape shape{};  ///< Whichever of m and k is 0 here is each group's own.
  bool in_tiles = false;       ///< Whether the group's own extent and `start_bytes` count own tiles.
  GroupStride a{}, b{}, out{}, a_scales{}, b_scales{};
  ScaleCopy copies[2] = {};
  /// The bytes of a row of `out`, if what CUTLASS does not write is to be zeroed: the rows after the last group, or in
  /// an outer product empty groups' matrices.
  std::int64_t zeroed_row_bytes = 0;
};

/// One of the groups' own tiles: where it starts among the source's rows, and which of those are the group's.
struct OwnTile {
  std::int32_t origin, first, end, unused;
};

struct PreparedGroups {
  hopper::GroupTable table;  ///< The groups of each problem in turn.
  const OwnTile* own_tiles;  ///< Set if a problem is `in_tiles`.
  Array room;
};

/// In one launch, fills CUTLASS's table and does the problems' copies and zeroing.
PreparedGroups prepare_groups(const Groups& groups, std::span<const GroupedProblem> problems, const Context& context);

/// Copies an operand of an outer product to `codes`, which is [lines, own tiles * 128]. Other groups' rows in a tile
/// become zeros, so that no sum crosses a group.
void copy_to_own_tiles(const Scaled& x, const OwnTile* tiles, const View& codes, const Context& context);

}  // namespace tessera::detail::cuda
