// The product over a short k into a large output, as in the weight gradient of an expert with few rows. Writing the
// output is the cost, so it is written in long runs. Where that is faster they bypass the caches.

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstdint>

#include "cpu/gemm/paths.hpp"
#include "cpu/streaming.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/shallow.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/codec-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// The rows written side by side. Stores that bypass the caches are fastest in a single run, and others in several.
constexpr std::int64_t side_by_side = 8;
constexpr std::int64_t tile_columns = std::min(stream_column_step, 4 * pair_lanes);
/// The packed part of b is about as large as the first-level cache.
constexpr std::int64_t panel_floats = 8192;

template <bool Bypass>
HWY_NOINLINE void stream_row(const float* a, const float* panels, std::int64_t depth, std::int64_t columns,
                             float* out) {
  constexpr std::int64_t pairs = tile_columns / pair_lanes;
  for (const float* end = out + columns; out < end; out += tile_columns) {
    std::array<Pair, pairs> tile{};
    HWY_UNROLL(4)
    for (std::int64_t j = 0; j < pairs; ++j) tile[j] = splat_pair(0);
    for (std::int64_t k = 0; k < depth; ++k, panels += tile_columns) {
      HWY_UNROLL(4)
      for (std::int64_t j = 0; j < pairs; ++j)
        add_product(splat_pair(a[k]), load_pair(panels + j * pair_lanes), tile[j]);
    }
    HWY_UNROLL(4)
    for (std::int64_t j = 0; j < pairs; ++j) {
      float* to = out + j * pair_lanes;
      if constexpr (Bypass) {
        hn::Stream(tile[j].low, f32, to);
        hn::Stream(tile[j].high, f32, to + lanes);
      } else {
        store_pair(tile[j], to);
      }
    }
  }
}

void stream_shallow_for_target(const Operand& a, const Operand& b, Region region, Range depth, Sums sums,
                               float* packed_a) {
  alignas(cache_line) std::array<float, panel_floats> panels;
  const std::int64_t width = panel_floats / (depth.count * tile_columns) * tile_columns;
  const bool bypass = bypassing_pays();
  const auto write_row = bypass ? stream_row<true> : stream_row<false>;
  pack(a, {region.rows, depth}, packed_a, packed_row_stride);
  for (std::int64_t first = 0; first < region.columns.count; first += width) {
    const Range strip = region.columns.piece(first, width);
    for (std::int64_t j = 0; j < strip.count; j += tile_columns) {
      pack(b, {depth, strip.piece(j, tile_columns)}, &panels[j * depth.count], tile_columns);
    }
    const std::int64_t run = bypass ? strip.count : tile_columns;
    for (std::int64_t top = 0; top < region.rows.count; top += side_by_side) {
      for (std::int64_t j = 0; j < strip.count; j += run) {
        for (std::int64_t i = top; i < std::min(top + side_by_side, region.rows.count); ++i) {
          write_row(packed_a + i * packed_row_stride, &panels[j * depth.count], depth.count, run,
                    sums.data + i * sums.stride + first + j);
        }
      }
    }
  }
  hwy::FlushStream();
}

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::gemm {

HWY_EXPORT(stream_shallow_for_target);

bool suits_streaming(Region region, Range depth, const Sums& sums) {
  constexpr std::int64_t most_depth = 12;  // Beyond this the arithmetic is the cost, and the packed kernel is faster.
  return depth.count > 0 && depth.count <= most_depth && !sums.accumulate &&
         region.columns.count % stream_column_step == 0 && sums.stride % floats_per_line == 0 &&
         reinterpret_cast<std::uintptr_t>(sums.data) % cache_line == 0;
}

void stream_shallow(const Operand& a, const Operand& b, Region region, Range depth, Sums sums, float* packed_a) {
  HWY_DYNAMIC_DISPATCH(stream_shallow_for_target)(a, b, region, depth, sums, packed_a);
}

}  // namespace tessera::detail::cpu::gemm
#endif
