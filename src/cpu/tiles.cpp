#include "cpu/tiles.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "cpu/convert.hpp"
#include "cpu/float_runs.hpp"
#include "cpu/parallel.hpp"
#include "cpu/tile_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// The processor does not foresee short rows that lie far apart, and would wait for each in turn.
inline __attribute__((always_inline)) void prefetch_ahead(const Tile& tile, std::int64_t row) {
  constexpr std::int64_t rows_ahead = 8, cache_line = 64, most_bytes = 512;
  if (row + rows_ahead >= tile.rows || tile.row_stride <= tile.columns) return;
  const std::int64_t size = size_of(tile.dtype), bytes = std::min(tile.columns * size, most_bytes);
  const std::byte* start = tile.data + (row + rows_ahead) * tile.row_stride * size;
  for (std::int64_t offset = 0; offset < bytes; offset += cache_line) __builtin_prefetch(start + offset);
}

/// Copies elements as opaque `Bits`. `memcpy` makes that legal whatever their type.
template <class Bits>
void copy_bits_as(const Tile from, const Tile to) {
  constexpr auto size = static_cast<std::int64_t>(sizeof(Bits));
  for (std::int64_t row = 0; row < to.rows; ++row) {
    const std::byte* in = from.data + row * from.row_stride * size;
    std::byte* out = to.data + row * to.row_stride * size;
    if (from.column_stride == 1 && to.column_stride == 1) {
      prefetch_ahead(from, row);
      prefetch_ahead(to, row);
      std::memmove(out, in, to.columns * size);
    } else if (from.column_stride == 0 && to.column_stride == 1) {
      Bits repeated;
      std::memcpy(&repeated, in, size);
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < to.columns; ++i) std::memcpy(out + i * size, &repeated, size);
    } else {
      for (std::int64_t i = 0; i < to.columns; ++i) {
        std::memcpy(out + i * to.column_stride * size, in + i * from.column_stride * size, size);
      }
    }
  }
}

void copy_bits(const Tile& from, const Tile& to) {
  if (size_of(to.dtype) == 1) {
    copy_bits_as<std::uint8_t>(from, to);
  } else if (size_of(to.dtype) == 2) {
    copy_bits_as<std::uint16_t>(from, to);
  } else if (from.row_stride == 1 && from.column_stride > 1 && to.column_stride == 1) {
    tile_math().transpose(reinterpret_cast<const float*>(from.data), from.column_stride,
                          reinterpret_cast<float*>(to.data), to.row_stride, to.columns, to.rows);
  } else {
    copy_bits_as<std::uint32_t>(from, to);
  }
}

void convert_run(const std::byte* from, DType from_type, std::byte* to, DType to_type, std::int64_t length) {
  if (to_type == DType::float32) {
    widen(from, from_type, reinterpret_cast<float*>(to), length);
  } else if (from_type == DType::float32) {
    narrow(reinterpret_cast<const float*>(from), to, to_type, length);
  } else {
    Chunk buffer;
    for_each_chunk(0, length, [&](std::int64_t first, std::int64_t count) {
      widen(from + first * size_of(from_type), from_type, buffer.data(), count);
      narrow(buffer.data(), to + first * size_of(to_type), to_type, count);
    });
  }
}

}  // namespace

void copy_tile(const Tile& from, const Tile& to) {
  if (from.dtype == to.dtype) {
    copy_bits(from, to);
  } else if (from.column_stride != 1 || to.column_stride != 1) {
    TileBuffer buffer;
    const Tile packed = buffer.shaped_like(from, from.column_stride != 1 ? from.dtype : to.dtype);
    copy_tile(from, packed);
    copy_tile(packed, to);
  } else if (from.contiguous() && to.contiguous()) {
    convert_run(from.data, from.dtype, to.data, to.dtype, to.size());
  } else {
    for (std::int64_t row = 0; row < to.rows; ++row) {
      prefetch_ahead(from, row);
      convert_run(from.data + row * from.row_stride * size_of(from.dtype), from.dtype,
                  to.data + row * to.row_stride * size_of(to.dtype), to.dtype, to.columns);
    }
  }
}

Tiling::Tiling(std::initializer_list<const View*> views) : views_(views) {
  collect_dimensions();
  // A transposed tile spans whole cache lines in both directions.
  const std::int64_t widest = choose_transposed_rows() ? 32 : tile_elements;
  tile_columns_ = std::min(dimensions_[0].extent, std::max(widest, tile_elements / dimensions_[1].extent));
  tile_rows_ = std::min(dimensions_[1].extent, tile_elements / tile_columns_);
  for (const Dimension& dimension : dimensions_) grid_.push_back(dimension.extent);
  grid_[0] = ceil_div(grid_[0], tile_columns_);
  grid_[1] = ceil_div(grid_[1], tile_rows_);
}

void Tiling::collect_dimensions() {
  const Dims& shape = views_[0]->shape;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    Dimension dimension{shape[dim], {}};
    for (std::size_t view = 0; view < views_.size(); ++view) dimension.strides[view] = views_[view]->strides[dim];
    std::size_t place = 0;
    while (place < dimensions_.size() && std::abs(dimensions_[place].strides[0]) < std::abs(dimension.strides[0])) {
      ++place;
    }
    dimensions_.insert(place, dimension);
  }
  for (std::size_t dim = dimensions_.size(); dim-- > 1;) {
    Dimension& inner = dimensions_[dim - 1];
    const auto continues = [&](std::int64_t outer_stride, std::int64_t inner_stride) {
      return outer_stride == inner_stride * inner.extent;
    };
    if (std::ranges::equal(dimensions_[dim].strides, inner.strides, continues)) {
      inner.extent *= dimensions_[dim].extent;
      dimensions_.erase(dim);
    }
  }
  while (dimensions_.size() < 2) dimensions_.push_back({});
}

bool Tiling::choose_transposed_rows() {
  for (std::size_t view = 1; view < views_.size(); ++view) {
    if (dimensions_[0].strides[view] <= 1) continue;
    for (std::size_t dim = 1; dim < dimensions_.size(); ++dim) {
      if (dimensions_[dim].strides[view] != 1) continue;
      std::swap(dimensions_[1], dimensions_[dim]);
      return true;
    }
  }
  return false;
}

std::array<Tile, Tiling::max_views> Tiling::tiles(std::int64_t index) const {
  std::array<std::int64_t, max_dimensions> origin{};
  for (std::size_t dim = 0; index > 0; ++dim) {
    origin[dim] = index % grid_[dim];
    index /= grid_[dim];
  }
  origin[0] *= tile_columns_;
  origin[1] *= tile_rows_;
  const Dimension& columns = dimensions_[0];
  const Dimension& rows = dimensions_[1];
  std::array<Tile, max_views> result{};
  for (std::size_t view = 0; view < views_.size(); ++view) {
    std::int64_t offset = 0;
    for (std::size_t dim = 0; dim < dimensions_.size(); ++dim) offset += origin[dim] * dimensions_[dim].strides[view];
    const DType dtype = views_[view]->dtype;
    result[view] = {views_[view]->data() + offset * size_of(dtype),
                    dtype,
                    std::min(tile_rows_, rows.extent - origin[1]),
                    std::min(tile_columns_, columns.extent - origin[0]),
                    rows.strides[view],
                    columns.strides[view]};
  }
  return result;
}

}  // namespace tessera::detail::cpu
