#pragma once
// Global extents, and which part of them a rank holds.

#include <cstdint>
#include <string_view>

#include "tessera/layout/layout.hpp"
#include "tessera/runtime/dims.hpp"
#include "tessera/runtime/mesh.hpp"

namespace tessera {

/// The size of a dimension over all ranks. The number of its shards must divide it, unless it is `uneven`.
struct Extent {
  std::int64_t size = 0;  ///< In elements.
  bool uneven = false;    ///< The last shards may be short or empty.
  /// Each rank has its own number of positions, as after `dispatch`, and `size` is this rank's. Such a dimension cannot
  /// be resharded.
  bool ragged = false;

  constexpr Extent() = default;
  /// Implicit, so that a shape can be written `{8, uneven(50)}`.
  constexpr Extent(std::int64_t extent, bool may_be_uneven = false) : size(extent), uneven(may_be_uneven) {}

  /// Compares the sizes alone.
  friend constexpr bool operator==(const Extent& a, const Extent& b) { return a.size == b.size; }
};

/// An extent that fits any mesh. Each axis in turn cuts it into parts of equal size, of which the last are short or
/// empty.
constexpr Extent uneven(std::int64_t size) { return {size, true}; }

/// An extent of which this rank has `own_size` positions, whatever the others have.
constexpr Extent ragged(std::int64_t own_size) {
  Extent extent(own_size, true);
  extent.ragged = true;
  return extent;
}

/// A tensor's extents over all ranks, in the order of its layout's dimensions.
using Shape = FixedList<Extent, max_dimensions>;

/// Just the sizes.
Dims sizes(const Shape& shape);

/// The part of a tensor that `rank` holds.
Box shard_of(const Mesh& mesh, int rank, const Layout& layout, const Shape& shape);

/// Throws `LayoutError` unless the mesh has the layout's axes and they divide the shape. `subject` opens the message.
void require_fit(std::string_view subject, const Mesh& mesh, const Layout& layout, const Shape& shape);

}  // namespace tessera
