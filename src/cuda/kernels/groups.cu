#include "cuda/gemm/groups.hpp"
#include "cuda/kernels/faults.cuh"

namespace tessera::detail::cuda {
namespace {

using hopper::scale_tile;

/// The group that holds `index`, which is `groups` after the last.
__device__ __forceinline__ std::int64_t group_of(const std::int64_t* starts, std::int64_t groups, std::int64_t index) {
  std::int64_t low = 0, high = groups;
  while (low < high) {
    const std::int64_t middle = (low + high) / 2;
    if (starts[middle + 1] <= index) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

__device__ __forceinline__ void* part_for(const GroupStride& stride, std::int64_t group, std::int64_t start) {
  return const_cast<std::byte*>(static_cast<const std::byte*>(stride.first)) + group * stride.group_bytes +
         start * stride.start_bytes;
}

/// One of the groups' own tiles: where it starts among the source's rows, and which of those are the group's.
struct OwnTile {
  std::int32_t origin, first, end, unused;
};

Array list_tiles(const GroupBounds& bounds, std::int64_t tiles, const Context& context) {
  Array list = context.device.empty(DType::int32, {tiles, 4});
  auto* out = list.view().data<OwnTile>();
  const std::int64_t groups = bounds.groups, *rows = bounds.rows, *starts = bounds.tiles;
  for_each_index(context, tiles, [=] __device__(std::int64_t tile) {
    const std::int64_t group = group_of(starts, groups, tile);
    out[tile] = {};
    if (group == groups) return;
    out[tile] = {static_cast<std::int32_t>((rows[group] / scale_tile + tile - starts[group]) * scale_tile),
                 static_cast<std::int32_t>(rows[group]), static_cast<std::int32_t>(rows[group + 1]), 0};
  });
  return list;
}

}  // namespace

GroupBounds find_bounds(const View& sizes, std::int64_t rows, bool outer, const Context& context) {
  const std::int64_t groups = sizes.size();
  const Array room = context.device.empty(DType::int32, {2, groups + 1, 2});
  auto* first_rows = room.view().data<std::int64_t>();
  std::int64_t* first_tiles = first_rows + groups + 1;
  const std::int32_t* size = sizes.data<std::int32_t>();
  Fault* fault = context.fault;
  for_each_index(context, groups + 1, [=] __device__(std::int64_t own) {
    std::int64_t row = 0, tile = 0, total = 0;
    bool sound = true;
    for (std::int64_t group = 0; group < groups; ++group) {
      if (size[group] < 0 && own == 0) report(fault, {Fault::group_size, {}, outer, size[group], group});
      sound = sound && size[group] >= 0;
      total += size[group];
      if (group >= own || size[group] <= 0) continue;
      tile += ceil_div(total, scale_tile) - row / scale_tile;
      row = total;
    }
    if (total > rows && own == 0) report(fault, {Fault::group_total, {}, outer, total, rows});
    first_rows[own] = sound && total <= rows ? row : 0;
    first_tiles[own] = sound && total <= rows ? tile : 0;
  });
  return {groups, first_rows, first_tiles, room};
}

hopper::GroupTable make_table(const GroupedProblem& problem, const GroupBounds& bounds, Array& room,
                              const Context& context) {
  constexpr std::int64_t arrays = 9;
  room = context.device.empty(DType::int32, {arrays, bounds.groups, 4});  // 16 bytes for each entry keep all aligned.
  const auto array = [&room](std::int64_t index) { return room.view().at(index); };
  const hopper::GroupTable table{static_cast<int>(bounds.groups), array(0).data<hopper::GroupShape>(),
                                 array(1).data<const void*>(),    array(2).data<const void*>(),
                                 array(3).data<void*>(),          array(4).data<const float*>(),
                                 array(5).data<const float*>(),   array(6).data<std::int64_t>(),
                                 array(7).data<std::int64_t>(),   array(8).data<std::int64_t>()};
  const std::int64_t* starts = problem.in_tiles ? bounds.tiles : bounds.rows;
  for_each_index(context, bounds.groups, [=] __device__(std::int64_t group) {
    const std::int64_t start = starts[group];
    const auto own = static_cast<std::int32_t>((starts[group + 1] - start) * (problem.in_tiles ? scale_tile : 1));
    const hopper::GroupShape& shape = problem.shape;
    table.shapes[group] = {shape.m == 0 || own == 0 ? own : shape.m, shape.n, shape.k == 0 ? own : shape.k};
    table.a[group] = part_for(problem.a, group, start);
    table.b[group] = part_for(problem.b, group, start);
    table.out[group] = part_for(problem.out, group, start);
    table.a_scales[group] = static_cast<const float*>(part_for(problem.a_scales, group, start));
    table.b_scales[group] = static_cast<const float*>(part_for(problem.b_scales, group, start));
    table.a_leading[group] = problem.a.leading;
    table.b_leading[group] = problem.b.leading;
    table.out_leading[group] = problem.out.leading;
  });
  return table;
}

void zero_the_rest(const View& out, const GroupBounds& bounds, bool outer, const Context& context) {
  const std::int64_t rows = out.shape[1], width = out.shape[2], groups = bounds.groups, *starts = bounds.rows;
  const Matrices to = out;
  for_each_team(context, out.shape[0] * rows, pack_size * pack_size,
                [=] __device__(std::int64_t line, const Team& team) {
                  const std::int64_t matrix = line / rows, row = line - matrix * rows;
                  if (outer ? starts[matrix] != starts[matrix + 1] : row < starts[groups]) return;
                  team.for_each_pack(
                      width, [&](std::int64_t column, int count) { to.store(matrix, row, column, count, Bits{}); });
                });
}

Array scales_by_group(const Scaled& rows, std::int64_t tiles, const GroupBounds& bounds, const Context& context) {
  const std::int64_t height = rows.rows(), groups = bounds.groups, *starts = bounds.rows;
  Array laid_out = context.device.empty(DType::float32, {height, tiles});
  const Floats out = laid_out.view();
  const ScaleGrid scales = rows.scales;
  for_each_index(context, laid_out.size(), [=] __device__(std::int64_t item) {
    const std::int64_t row = item % height, j = item / height * scale_tile, group = group_of(starts, groups, row);
    if (group == groups) return;
    const std::int64_t start = starts[group];
    out[start * tiles + hopper::scale_index(row - start, starts[group + 1] - start, j)] = scales.at(0, row, j);
  });
  return laid_out;
}

OwnTiles in_own_tiles(const Scaled& x, const GroupBounds& bounds, const Context& context) {
  const std::int64_t lines = x.rows(), rows = x.columns();
  const std::int64_t tiles = ceil_div(rows, scale_tile) + bounds.groups, depth = tiles * scale_tile;
  const Array listed = list_tiles(bounds, tiles, context);
  const OwnTile* list = listed.view().data<OwnTile>();
  OwnTiles own{context.device.empty(x.dtype(), {lines, depth}), context.device.empty(DType::float32, {tiles, lines})};

  const ScaleGrid scales = x.scales;
  const Floats own_scales = own.scales.view();
  for_each_index(context, tiles * lines, [=] __device__(std::int64_t item) {
    own_scales[item] = scales.at(0, item % lines, list[item / lines].origin);
  });

  const Elements codes = own.codes.view();
  if (x.row_major()) {
    const Matrices from = x.values;
    for_each_row_pack(context, lines, depth, [=] __device__(std::int64_t line, std::int64_t column, int count) {
      const OwnTile tile = list[column / scale_tile];
      const std::int64_t row = tile.origin + column % scale_tile;
      const Bits bits = row < tile.end ? from.load(0, line, row, pack_count(row, tile.end)) : Bits{};
      codes.store(line * depth + column, count, tabulate([&](int i) { return row + i >= tile.first ? bits[i] : 0; }));
    });
    return own;
  }
  const Matrices from = x.values.transposed();
  const auto read = [=] __device__(std::int64_t, std::int64_t position, std::int64_t line, int count) {
    const OwnTile tile = list[position / scale_tile];
    const std::int64_t row = tile.origin + position % scale_tile;
    return row >= tile.first && row < tile.end ? from.load(0, row, line, count) : Bits{};
  };
  const auto write = [=] __device__(std::int64_t, std::int64_t line, std::int64_t position, int count,
                                    const Bits& bits) { codes.store(line * depth + position, count, bits); };
  transpose(context, 1, depth, lines, read, write);
  return own;
}

}  // namespace tessera::detail::cuda
