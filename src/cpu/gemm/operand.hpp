#pragma once
// A matrix as the inner loops take it: a few plain numbers, cheap to copy and to transpose.

#include <bit>
#include <cstddef>
#include <cstdint>

#include "runtime/rounding.hpp"
#include "tessera/runtime/kernels.hpp"

namespace tessera::detail::cpu::gemm {

/// The step that covers `count` in as few pieces of at most `limit` as can be, of nearly equal size.
constexpr std::int64_t even_step(std::int64_t count, std::int64_t limit) {
  return ceil_div(count, ceil_div(count, limit));
}

/// `position / block`. The usual blocks need no division, which takes some processors 90 cycles.
constexpr std::int64_t block_index(std::int64_t position, std::int64_t block) {
  if (position < block) return 0;
  const auto size = static_cast<std::uint64_t>(block);
  return (size & (size - 1)) == 0 ? position >> std::countr_zero(size) : position / block;
}

/// The positions from `position` to the end of its block.
constexpr std::int64_t rest_of_block(std::int64_t position, std::int64_t block) {
  return block - (position - block_index(position, block) * block);
}

/// Consecutive rows or columns.
struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;

  constexpr std::int64_t end() const { return first + count; }
  constexpr Range from(std::int64_t offset) const { return {first + offset, count - offset}; }
  /// At most `limit` positions, from `offset` into this range.
  constexpr Range piece(std::int64_t offset, std::int64_t limit) const {
    return {first + offset, count - offset < limit ? count - offset : limit};
  }
};

/// A rectangle of a matrix.
struct Region {
  Range rows, columns;
};

/// A matrix's scales. By default there is one, equal to 1.
struct Scales {
  static constexpr float zero = 0, one = 1;

  const float* data = &one;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  ScaleBlock block;

  /// The scale of an element of the matrix.
  const float* at(std::int64_t row, std::int64_t column) const {
    return data + block_index(row, block.rows) * row_stride + block_index(column, block.columns) * column_stride;
  }
  Scales transposed() const { return {data, column_stride, row_stride, {block.columns, block.rows}}; }
};

/// A GEMM operand, row-major or column-major: one of `row_bytes` and `column_bytes` is the size of an element.
struct Operand {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_bytes = 0;
  std::int64_t column_bytes = 0;
  Scales scales;

  /// `matrix` must have no batch dimension.
  static Operand of(const kernels::Matrix& matrix);

  std::byte* at(std::int64_t row, std::int64_t column) const { return data + row * row_bytes + column * column_bytes; }
  bool row_major() const { return column_bytes == size_of(dtype); }
  bool scaled() const { return scales.data != &Scales::one; }
  bool plain_floats() const { return dtype == DType::float32 && !scaled(); }
  /// The submatrix `region`, which must start on a block of the scales unless they are not read.
  Operand part(Region region) const {
    const auto [down, across] = region;
    const Scales own{scales.at(down.first, across.first), scales.row_stride, scales.column_stride, scales.block};
    return {at(down.first, across.first), dtype, down.count, across.count, row_bytes, column_bytes, own};
  }
  Operand transposed() const { return {data, dtype, columns, rows, column_bytes, row_bytes, scales.transposed()}; }
};

}  // namespace tessera::detail::cpu::gemm
