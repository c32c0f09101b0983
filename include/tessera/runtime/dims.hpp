#pragma once
// Unnamed shapes, strides and positions of local arrays, and rectangular slices of them.

#include <cstdint>
#include <string>

#include "tessera/layout/fixed_list.hpp"

namespace tessera {

/// One number per dimension: extents, strides or a position.
using Dims = FixedList<std::int64_t, max_dimensions>;

/// The product of the extents, which is 1 for a scalar.
constexpr std::int64_t element_count(const Dims& extents) {
  std::int64_t count = 1;
  for (const std::int64_t extent : extents) count *= extent;
  return count;
}

/// Formats `dims` as in "[8, 64]".
std::string to_string(const Dims& dims);

/// A rectangular part of an array.
struct Box {
  Dims origin;   ///< The position of its first element.
  Dims extents;  ///< Its size along each dimension.

  /// All of an array with these extents.
  static Box whole(const Dims& extents);

  friend bool operator==(const Box&, const Box&) = default;
};

/// What two boxes have in common, which may be empty.
Box intersect(const Box& a, const Box& b);

}  // namespace tessera
