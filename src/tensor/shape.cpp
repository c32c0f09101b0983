#include "tessera/tensor/shape.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "tessera/tensor/layout_error.hpp"

namespace tessera {
namespace {

std::string small_divisors(std::int64_t extent) {
  std::string text = "1";
  for (std::int64_t divisor = 2, shown = 1; divisor <= std::min<std::int64_t>(extent, 4096) && shown < 16; ++divisor) {
    if (extent % divisor != 0) continue;
    text += fmt::format(", {}", divisor);
    ++shown;
  }
  return text;
}

}  // namespace

Dims sizes(const Shape& shape) {
  Dims dims;
  for (const Extent& extent : shape) dims.push_back(extent.size);
  return dims;
}

Box shard_of(const Mesh& mesh, int rank, const Layout& layout, const Shape& shape) {
  Box box = Box::whole(sizes(shape));
  if (mesh.size() == 1) return box;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim].ragged) continue;
    // Cutting axis by axis keeps a shard inside the shard of any major axes, even when the parts are uneven.
    for (const Name& axis : layout.axes_at(dim)) {
      const std::int64_t extent = box.extents[dim];
      const std::int64_t part = (extent + mesh.size(axis) - 1) / mesh.size(axis);
      const std::int64_t first = std::min(part * mesh.coordinate(rank, axis), extent);
      box.origin[dim] += first;
      box.extents[dim] = std::min(part, extent - first);
    }
  }
  return box;
}

void require_fit(std::string_view subject, const Mesh& mesh, const Layout& layout, const Shape& shape) {
  const auto refuse = [&](Fault fault, const std::string& reason, const Axes& axes = {}) {
    throw LayoutError(fault, fmt::format("{} [{}]: {}", subject, to_string(layout), reason), axes);
  };
  detail::require(detail::accept(layout), subject, {&layout});
  for (const Name& axis : layout.axes()) {
    if (axis == Mesh::stage_axis)
      refuse(Fault::unknown_axis, "'stage' places whole tensors, and no layout can name it.");
    if (mesh.has(axis)) continue;
    refuse(Fault::unknown_axis, fmt::format("the mesh {} has no axis '{}'. Add it to the mesh, or check the spelling.",
                                            to_string(mesh), to_string(axis)));
  }
  if (shape.size() != layout.rank() || std::ranges::any_of(shape, [](const Extent& e) { return e.size < 0; })) {
    refuse(Fault::mismatched_extents,
           fmt::format("the shape {} is not one size of 0 or more for each dimension.", to_string(sizes(shape))));
  }
  for (std::size_t dim = 0; dim < shape.size() && mesh.size() > 1; ++dim) {
    const Axes axes = layout.axes_at(dim) & mesh.active_axes();
    if (shape[dim].uneven || shape[dim].size % mesh.size_of(axes) == 0) continue;
    refuse(Fault::indivisible,
           fmt::format("'{}' has the extent {}, which {} shards over {} do not divide; these would: {}.",
                       to_string(layout.names()[dim]), shape[dim].size, mesh.size_of(axes), to_string(axes),
                       small_divisors(shape[dim].size)),
           axes);
  }
}

}  // namespace tessera
