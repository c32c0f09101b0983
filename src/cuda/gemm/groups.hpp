#pragma once
// The arguments of CUTLASS's grouped GEMM, computed on the device from the group sizes.

#include "cuda/cutlass/grouped.hpp"
#include "cuda/gemm/operands.hpp"

namespace tessera::detail::cuda {

/// Where each group starts, with the end of the last after them. Sizes that do not fit are reported, and count as 0.
struct GroupBounds {
  std::int64_t groups = 0;
  const std::int64_t* rows = nullptr;
  /// The bounds in tiles of 128 rows, if each group has its own copy of every tile that it touches.
  const std::int64_t* tiles = nullptr;
  Array room;
};

GroupBounds find_bounds(const View& sizes, std::int64_t rows, bool outer, const Context& context);

/// How to get from an array to a group's part of it.
struct GroupStride {
  const void* first = nullptr;
  std::int64_t group_bytes = 0;  ///< The offset for each earlier group.
  std::int64_t start_bytes = 0;  ///< The offset for each earlier row, or tile.
  std::int64_t leading = 0;
};

struct GroupedProblem {
  hopper::Form form{};
  hopper::GroupShape shape{};  ///< Whichever of m and k is 0 here is each group's own.
  bool in_tiles = false;       ///< Whether the group's own extent and `start_bytes` count tiles.
  GroupStride a, b, out, a_scales{}, b_scales{};
};

/// Fills CUTLASS's table in `room`.
hopper::GroupTable make_table(const GroupedProblem& problem, const GroupBounds& bounds, Array& room,
                              const Context& context);

/// Zeroes what CUTLASS does not write: the rows after the last group, or in an outer product empty groups' matrices.
void zero_the_rest(const View& out, const GroupBounds& bounds, bool outer, const Context& context);

/// The rows' scales for `tiles` tiles of k, group by group. A group's scales start at `tiles` times its first row.
Array scales_by_group(const Scaled& rows, std::int64_t tiles, const GroupBounds& bounds, const Context& context);

/// An operand of an outer product, cut as `GroupBounds::tiles` says. Other groups' rows in a tile are zeros, so that no
/// sum crosses a group.
struct OwnTiles {
  Array codes;   ///< [lines, tiles * 128]
  Array scales;  ///< [tiles, lines]
};

OwnTiles in_own_tiles(const Scaled& x, const GroupBounds& bounds, const Context& context);

}  // namespace tessera::detail::cuda
