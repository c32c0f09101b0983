#include "cuda/gemm/groups.hpp"
#include "cuda/kernels/faults.cuh"

namespace tessera::detail::cuda {
namespace {

using hopper::scale_tile;

/// Where each group starts, in rows and in own tiles, with the end of the last after them.
struct GroupBounds {
  std::int64_t groups;
  std::int32_t *rows, *tiles;

  /// The group that holds `index`, which is `groups` after the last.
  __device__ __forceinline__ std::int64_t group_of(const std::int32_t* starts, std::int64_t index) const {
    return last_at_most(groups + 1, index, [starts](std::int64_t group) { return starts[group]; });
  }

  __device__ __forceinline__ OwnTile own_tile(std::int64_t tile) const {
    const std::int64_t group = group_of(tiles, tile);
    if (group == groups) return {};
    return {static_cast<std::int32_t>((rows[group] / scale_tile + tile - tiles[group]) * scale_tile), rows[group],
            rows[group + 1], 0};
  }
};

/// Each block finds them for itself, which is cheaper than a launch.
__device__ __forceinline__ GroupBounds find_bounds(const Groups& groups, Fault* fault) {
  const GroupBounds bounds{groups.count, shared_memory<std::int32_t>(),
                           shared_memory<std::int32_t>() + groups.count + 1};
  for (std::int64_t group = threadIdx.x; group < groups.count; group += block_size)
    bounds.rows[group + 1] = groups.sizes != nullptr ? groups.sizes[group] : static_cast<std::int32_t>(groups.rows);
  __syncthreads();
  if (threadIdx.x == 0) {
    std::int64_t total = 0;
    bool sound = true;
    for (std::int64_t group = 0; group < groups.count; ++group) {
      const std::int32_t size = bounds.rows[group + 1];
      if (size < 0 && blockIdx.x == 0) report(fault, {Fault::group_size, {}, groups.outer, size, group});
      sound = sound && size >= 0;
      total += size;
    }
    if (total > groups.rows && blockIdx.x == 0)
      report(fault, {Fault::group_total, {}, groups.outer, total, groups.rows});
    bounds.rows[0] = bounds.tiles[0] = 0;
    for (std::int64_t group = 0; group < groups.count; ++group) {
      const std::int32_t first = bounds.rows[group], size = sound && total <= groups.rows ? bounds.rows[group + 1] : 0;
      const std::int64_t touched = size > 0 ? ceil_div(first + size, scale_tile) - first / scale_tile : 0;
      bounds.rows[group + 1] = first + size;
      bounds.tiles[group + 1] = bounds.tiles[group] + static_cast<std::int32_t>(touched);
    }
  }
  __syncthreads();
  return bounds;
}

__device__ __forceinline__ std::byte* part_for(const GroupStride& stride, std::int64_t group, std::int64_t start) {
  return const_cast<std::byte*>(static_cast<const std::byte*>(stride.first)) + group * stride.group_bytes +
         start * stride.start_bytes;
}

__device__ __forceinline__ void fill_table(const GroupedProblem& problem, const GroupBounds& bounds,
                                           const hopper::GroupTable& table, std::int64_t first_entry) {
  const std::int32_t* starts = problem.in_tiles ? bounds.tiles : bounds.rows;
  for (std::int64_t group = own_thread(); group < bounds.groups; group += all_threads()) {
    const std::int64_t start = starts[group], entry = first_entry + group;
    const auto own = static_cast<std::int32_t>((starts[group + 1] - start) * (problem.in_tiles ? scale_tile : 1));
    const hopper::GroupShape& shape = problem.shape;
    table.shapes[entry] = {shape.m == 0 || own == 0 ? own : shape.m, shape.n, shape.k == 0 ? own : shape.k};
    table.a[entry] = part_for(problem.a, group, start);
    table.b[entry] = part_for(problem.b, group, start);
    table.out[entry] = part_for(problem.out, group, start);
    table.a_scales[entry] = reinterpret_cast<const float*>(part_for(problem.a_scales, group, start));
    table.b_scales[entry] = reinterpret_cast<const float*>(part_for(problem.b_scales, group, start));
    table.a_leading[entry] = problem.a.leading;
    table.b_leading[entry] = problem.b.leading;
    table.out_leading[entry] = problem.out.leading;
  }
}

__device__ __forceinline__ void copy_scales(const ScaleCopy& copy, const GroupBounds& bounds) {
  for (std::int64_t item = own_thread(); item < copy.size; item += all_threads()) {
    const std::int64_t line = item % copy.lines, tile = item / copy.lines;
    if (copy.cut == ScaleCopy::Cut::matrices) {
      copy.to[item] = copy.from.at(tile / copy.tiles, line * copy.span, tile % copy.tiles * scale_tile);
    } else if (copy.cut == ScaleCopy::Cut::own_tiles) {
      copy.to[item] = copy.from.at(0, line, bounds.own_tile(tile).origin);
    } else if (const std::int64_t group = bounds.group_of(bounds.rows, line); group < bounds.groups) {
      const std::int64_t start = bounds.rows[group], j = tile * scale_tile;
      copy.to[start * copy.tiles + hopper::scale_index(line - start, bounds.rows[group + 1] - start, j)] =
          copy.from.at(0, line, j);
    }
  }
}

/// CUTLASS's rows are whole multiples of 16 bytes.
__device__ __forceinline__ void zero_rows(std::byte* first, std::int64_t rows, std::int64_t row_bytes,
                                          std::int64_t stride_bytes) {
  const std::int64_t words = row_bytes / 16;
  for (std::int64_t i = own_thread(); i < rows * words; i += all_threads())
    reinterpret_cast<uint4*>(first + i / words * stride_bytes)[i % words] = {};
}

__device__ __forceinline__ void zero_the_rest(const GroupedProblem& problem, const Groups& groups,
                                              const GroupBounds& bounds) {
  const std::int64_t row_bytes = problem.zeroed_row_bytes, end = bounds.rows[groups.count];
  if (row_bytes == 0) return;
  if (!groups.outer)
    return zero_rows(part_for(problem.out, 0, end), groups.rows - end, row_bytes, problem.out.start_bytes);
  for (std::int64_t group = 0; group < groups.count; ++group) {
    if (bounds.rows[group] == bounds.rows[group + 1])
      zero_rows(part_for(problem.out, group, 0), problem.shape.m, row_bytes,
                row_bytes / problem.shape.n * problem.out.leading);
  }
}

struct Preparation {
  Groups groups;
  Fault* fault;
  hopper::GroupTable table;
  OwnTile* own_tiles;
  std::int64_t own_tile_count;
  std::int64_t problem_count;
  GroupedProblem problems[most_merged_products] = {};
};

__global__ void __launch_bounds__(block_size, fewest_resident_blocks)
    prepare_kernel(const __grid_constant__ Preparation p) {
  const GroupBounds bounds = find_bounds(p.groups, p.fault);
  for (std::int64_t tile = own_thread(); tile < p.own_tile_count; tile += all_threads())
    p.own_tiles[tile] = bounds.own_tile(tile);
  for (std::int64_t i = 0; i < p.problem_count; ++i) {
    const GroupedProblem& problem = p.problems[i];
    fill_table(problem, bounds, p.table, i * p.groups.count);
    for (const ScaleCopy& copy : problem.copies) copy_scales(copy, bounds);
    zero_the_rest(problem, p.groups, bounds);
  }
}

}  // namespace

PreparedGroups prepare_groups(const Groups& groups, std::span<const GroupedProblem> problems, const Context& context) {
  constexpr std::int64_t arrays = 9;
  const std::int64_t entries = groups.count * std::ssize(problems),
                     tiles = problems[0].in_tiles ? groups.own_tiles() : 0;
  // Entries of 16 bytes keep every array aligned.
  const Array room = context.device.empty(DType::int32, {arrays * entries + tiles + 1, 4});
  const auto array = [&](std::int64_t index) { return room.view().at(index * entries); };
  const hopper::GroupTable table{static_cast<int>(entries),     array(0).data<hopper::GroupShape>(),
                                 array(1).data<const void*>(),  array(2).data<const void*>(),
                                 array(3).data<void*>(),        array(4).data<const float*>(),
                                 array(5).data<const float*>(), array(6).data<std::int64_t>(),
                                 array(7).data<std::int64_t>(), array(8).data<std::int64_t>()};
  Preparation preparation{groups, context.fault, table, array(arrays).data<OwnTile>(), tiles, std::ssize(problems)};
  std::ranges::copy(problems, preparation.problems);
  // How much there is to zero is known only on the device, so the grid is one wave.
  start(context, std::int64_t{fewest_resident_blocks} * context.multiprocessors,
        2 * (groups.count + 1) * sizeof(std::int32_t), prepare_kernel, preparation);
  return {table, preparation.own_tiles, room};
}

void copy_to_own_tiles(const Scaled& x, const OwnTile* tiles, const View& codes, const Context& context) {
  const std::int64_t lines = codes.shape[0], depth = codes.shape[1];
  const Elements to = codes;
  if (x.row_major()) {
    const Matrices from = x.values;
    return for_each_row_pack(context, lines, depth, [=] __device__(std::int64_t line, std::int64_t column, int count) {
      const OwnTile tile = tiles[column / scale_tile];
      const std::int64_t row = tile.origin + column % scale_tile;
      const Bits bits = row < tile.end ? from.load(0, line, row, pack_count(row, tile.end)) : Bits{};
      to.store(line * depth + column, count, tabulate([&](int i) { return row + i >= tile.first ? bits[i] : 0; }));
    });
  }
  const Matrices from = x.values.transposed();
  const auto read = [=] __device__(std::int64_t, std::int64_t position, std::int64_t line, int count) {
    const OwnTile tile = tiles[position / scale_tile];
    const std::int64_t row = tile.origin + position % scale_tile;
    return row >= tile.first && row < tile.end ? from.load(0, row, line, count) : Bits{};
  };
  const auto write = [=] __device__(std::int64_t, std::int64_t line, std::int64_t position, int count,
                                    const Bits& bits) { to.store(line * depth + position, count, bits); };
  transpose(context, 1, depth, lines, read, write);
}

}  // namespace tessera::detail::cuda
