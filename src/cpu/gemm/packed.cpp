// The general GEMM. A block of a is packed into the second-level cache. Then b is packed one narrow panel at a time
// into the first, and every row of the block meets the panel before the next is made.

#include <algorithm>
#include <cstring>

#include "cpu/gemm/crew.hpp"
#include "cpu/gemm/paths.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/packed.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// Processors with AVX-512 have a second-level cache of 1 MiB or more, and others may have half of that.
constexpr std::int64_t block_rows = lanes == 16 ? 516 : 258;
static_assert(block_rows % tile_rows == 0 && strip_row_step % tile_rows == 0);

/// Float32 rows of a region of a row-major operand: in place if it is plain float32, and otherwise widened.
class FloatRows {
 public:
  static constexpr std::int64_t most = tile_rows;

  /// Also prefetches the rows that follow, which are the next to be read.
  HWY_INLINE FloatRows(const Operand& operand, Region region) {
    if (operand.plain_floats()) {
      data_ = reinterpret_cast<const float*>(operand.at(region.rows.first, region.columns.first));
      stride_ = operand.row_bytes / size_of(DType::float32);
      ahead_ = rows_ahead * stride_;
    } else {
      Lookahead(operand, {{region.rows.end(), region.rows.count}, region.columns}, 1).step();
      pack(operand, region, widened_.data(), stride_);
    }
  }

  template <std::int64_t Count>
  HWY_INLINE void copy(std::int64_t row, std::int64_t column, std::int64_t available, float* to) const {
    const float* from = data_ + row * stride_ + column;
    __builtin_prefetch(from + ahead_, 0, 2);
    if (available < Count) {
      std::copy_n(from, available, to);
    } else if constexpr (Count % lanes == 0) {
      for (std::int64_t i = 0; i < Count; i += lanes) hn::StoreU(hn::LoadU(f32, from + i), f32, to + i);
    } else {
      std::memcpy(to, from, Count * sizeof(float));
    }
  }

 private:
  static constexpr std::int64_t rows_ahead = 4;

  alignas(cache_line) std::array<float, most * packed_row_stride> widened_;
  const float* data_ = widened_.data();
  std::int64_t stride_ = packed_row_stride, ahead_ = 0;
};

HWY_NOINLINE void pack_strips_by_rows(const Operand& a, Region block, float* strips, std::int64_t strip_floats) {
  const std::int64_t depth = block.columns.count;
  for (std::int64_t first = 0; first < block.rows.count; first += tile_rows, strips += strip_floats) {
    const Range rows = block.rows.piece(first, tile_rows);
    const FloatRows values(a, {rows, block.columns});
    for (std::int64_t i = 0; i < rows.count; ++i) {
      for (std::int64_t k = 0; k < depth; k += slab_depth) {
        values.copy<slab_depth>(i, k, depth - k, strips + k * tile_rows + i * slab_depth);
      }
    }
  }
}

HWY_NOINLINE void pack_strips_by_columns(const Operand& a, Region block, float* strips, std::int64_t strip_floats) {
  constexpr std::int64_t together = 4;  // Steps of k that fill whole cache lines of a strip.
  const Operand stored = a.transposed();
  const std::int64_t band = a.plain_floats() ? block.rows.count : max_pack_width / tile_rows * tile_rows;
  for (std::int64_t first = 0; first < block.rows.count; first += band, strips += band / tile_rows * strip_floats) {
    const Range rows = block.rows.piece(first, band);
    for (std::int64_t start = 0; start < block.columns.count; start += FloatRows::most) {
      const Range depth = block.columns.piece(start, FloatRows::most);
      const FloatRows values(stored, {depth, rows});
      for (std::int64_t done = 0; done < depth.count; done += together) {
        const std::int64_t end = std::min(done + together, depth.count);
        float* to = strips + start * tile_rows;
        for (std::int64_t i = 0; i < rows.count; i += tile_rows, to += strip_floats) {
          for (std::int64_t k = done; k < end; ++k) values.copy<tile_rows>(k, i, rows.count - i, to + k * tile_rows);
        }
      }
    }
  }
}

/// A block of a, as strips of `tile_rows` rows.
class PackedBlock {
 public:
  PackedBlock(const Operand& a, Region block, float* strips)
      : strips_(strips),
        rows_(block.rows.count),
        depth_(block.columns.count),
        strip_floats_(round_up(depth_, slab_depth) * tile_rows),
        row_major_(a.row_major()) {
    (row_major_ ? pack_strips_by_rows : pack_strips_by_columns)(a, block, strips, strip_floats_);
  }

