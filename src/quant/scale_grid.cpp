#include "quant/scale_grid.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "tensor/local.hpp"
#include "tessera/quant/codes.hpp"

namespace tessera::detail {
namespace {

std::int64_t global_count(const Form& form, const Names& dims) {
  std::int64_t count = 1;
  for (const Name& dim : dims) count *= form.extent(dim).size;
  return count;
}

/// The largest number that divides the origin of every shard of `dim`; 0 if there is only one.
std::int64_t shard_alignment(const Form& form, const Name& dim) {
  std::int64_t alignment = 0;
  std::set<std::int64_t> extents{form.extent(dim).size};
  for (const Name& axis : form.layout.axes_of(dim)) {
    const std::int64_t shards = form.rank->mesh().size(axis);
    for (const std::int64_t extent : std::exchange(extents, {})) {
      const std::int64_t part = (extent + shards - 1) / shards;
      if (part < extent) alignment = std::gcd(alignment, part);
      if (part > 0) extents.insert({part, extent % part});
    }
  }
  return alignment;
}

/// `grid` with the entries `index` along its dimension `axis`. An index of -1 gives zeros.
Array take_entries(Device& device, const Array& grid, std::size_t axis, std::vector<std::int32_t> index) {
  const auto axis_first = [axis](View view) {
    std::swap(view.shape[0], view.shape[axis]);
    std::swap(view.strides[0], view.strides[axis]);
    return view;
  };
  Dims shape = axis_first(grid.view()).shape;
  const std::int64_t count = shape[0]++;
  const std::int64_t width = shape[1] * shape[2];
  const Array padded = device.full(DType::float32, shape, 0);
  device.run(kernels::Copy{axis_first(grid.view()), padded.view().slice(0, 0, count)});

  std::ranges::replace(index, -1, static_cast<std::int32_t>(count));
  shape[0] = std::ssize(index);
  const Array taken = device.empty(DType::float32, shape);
  const Array wanted = device.upload<std::int32_t>(index, {shape[0]});
  device.run(
      kernels::GatherRows{padded.view({count + 1, width}), wanted.view(), std::nullopt, taken.view({shape[0], width})});
  Array result = device.empty(DType::float32, axis_first(taken.view()).shape);
  device.run(kernels::Copy{axis_first(taken.view()), result.view()});
  return result;
}

/// Reduces each `members` consecutive entries along `axis`, which leaves `groups`.
Array reduce_entries(Device& device, const Array& grid, std::size_t axis, std::int64_t groups, std::int64_t members,
                     Reduction reduction) {
  Dims shape = grid.shape();
  shape[axis] = groups;
  std::int64_t outer = 1, inner = 1;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) (dim <= axis ? outer : inner) *= shape[dim];
  Array result = device.empty(DType::float32, shape);
  device.run(kernels::Reduce{reduction, grid.view({outer, members, inner}), result.view({outer, inner})});
  return result;
}

/// Reduces a grid of local blocks to all `tiles` along `axis`.
Array into_tiles(Device& device, const Array& grid, std::size_t axis, const std::vector<std::int32_t>& tile_of,
                 std::int64_t tiles, Reduction reduction) {
  std::vector<std::vector<std::int32_t>> touched;
  std::vector<std::int32_t> places(tiles, -1);
  std::size_t most = 1;
  for (std::int32_t block = 0; block < std::ssize(tile_of); ++block) {
    std::int32_t& place = places[tile_of[block]];
    if (place < 0) place = static_cast<std::int32_t>(touched.size());
    touched.resize(place + 1);  // Tiles come in order.
    touched[place].push_back(block);
    most = std::max(most, touched[place].size());
  }
  std::vector<std::int32_t> members(touched.size() * most, -1);
  for (std::size_t i = 0; i < touched.size(); ++i) std::ranges::copy(touched[i], &members[i * most]);
  const Array own = reduce_entries(device, take_entries(device, grid, axis, members), axis, std::ssize(touched),
                                   static_cast<std::int64_t>(most), reduction);
  return take_entries(device, own, axis, places);
}

}  // namespace

std::vector<std::int64_t> global_positions(const Form& form, const Names& dims, std::int64_t step) {
  const Box box = form.in(form.layout.select(dims)).box();
  std::vector<std::int64_t> positions((element_count(box.extents) + step - 1) / step);
  for (std::int64_t i = 0; i < std::ssize(positions); ++i) {
    std::int64_t rest = i * step, stride = 1;
    for (std::size_t dim = dims.size(); dim-- > 0;) {
      positions[i] += (box.origin[dim] + rest % box.extents[dim]) * stride;
      rest /= box.extents[dim];
      stride *= form.extent(dims[dim]).size;
    }
  }
  return positions;
}

