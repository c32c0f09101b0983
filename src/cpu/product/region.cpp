#include "cpu/product/region.hpp"

#include <algorithm>

#include "cpu/convert.hpp"
#include "cpu/product/paths.hpp"

namespace tessera::detail::cpu::product {
namespace {

/// A block of output is at most this wide, so that it stays in cache while all of k is added to it.
constexpr std::int64_t block_columns = 2048;
/// A narrow output's block is summed in the workspace, which bounds it.
constexpr std::int64_t narrow_block_columns = 1024;
/// A low block needs little cache, so it may be wider, and then reads b in longer runs.
constexpr std::int64_t low_block_rows = 32;
constexpr std::int64_t low_block_columns = 4096;

std::int64_t columns_per_block(DType out, std::int64_t rows) {
  if (rows <= low_block_rows) return low_block_columns;
  return out == DType::float32 ? block_columns : narrow_block_columns;
}

/// The extra line keeps the rows of a tile out of each other's cache sets.
std::int64_t sums_stride(std::int64_t columns) { return round_up(columns, floats_per_line) + floats_per_line; }

/// What any path may pack of up to so many rows of a.
std::int64_t floats_for_a(std::int64_t rows) { return std::max(packed_floats(rows), floats_per_line * depth_in_lanes); }

void add_up(const Product& product, Region block, Sums sums, const Worker& worker) {
  const auto& [a, b, out, accumulate, all_k, stream] = product;
  if (a.dtype == DType::int8 && b.dtype == DType::int8 && multiply_integers(a, b, block, all_k, sums)) return;
  if (const std::int64_t done = multiply_rows_in_lanes({a, b, block, all_k, sums}, worker.workspace); done > 0) {
    if (done < all_k.count) multiply_packed({a, b, block, all_k.from(done), {sums.data, sums.stride, true}}, worker);
    return;
  }
  const auto [depth, columns] = few_rows_part(block.rows.count, b, {all_k, block.columns});
  if (all_k.count > 0 && (depth.count == 0 || columns.count == 0))
    return multiply_packed({a, b, block, all_k, sums}, worker);

  for (std::int64_t i = 0; !accumulate && i < block.rows.count; ++i) {
    std::fill_n(sums.data + i * sums.stride, block.columns.count, 0);
  }
  if (all_k.count == 0) return;
  add_few_rows(a, b, {block.rows, columns}, depth, sums);
  if (depth.count < all_k.count) {
    multiply_packed({a, b, block, all_k.from(depth.count), {sums.data, sums.stride, true}}, worker);
  } else if (columns.count < block.columns.count) {
    const Region edge{block.rows, block.columns.from(columns.count)};
    multiply_packed({a, b, edge, all_k, {sums.data + columns.count, sums.stride, true}}, worker);
  }
}

void multiply_block(const Product& product, Region block, const Worker& worker) {
  const Operand& out = product.out;
  std::byte* first = out.at(block.rows.first, block.columns.first);
  if (out.dtype == DType::float32) {
    const Sums sums{reinterpret_cast<float*>(first), out.row_bytes / size_of(DType::float32), product.accumulate};
    if (product.stream && suits_streaming(block, product.depth, sums)) {
      return stream_shallow(product.a, product.b, block, product.depth, sums, worker.workspace);
    }
    return add_up(product, block, sums, worker);
  }
  // A narrow output is summed in float32 and rounded once, so none of it can be handed over.
  const Sums sums{worker.workspace + floats_for_a(block.rows.count), sums_stride(block.columns.count),
                  product.accumulate};
  for (std::int64_t i = 0; sums.accumulate && i < block.rows.count; ++i) {
    widen(first + i * out.row_bytes, out.dtype, sums.data + i * sums.stride, block.columns.count);
  }
  add_up(product, block, sums, {worker.workspace});
  for (std::int64_t i = 0; i < block.rows.count; ++i) {
    narrow(sums.data + i * sums.stride, first + i * out.row_bytes, out.dtype, block.columns.count);
  }
}

}  // namespace

std::int64_t workspace_floats(DType out, std::int64_t rows, std::int64_t columns) {
  const std::int64_t height = std::min(rows, max_packed_rows());
  const std::int64_t packed_a = floats_for_a(height);
  if (out == DType::float32) return packed_a;
  const auto sums = [&](std::int64_t count) {
    return count * sums_stride(std::min(columns, columns_per_block(out, count)));
  };
  return packed_a + std::max(sums(height), sums(std::min(height, low_block_rows)));
}

Split blocks_of(DType out, Region region) {
  // Blocks of equal size, since each pays for packing its part of both operands.
  const std::int64_t height = even_step(region.rows.count, max_packed_rows());
  return {region, height, round_up(even_step(region.columns.count, columns_per_block(out, height)), column_step)};
}

void multiply_region(const Product& product, Region region, const Worker& worker) {
  if (region.rows.count == 0 || region.columns.count == 0) return;
  const Split blocks = blocks_of(product.out.dtype, region);
  for (std::int64_t i = 0; i < blocks.size(); ++i) multiply_block(product, blocks[i], worker);
}

}  // namespace tessera::detail::cpu::product
