// The product for a few rows, as in decoding. Reading b from memory is the cost, so b is never stored in widened form.

#include <hwy/cache_control.h>

#include <algorithm>

#include "cpu/product/paths.hpp"
#include "cpu/product/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/product/few_rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/product/scale_line-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::product::HWY_NAMESPACE {
namespace {

constexpr std::int64_t max_rows = 4;
/// The widened rows of a take half of the first-level cache.
constexpr std::int64_t widened_floats = 4096;
/// Rows of a row-major b that are read side by side.
constexpr std::int64_t streams = 8;
constexpr std::int64_t strip_columns = 4096;

/// The widened rows of a, for one range of k.
template <std::int64_t Rows>
struct Widened {
  static constexpr std::int64_t stride = widened_floats / Rows / packed_depth * packed_depth;

  alignas(cache_line) std::array<float, Rows * stride> values;
  Range depth;

  const float* at(std::int64_t row, std::int64_t offset) const { return &values[row * stride + offset]; }
};

template <std::size_t Rows, std::size_t Columns>
using Accumulators = std::array<std::array<Floats, Rows>, Columns>;

template <std::size_t Rows, std::size_t Columns>
HWY_INLINE void clear(Accumulators<Rows, Columns>& sums) {
  HWY_UNROLL(16)
  for (std::size_t i = 0; i < Rows * Columns; ++i) sums[i / Rows][i % Rows] = hn::Zero(f32);
}

/// Adds the products of one pair of a column of b with the same pair of every row of a.
template <std::int64_t Rows>
HWY_INLINE void add_dots(const Widened<Rows>& a, std::int64_t k, const Pair& b, Floats* sums) {
  HWY_UNROLL(8)
  for (std::int64_t i = 0; i < Rows; ++i) {
    const Pair row = load_pair(a.at(i, k));
    sums[i] = hn::MulAdd(row.high, b.high, hn::MulAdd(row.low, b.low, sums[i]));
  }
}

/// Dot products with a few columns of a column-major b. Each block's sum is scaled once.
template <DType Type, std::int64_t Rows>
HWY_NOINLINE void add_column_major(const Widened<Rows>& a, const Operand& b, Range columns, const Sums& sums) {
  constexpr std::int64_t width = Rows <= 2 || vector_registers == 32 ? 4 : 2;
  constexpr std::int64_t size = size_of(Type);
  const std::int64_t depth = a.depth.count;
  const std::int64_t first_run = rest_of_block(a.depth.first, b.scales.block.rows);
  const std::int64_t ahead = width * b.column_bytes;
  for (std::int64_t j = 0; j < columns.count; j += width) {
    std::array<const std::byte*, width> from;
    std::array<const float*, width> scales;
    for (std::int64_t c = 0; c < width; ++c) {
      const std::int64_t column = std::min(columns.first + j + c, columns.end() - 1);  // The last group repeats one.
      from[c] = b.at(a.depth.first, column);
      scales[c] = b.scales.at(a.depth.first, column);
    }
    Accumulators<Rows, width> totals;
    clear(totals);
    for (std::int64_t k = 0, run = first_run, block = 0; k < depth; run = b.scales.block.rows, ++block) {
      const std::int64_t end = k + std::min(run, depth - k);
      Accumulators<Rows, width> dots;
      clear(dots);
      for (; k + pair_lanes <= end; k += pair_lanes) {
        HWY_UNROLL(4)
        for (std::int64_t c = 0; c < width; ++c) {
          hwy::Prefetch(from[c] + k * size + ahead);
          add_dots(a, k, decode<Type>(from[c] + k * size), dots[c].data());
        }
      }
      HWY_UNROLL(16)
      for (std::int64_t e = 0; e < Rows * width; ++e) {
        const Floats scale = hn::Set(f32, scales[e / Rows][block * b.scales.row_stride]);
        totals[e / Rows][e % Rows] = hn::MulAdd(dots[e / Rows][e % Rows], scale, totals[e / Rows][e % Rows]);
      }
      if (k == end) continue;
      for (std::int64_t c = 0; c < width; ++c) {
        const Pair scale = splat_pair(scales[c][block * b.scales.row_stride]);
        add_dots(a, k, times(decode_first<Type>(from[c] + k * size, end - k), scale), totals[c].data());
      }
      break;
    }
    for (std::int64_t c = 0; c < std::min(width, columns.count - j); ++c) {
      for (std::int64_t i = 0; i < Rows; ++i) {
        sums.data[i * sums.stride + j + c] += hn::GetLane(hn::SumOfLanes(f32, totals[c][i])) * decode_gain<Type>;
      }
    }
  }
}

/// Weighted sums of the rows of a row-major b, over at most `strip_columns` columns that make whole pairs.
template <DType Type, std::int64_t Rows>
HWY_NOINLINE void add_row_major(const Widened<Rows>& a, const Operand& b, Range columns, const Sums& sums) {
  ScaleLine<strip_columns> line(b.scales, columns, decode_gain<Type>);
  const std::int64_t row_bytes = b.row_bytes;
  float* const out = sums.data;
  const std::int64_t stride = sums.stride;
  for (std::int64_t k = 0; k < a.depth.count;) {
    const std::int64_t row = a.depth.first + k;
    const std::int64_t count = std::min({streams, a.depth.count - k, rest_of_block(row, b.scales.block.rows)});
    const Factors factors = line.of_row(row);
    const std::byte* first = b.at(row, columns.first);
    for (std::int64_t j = 0; j < columns.count; j += pair_lanes, first += pair_bytes<Type>) {
      std::array<Pair, Rows> partial;
      HWY_UNROLL(8)
      for (std::int64_t i = 0; i < Rows; ++i) partial[i] = splat_pair(0);
      const std::byte* from = first;
      for (std::int64_t s = 0; s < count; ++s, from += row_bytes) {
        hwy::Prefetch(from + streams * row_bytes);
        const Pair values = decode<Type>(from);
        HWY_UNROLL(8)
        for (std::int64_t i = 0; i < Rows; ++i) add_product(splat_pair(*a.at(i, k + s)), values, partial[i]);
      }
      HWY_UNROLL(8)
      for (std::int64_t i = 0; i < Rows; ++i) {
        Pair total = load_pair(out + i * stride + j);
        add_product(partial[i], factors.at(j), total);
        store_pair(total, out + i * stride + j);
      }
    }
    k += count;
  }
}

/// The columns after the last whole pair of a row-major b.
template <std::int64_t Rows>
void add_last_columns(const Widened<Rows>& a, const Operand& b, Range columns, const Sums& sums) {
  std::array<float, packed_depth * pair_lanes> panel;
  for (std::int64_t done = 0; done < a.depth.count; done += packed_depth) {
    const Range depth = a.depth.piece(done, packed_depth);
    pack(b, {depth, columns}, panel.data(), pair_lanes);
    for (std::int64_t i = 0; i < Rows; ++i) {
      Pair total = splat_pair(0);
      for (std::int64_t k = 0; k < depth.count; ++k) {
        add_product(splat_pair(*a.at(i, done + k)), load_pair(&panel[k * pair_lanes]), total);
      }
      std::array<float, pair_lanes> values;
      store_pair(total, values.data());
      for (std::int64_t j = 0; j < columns.count; ++j) sums.data[i * sums.stride + j] += values[j];
    }
  }
}

template <DType Type, std::int64_t Rows>
void add_products(const Widened<Rows>& a, const Operand& b, Range columns, const Sums& sums) {
  if (!b.row_major()) return add_column_major<Type>(a, b, columns, sums);
  const Range whole = columns.piece(0, columns.count / pair_lanes * pair_lanes);
  for (std::int64_t j = 0; j < whole.count; j += strip_columns) {
    add_row_major<Type>(a, b, whole.piece(j, strip_columns), {sums.data + j, sums.stride});
  }
  if (whole.count == columns.count) return;
  add_last_columns(a, b, columns.piece(whole.count, pair_lanes), {sums.data + whole.count, sums.stride});
}

template <std::int64_t Rows>
void multiply_rows(const Operand& a, const Operand& b, Region region, const Sums& sums) {
  Widened<Rows> widened;
  const Range all_k{0, a.columns};
  for (std::int64_t k = 0; k < all_k.count; k += widened.stride) {
    widened.depth = all_k.piece(k, widened.stride);
    for (std::int64_t done = 0; done < widened.depth.count; done += packed_depth) {
      pack(a, {region.rows, widened.depth.piece(done, packed_depth)}, &widened.values[done], widened.stride);
    }
    switch (b.dtype) {
      case DType::e4m3: add_products<DType::e4m3>(widened, b, region.columns, sums); break;
      case DType::e5m2: add_products<DType::e5m2>(widened, b, region.columns, sums); break;
      case DType::bfloat16: add_products<DType::bfloat16>(widened, b, region.columns, sums); break;
      default: add_products<DType::float32>(widened, b, region.columns, sums);
    }
  }
}

void multiply_few_rows_for_target(const Operand& a, const Operand& b, Region region, Sums sums) {
  static constexpr std::array kernels{&multiply_rows<1>, &multiply_rows<2>, &multiply_rows<3>,
                                      &multiply_rows<max_rows>};
  if (!sums.accumulate) {
    for (std::int64_t i = 0; i < region.rows.count; ++i)
      std::fill_n(sums.data + i * sums.stride, region.columns.count, 0);
  }
  kernels[region.rows.count - 1](a, b, region, sums);
}

bool suits_target(std::int64_t rows, const Operand& b) {
  const std::int64_t block_depth = b.scales.block.rows;
  return rows <= max_rows && (b.row_major() || block_depth == ScaleBlock::all || block_depth % pair_lanes == 0);
}

}  // namespace
}  // namespace tessera::detail::cpu::product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::product {

HWY_EXPORT(suits_target);
HWY_EXPORT(multiply_few_rows_for_target);

bool suits_few_rows(std::int64_t rows, const Operand& b) { return HWY_DYNAMIC_DISPATCH(suits_target)(rows, b); }

void multiply_few_rows(const Operand& a, const Operand& b, Region region, Sums sums) {
  HWY_DYNAMIC_DISPATCH(multiply_few_rows_for_target)(a, b, region, sums);
}

}  // namespace tessera::detail::cpu::product
#endif