ScaleGrid::ScaleGrid(const Form& form, const Tiling& tiling, bool all_tiles)
    : form_(form),
      shared_by_batch_(tiling.shared_by_batch),
      matrices_{local_count(form, tiling.batch), local_count(form, tiling.rows), local_count(form, tiling.columns)},
      spanned_(shared_by_batch_ ? form.layout.axes_of_all(tiling.batch) : Axes()),
      rows_(side_of(tiling.rows, tiling.block.rows, all_tiles)),
      columns_(side_of(tiling.columns, tiling.block.columns, all_tiles)) {}

ScaleGrid::Side ScaleGrid::side_of(const Names& dims, std::int64_t tile, bool all_tiles) {
  const Axes axes = form_.layout.axes_of_all(dims) & form_.rank->mesh().active_axes();
  if (tile == ScaleBlock::all) spanned_ = spanned_ | axes;
  // Ragged rows have no order across ranks, so each rank tiles its own.
  const bool ragged = std::ranges::any_of(dims, [this](const Name& dim) { return form_.extent(dim).ragged; });
  if (tile == 1 || tile == ScaleBlock::all || axes.empty() || ragged) return {tile};

  std::int64_t step = tile, inner = 1;
  for (std::size_t dim = dims.size(); dim-- > 0;) {
    const std::int64_t alignment = shard_alignment(form_, dims[dim]);
    step = std::gcd(step, alignment * inner);
    inner *= form_.extent(dims[dim]).size;
    if (alignment > 0 && dim > 0) step = std::gcd(step, inner);  // A shard is then many runs, which also end here.
  }
  if (step == tile && !all_tiles) return {tile};
  spanned_ = spanned_ | axes;
  Side side{step, (inner + tile - 1) / tile};
  for (const std::int64_t position : global_positions(form_, dims, step)) {
    side.tile_of.push_back(static_cast<std::int32_t>(position / tile));
  }
  return side;
}

bool ScaleGrid::is_local() const {
  return (spanned_ & form_.rank->mesh().active_axes()).empty() && rows_.tiles == 0 && columns_.tiles == 0;
}

Array ScaleGrid::combine(Array local, Reduction reduction, bool across_ranks) const {
  Device& device = form_.device();
  if (shared_by_batch_ && matrices_[0] == 0)
    local = device.full(DType::float32, {1, local.shape()[1], local.shape()[2]}, 0);
  if (shared_by_batch_ && matrices_[0] > 1) local = reduce_entries(device, local, 0, 1, matrices_[0], reduction);
  if (rows_.tiles > 0) local = into_tiles(device, local, 1, rows_.tile_of, rows_.tiles, reduction);
  if (columns_.tiles > 0) local = into_tiles(device, local, 2, columns_.tile_of, columns_.tiles, reduction);
  return across_ranks ? form_.rank->communicator().all_reduce(local, spanned_, reduction).wait().reshaped(local.shape())
                      : local;
}

Array ScaleGrid::spread(const Array& combined) const {
  const Dims local = local_block().grid(matrices_[1], matrices_[2]);
  Array grid = combined.reshaped({shared_by_batch_ ? 1 : matrices_[0], rows_.tiles > 0 ? rows_.tiles : local[0],
                                  columns_.tiles > 0 ? columns_.tiles : local[1]});
  if (rows_.tiles > 0) grid = take_entries(form_.device(), grid, 1, rows_.tile_of);
  if (columns_.tiles > 0) grid = take_entries(form_.device(), grid, 2, columns_.tile_of);
  return grid;
}

Form scales_form(const Form& codes, const Tiling& tiling) {
  Form form{codes.rank};
  const auto add_side = [&](const Names& dims, std::int64_t tile) {
    if (tile == ScaleBlock::all || dims.empty()) return;
    for (const Name& dim : tile == 1 ? dims : Names{dims.back()}) {
      form.layout = form.layout.with_dim(dim, tile == 1 ? codes.layout.axes_of(dim) : Axes());
      form.shape.push_back(tile == 1 ? codes.extent(dim) : Extent((global_count(codes, dims) + tile - 1) / tile));
    }
  };
  add_side(tiling.batch, tiling.shared_by_batch ? ScaleBlock::all : 1);
  add_side(tiling.rows, tiling.block.rows);
  add_side(tiling.columns, tiling.block.columns);
  return form;
}

}  // namespace tessera::detail
