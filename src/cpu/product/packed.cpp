// The general product. A block of a is packed into the second-level cache. Then b is packed one narrow panel at a time
// into the first, and every row of the block meets the panel before the next is made.

#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

#include "cpu/product/paths.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/product/packed.cpp"
#include <hwy/foreach_target.h>

#include "cpu/product/codec-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::product::HWY_NAMESPACE {
namespace {

/// A tile is this many rows by one pair, which leaves registers for a row of the panel and an element of a.
constexpr std::int64_t tile_rows = vector_registers == 32 ? 12 : 6;
/// Processors with AVX-512 have a second-level cache of 1 MiB or more, and others may have half of that.
constexpr std::int64_t block_rows = lanes == 16 ? 516 : 258;

template <std::size_t Rows>
HWY_INLINE void add_outer_product(const float* a, const float* panel, std::array<Pair, Rows>& tile) {
  const Pair b = load_pair(panel);
  HWY_UNROLL(12)
  for (std::size_t i = 0; i < Rows; ++i) add_product(splat_pair(a[i * packed_row_stride]), b, tile[i]);
}

template <std::int64_t Rows>
HWY_NOINLINE void multiply_tile(const float* a, const float* panel, std::int64_t depth, const Sums& sums) {
  std::array<Pair, Rows> tile{};
  float* out = sums.data;
  const std::int64_t stride = sums.stride;
  HWY_UNROLL(12)
  for (std::int64_t i = 0; i < Rows; ++i) {
    tile[i] = splat_pair(0);
    for (std::int64_t j = 0; j < pair_lanes; j += floats_per_line) hwy::Prefetch(out + i * stride + j);
    hwy::Prefetch(out + i * stride + pair_lanes - 1);
  }
  HWY_UNROLL(4)
  for (std::int64_t k = 0; k < depth; ++k) add_outer_product(a + k, panel + k * pair_lanes, tile);
  const bool accumulate = sums.accumulate;
  HWY_UNROLL(12)
  for (std::int64_t i = 0; i < Rows; ++i, out += stride) {
    if (accumulate) tile[i] = plus(tile[i], load_pair(out));
    store_pair(tile[i], out);
  }
}

template <std::int64_t... Index>
constexpr auto tile_kernels_for(std::integer_sequence<std::int64_t, Index...> /*unused*/) {
  return std::array{&multiply_tile<Index + 1>...};
}
constexpr auto tile_kernels = tile_kernels_for(std::make_integer_sequence<std::int64_t, tile_rows>());

/// A tile at the right edge, where whole pairs would overrun the output.
void multiply_narrow_tile(const float* a, const float* panel, std::int64_t depth, const Sums& sums, std::int64_t rows,
                          std::int64_t columns) {
  std::array<float, tile_rows * pair_lanes> tile;
  tile_kernels[rows - 1](a, panel, depth, {tile.data(), pair_lanes, false});
  for (std::int64_t i = 0; i < rows; ++i) {
    float* out = sums.data + i * sums.stride;
    const float* row = &tile[i * pair_lanes];
    for (std::int64_t j = 0; j < columns; ++j) out[j] = sums.accumulate ? out[j] + row[j] : row[j];
  }
}

/// Asks for a region of b a little at a time, so that memory works while the tiles are multiplied.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const Operand& b, Region region, std::int64_t steps)
      : next_(b.at(region.rows.first, region.columns.first)),
        stride_(b.row_major() ? b.row_bytes : b.column_bytes),
        runs_(b.row_major() ? region.rows.count : region.columns.count),
        run_bytes_((b.row_major() ? region.columns.count : region.rows.count) * size_of(b.dtype)),
        runs_per_step_(ceil_div(runs_, steps)) {}

  HWY_INLINE void step() {
    for (std::int64_t run = std::min(runs_, runs_per_step_); run > 0; --run, --runs_, next_ += stride_) {
      for (std::int64_t offset = 0; offset < run_bytes_; offset += cache_line) __builtin_prefetch(next_ + offset, 0, 2);
    }
  }

 private:
  const std::byte* next_ = nullptr;
  std::int64_t stride_ = 0;
  std::int64_t runs_ = 0;
  std::int64_t run_bytes_ = 0;
  std::int64_t runs_per_step_ = 0;
};

void multiply_panel(const float* a, std::int64_t rows, const float* panel, Region extent, Sums sums,
                    Prefetcher& prefetcher) {
  while (rows > 0) {
    // The last two tiles share their rows evenly, since a very short tile cannot keep the multipliers busy.
    const std::int64_t height = rows <= tile_rows ? rows : std::min(tile_rows, (rows + 1) / 2);
    prefetcher.step();
    if (extent.columns.count == pair_lanes) {
      tile_kernels[height - 1](a, panel, extent.rows.count, sums);
    } else {
      multiply_narrow_tile(a, panel, extent.rows.count, sums, height, extent.columns.count);
    }
    rows -= height;
    a += height * packed_row_stride;
    sums.data += height * sums.stride;
  }
}

void multiply_packed_for_target(const Operand& a, const Operand& b, Region region, Range all_k, Sums sums,
                                float* packed_a) {
  alignas(cache_line) std::array<float, packed_depth * pair_lanes> panel;
  const std::int64_t tiles = ceil_div(region.rows.count, tile_rows);
  // Panels that share the cache lines of a row-major b are prefetched together.
  const std::int64_t group = b.row_major() ? std::max(pair_lanes, cache_line / size_of(b.dtype)) : pair_lanes;
  for (std::int64_t k = 0; k < all_k.count; k += packed_depth) {
    const Range depth = all_k.piece(k, packed_depth);
    pack(a, {region.rows, depth}, packed_a, packed_row_stride);
    Prefetcher prefetcher;
    for (std::int64_t j = 0; j < region.columns.count; j += pair_lanes) {
      if ((j & (group - 1)) == 0 && j + group < region.columns.count) {
        prefetcher = {b, {depth, region.columns.piece(j + group, group)}, tiles * (group / pair_lanes)};
      }
      const Region extent{depth, region.columns.piece(j, pair_lanes)};
      pack(b, extent, panel.data(), pair_lanes);
      multiply_panel(packed_a, region.rows.count, panel.data(), extent,
                     {sums.data + j, sums.stride, sums.accumulate || k > 0}, prefetcher);
    }
  }
}

std::int64_t block_rows_for_target() { return block_rows; }

}  // namespace
}  // namespace tessera::detail::cpu::product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::product {

HWY_EXPORT(block_rows_for_target);
HWY_EXPORT(multiply_packed_for_target);

std::int64_t max_packed_rows() { return HWY_DYNAMIC_DISPATCH(block_rows_for_target)(); }

void multiply_packed(const Operand& a, const Operand& b, Region region, Range depth, Sums sums, float* packed_a) {
  HWY_DYNAMIC_DISPATCH(multiply_packed_for_target)(a, b, region, depth, sums, packed_a);
}

}  // namespace tessera::detail::cpu::product
#endif
