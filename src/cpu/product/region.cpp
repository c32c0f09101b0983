#include "cpu/product/region.hpp"

#include <algorithm>

#include "cpu/convert.hpp"
#include "cpu/product/paths.hpp"

namespace tessera::detail::cpu::product {
namespace {

/// Blocks of output are this wide at most, so that one stays in cache while all of k is added to it.
constexpr std::int64_t block_columns = 1024;
/// A few rows need little cache, and wide blocks let them read b in long runs.
constexpr std::int64_t few_rows_block_columns = 4096;
constexpr std::int64_t floats_per_line = cache_line / sizeof(float);

std::int64_t columns_per_block(std::int64_t rows) { return rows <= 32 ? few_rows_block_columns : block_columns; }

/// The extra line keeps the rows of a tile out of each other's cache sets.
std::int64_t sums_stride(std::int64_t columns) { return round_up(columns, floats_per_line) + floats_per_line; }

void add_up(const Product& product, Region block, Sums sums, float* packed_a) {
  if (product.a.columns == 0) {
    if (sums.accumulate) return;
    for (std::int64_t i = 0; i < block.rows.count; ++i)
      std::fill_n(sums.data + i * sums.stride, block.columns.count, 0);
  } else if (suits_few_rows(block.rows.count, product.b)) {
    multiply_few_rows(product.a, product.b, block, sums);
  } else {
    multiply_packed(product.a, product.b, block, sums, packed_a);
  }
}

void multiply_block(const Product& product, Region block, float* workspace) {
  const Operand& out = product.out;
  std::byte* first = out.at(block.rows.first, block.columns.first);
  if (out.dtype == DType::float32) {
    const Sums sums{reinterpret_cast<float*>(first), out.row_bytes / size_of(DType::float32), product.accumulate};
    return add_up(product, block, sums, workspace);
  }
  // A narrow output is summed in float32 and rounded once.
  const Sums sums{workspace + block.rows.count * packed_row_stride, sums_stride(block.columns.count),
                  product.accumulate};
  for (std::int64_t i = 0; sums.accumulate && i < block.rows.count; ++i) {
    widen(first + i * out.row_bytes, out.dtype, sums.data + i * sums.stride, block.columns.count);
  }
  add_up(product, block, sums, workspace);
  for (std::int64_t i = 0; i < block.rows.count; ++i) {
    narrow(sums.data + i * sums.stride, first + i * out.row_bytes, out.dtype, block.columns.count);
  }
}

}  // namespace

std::int64_t workspace_floats(DType out, std::int64_t rows, std::int64_t columns) {
  const std::int64_t height = std::min(rows, max_packed_rows());
  const auto sums = [&](std::int64_t count) {
    return count * sums_stride(std::min(columns, columns_per_block(count)));
  };
  return height * packed_row_stride +
         (out == DType::float32 ? 0 : std::max(sums(height), sums(std::min<std::int64_t>(height, 32))));
}

void multiply_region(const Product& product, Region region, float* workspace) {
  if (region.rows.count == 0) return;
  // Blocks of equal height, since each pays for packing all of b.
  const std::int64_t height = divide_up(region.rows.count, divide_up(region.rows.count, max_packed_rows()));
  const std::int64_t width = columns_per_block(height);
  for (std::int64_t j = 0; j < region.columns.count; j += width) {
    for (std::int64_t i = 0; i < region.rows.count; i += height) {
      multiply_block(product, {region.rows.piece(i, height), region.columns.piece(j, width)}, workspace);
    }
  }
}

}  // namespace tessera::detail::cpu::product
