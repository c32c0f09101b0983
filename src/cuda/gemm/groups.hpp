#pragma once
// What CUTLASS needs to know about groups, worked out on the device from their sizes.

#include "cuda/cutlass/grouped.hpp"
#include "cuda/gemm/operands.hpp"

namespace tessera::detail::cuda {

/// Where each group starts, with the end of the last after them. Sizes that do not fit are reported, and count as 0.
struct GroupBounds {
  std::int64_t groups = 0;
  const std::int64_t* rows = nullptr;
  /// Among tiles of 128 rows, if each group has its own copy of every tile that it touches.
  const std::int64_t* tiles = nullptr;
  Array room;
};

GroupBounds find_bounds(const View& sizes, std::int64_t rows, bool outer, const Context& context);

/// How to get from an array to a group's part of it.
struct GroupStride {
  const void* first = nullptr;
  std::int64_t group_bytes = 0;  ///< For each group before it.
  std::int64_t start_bytes = 0;  ///< For each row, or tile, before it.
  std::int64_t leading = 0;
};

struct GroupedProblem {
  hopper::Form form{};
  hopper::GroupShape shape{};  ///< Whichever of m and k is 0 here is each group's own.
  bool in_tiles = false;       ///< That extent and `start_bytes` count tiles.
  GroupStride a, b, out, a_scales{}, b_scales{};
};

/// Fills CUTLASS's table in `room`.
hopper::GroupTable make_table(const GroupedProblem& problem, const GroupBounds& bounds, Array& room,
                              const Context& context);

/// Zeros what CUTLASS leaves: the rows after the last group, or in an outer product the matrices of empty groups.
void zero_the_rest(const View& out, const GroupBounds& bounds, bool outer, const Context& context);

/// The scales of rows, for `tiles` tiles of k. A group's start at `tiles` times its first row.
Array scales_by_group(const Scaled& rows, std::int64_t tiles, const GroupBounds& bounds, const Context& context);

/// An operand of an outer product in those own tiles, with zeros for other groups' rows, so that no sum crosses a
/// group.
struct OwnTiles {
  Array codes;   ///< [lines, tiles * 128]
  Array scales;  ///< [tiles, lines]
};

OwnTiles in_own_tiles(const Scaled& x, const GroupBounds& bounds, const Context& context);

}  // namespace tessera::detail::cuda