  /// How often `multiply` steps its lookahead.
  std::int64_t steps() const { return ceil_div(rows_, tile_rows) * (depth_ / slab_depth); }

  void multiply(const float* panel, std::int64_t columns, Sums sums, Lookahead& lookahead) const {
    const float* strip = strips_;
    for (std::int64_t i = 0; i < rows_; i += tile_rows, strip += strip_floats_, sums.data += tile_rows * sums.stride) {
      const std::int64_t height = std::min(tile_rows, rows_ - i);
      const TileKernel kernel = tile_kernel(row_major_, height);
      if (columns == pair_lanes) {
        kernel(strip, panel, depth_, sums, lookahead);
        continue;
      }
      // At the right edge, whole pairs would overrun the output.
      std::array<float, tile_rows * pair_lanes> tile;
      kernel(strip, panel, depth_, {tile.data(), pair_lanes, false}, lookahead);
      for (std::int64_t row = 0; row < height; ++row) {
        float* out = sums.data + row * sums.stride;
        const float* terms = &tile[row * pair_lanes];
        for (std::int64_t j = 0; j < columns; ++j) out[j] = sums.accumulate ? out[j] + terms[j] : terms[j];
      }
    }
  }

 private:
  const float* strips_;
  std::int64_t rows_, depth_, strip_floats_;
  bool row_major_;
};

/// Gives an idle thread about half of what is left: the last columns, from the current part of k on. `done` columns of
/// that part are finished. An element's terms keep their order, so the result is the same on any thread.
void share(Work& work, std::int64_t done, Crew& crew) {
  constexpr std::int64_t least_work = 1 << 22;
  const std::int64_t columns = work.region.columns.count, parts = ceil_div(work.depth.count, packed_depth);
  const std::int64_t kept = columns_to_keep(columns, done, parts);
  if ((columns - kept) * work.region.rows.count * work.depth.count < least_work) return;
  Work given = work;
  given.region.columns = work.region.columns.from(kept);
  given.sums.data += kept;
  if (crew.hand_over([given](const Worker& helper) { multiply_packed(given, helper); }))
    work.region.columns.count = kept;
}

void multiply_packed_for_target(Work work, const Worker& worker) {
  alignas(cache_line) std::array<float, packed_depth * pair_lanes> panel;
  const Operand& b = work.b;
  const Range& columns = work.region.columns;
  // Panels that share the cache lines of a row-major b are prefetched together.
  const std::int64_t group = b.row_major() ? std::max(pair_lanes, 2 * cache_line / size_of(b.dtype)) : pair_lanes;
  for (; work.depth.count > 0; work.depth = work.depth.from(packed_depth), work.sums.accumulate = true) {
    const Range depth = work.depth.piece(0, packed_depth);
    const PackedBlock block(work.a, {work.region.rows, depth}, worker.workspace);
    Lookahead lookahead;
    for (std::int64_t j = 0; j < columns.count; j += pair_lanes) {
      if (worker.crew != nullptr && worker.crew->has_idle()) share(work, j, *worker.crew);
      if ((j & (group - 1)) == 0) {
        const Region next = j + group < columns.count
                                ? Region{depth, columns.piece(j + group, group)}
                                : Region{work.depth.piece(packed_depth, packed_depth), columns.piece(0, group)};
        lookahead = {b, next, block.steps() * ceil_div(columns.piece(j, group).count, pair_lanes)};
      }
      const Range own = columns.piece(j, pair_lanes);
      pack(b, {depth, own}, panel.data(), pair_lanes);
      block.multiply(panel.data(), own.count, work.sums.from_column(j), lookahead);
    }
  }
}

std::int64_t block_rows_for_target() { return block_rows; }

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::gemm {

HWY_EXPORT(block_rows_for_target);
HWY_EXPORT(multiply_packed_for_target);

std::int64_t max_packed_rows() { return HWY_DYNAMIC_DISPATCH(block_rows_for_target)(); }

void multiply_packed(const Work& work, const Worker& worker) {
  HWY_DYNAMIC_DISPATCH(multiply_packed_for_target)(work, worker);
}

}  // namespace tessera::detail::cpu::gemm
#endif
