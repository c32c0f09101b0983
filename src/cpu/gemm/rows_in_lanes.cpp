// The product of some rows with a column-major b, as in an expert's forward pass. Transposing b into panels would cost
// as much as twenty rows, so a is transposed instead: its rows lie across a vector, and b's elements are broadcast.

#include <algorithm>

#include "cpu/gemm/lookahead.hpp"
#include "cpu/gemm/paths.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/rows_in_lanes.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3

/// With fewer rows, widening b in registers is faster. With more, packing is, since each band widens b again.
constexpr std::int64_t least_rows = 9, most_rows = 32;
/// The rows that are multiplied together.
constexpr std::int64_t band_rows = lanes;

/// b is widened a slice at a time: the columns whose sums are in registers, by so much of k.
constexpr std::int64_t slice_columns = 16, slice_depth = 128;
/// The steps of k that are multiplied while one column is widened.
constexpr std::int64_t turn_depth = slice_depth / slice_columns;
/// A widened slice is stored as squares of one vector from each column, within which offsets fit in a byte.
constexpr std::int64_t square_floats = slice_columns * lanes;

using ColumnSums = std::array<Floats, slice_columns>;

/// Packs one vector for each step of k. Lanes without a row hold zeros.
void pack_band(const Operand& a, Range rows, Range depth, float* to) {
  const Ints places = hn::Mul(hn::Iota(i32, 0), hn::Set(i32, slice_depth));
  alignas(cache_line) std::array<float, lanes * slice_depth> widened{};
  for (std::int64_t start = 0; start < depth.count; start += slice_depth) {
    Lookahead(a, {rows, depth.piece(start + slice_depth, slice_depth)}, 1).step();
    pack(a, {rows, depth.piece(start, slice_depth)}, widened.data(), slice_depth);
    for (std::int64_t k = 0; k < slice_depth; ++k, to += lanes)
      hn::Store(hn::GatherIndex(f32, &widened[k], places), f32, to);
  }
}

template <DType Type>
HWY_INLINE void widen_column(const std::byte* from, float* to) {
  HWY_UNROLL(4)
  for (std::int64_t k = 0; k < slice_depth; k += pair_lanes) {
    const Pair values = decode<Type>(from + k * size_of(Type));
    hn::Store(values.low, f32, to + k * slice_columns);
    hn::Store(values.high, f32, to + k * slice_columns + square_floats);
  }
}

/// One turn's steps of k. `b` is in the middle of the square's columns.
HWY_INLINE void add_steps(const float*& band, const float* b, ColumnSums& sums) {
  asm("" : "+r"(b));
  HWY_UNROLL(8)
  for (std::int64_t k = 0; k < turn_depth; ++k, band += lanes) {
    const Floats rows = hn::Load(f32, band);
    __builtin_prefetch(band + 8 * lanes);
    HWY_UNROLL(16)
    for (std::int64_t j = 0; j < slice_columns; ++j)
      sums[j] = hn::MulAdd(rows, hn::Set(f32, b[j * lanes + k - square_floats / 2]), sums[j]);
  }
}

/// Where a slice is stored. Columns past its end repeat its last column.
struct Slice {
  Slice(const Operand& b, std::int64_t k, Range own)
      : first(b.at(k, own.first)), column_bytes(b.column_bytes), columns(own.count) {}

  const std::byte* column(std::int64_t j) const { return first + std::min(j, columns - 1) * column_bytes; }

  const std::byte* first;
  std::int64_t column_bytes, columns;
};

/// Multiplies one slice while it widens the next: the first mostly loads, and the second mostly computes.
template <DType Type>
HWY_NOINLINE void add_slice(const float* band, const float* widened, const float* scales, Slice next,
                            float* next_widened, ColumnSums& totals, Lookahead& lookahead) {
  ColumnSums sums{};
  HWY_UNROLL(16)
  for (std::int64_t j = 0; j < slice_columns; ++j) sums[j] = hn::Zero(f32);
  Lookahead ahead = lookahead;
  HWY_UNROLL(1)
  for (std::int64_t j = 0; j < slice_columns; ++j) {
    const auto k = static_cast<std::uint64_t>(j * turn_depth);
    ahead.step();
    widen_column<Type>(next.column(j), next_widened + j * lanes);
    add_steps(band, widened + square_floats / 2 + k / lanes * square_floats + k % lanes, sums);
  }
  lookahead = ahead;
  HWY_UNROLL(16)
  for (std::int64_t j = 0; j < slice_columns; ++j) totals[j] = hn::MulAdd(sums[j], hn::Set(f32, scales[j]), totals[j]);
}

void write_sums(const ColumnSums& totals, std::int64_t rows, std::int64_t columns, float gain, Sums sums) {
  alignas(cache_line) std::array<float, square_floats> values;
  for (std::int64_t j = 0; j < slice_columns; ++j) hn::Store(totals[j], f32, &values[j * lanes]);
  const auto wanted = hn::FirstN(f32, columns);
  const Ints places = hn::Mul(hn::Iota(i32, 0), hn::Set(i32, lanes));
  for (std::int64_t i = 0; i < rows; ++i, sums.data += sums.stride) {
    const Floats sum = hn::GatherIndex(f32, &values[i], places);
    const Floats before = sums.accumulate ? hn::MaskedLoad(wanted, f32, sums.data) : hn::Zero(f32);
    hn::BlendedStore(hn::MulAdd(sum, hn::Set(f32, gain), before), wanted, f32, sums.data);
  }
}

/// Multiplies at most `lanes` rows, over at most `depth_in_lanes` of k.
template <DType Type>
void multiply_band(const Work& work, float* band) {
  const auto& [a, b, region, depth, sums] = work;
  const Range all = region.columns;
  pack_band(a, region.rows, depth, band);

  alignas(cache_line) std::array<float, slice_columns * slice_depth> one, other;
  float *widened = one.data(), *next_widened = other.data();
  const Slice first(b, depth.first, all.piece(0, slice_columns));
  for (std::int64_t j = 0; j < slice_columns; ++j) widen_column<Type>(first.column(j), widened + j * lanes);
  for (std::int64_t done = 0; done < all.count; done += slice_columns) {
    const Range own = all.piece(done, slice_columns), following = all.piece(done + slice_columns, slice_columns);
    // The prefetches end a slice early, since the last slice widens the following columns.
    Lookahead lookahead(b, {depth, following},
                        std::max(depth.count / slice_depth - 1, std::int64_t{1}) * slice_columns);
    ColumnSums totals{};
    for (Floats& total : totals) total = hn::Zero(f32);
    std::array<std::int64_t, slice_columns> scale_offsets;
    for (std::int64_t j = 0; j < slice_columns; ++j)
      scale_offsets[j] = b.scales.at(0, own.first + std::min(j, own.count - 1)) - b.scales.data;
    for (std::int64_t k = 0; k < depth.count; k += slice_depth, std::swap(widened, next_widened)) {
      const float* first_scale = b.scales.at(depth.first + k, 0);
      std::array<float, slice_columns> scales;
      for (std::int64_t j = 0; j < slice_columns; ++j) scales[j] = first_scale[scale_offsets[j]];
      const Slice next = k + slice_depth < depth.count ? Slice(b, depth.first + k + slice_depth, own)
                                                       : Slice(b, depth.first, following.count > 0 ? following : own);
      add_slice<Type>(band + k * lanes, widened, scales.data(), next, next_widened, totals, lookahead);
    }
    write_sums(totals, region.rows.count, own.count, decode_gain<Type>,
               {sums.data + done, sums.stride, sums.accumulate});
  }
}

#elif HWY_TARGET == HWY_AVX2

// A multiply-add cannot broadcast here, so each broadcast must serve two vectors, which too few rows leave half empty.
constexpr std::int64_t least_rows = 13, most_rows = 16;
constexpr std::int64_t band_rows = pair_lanes;
constexpr std::int64_t slice_columns = 6, slice_depth = pair_lanes;

using ColumnSums = std::array<Pair, slice_columns>;
/// Where each of a slice's columns is stored.
using Slice = std::array<const std::byte*, slice_columns>;

/// Widens the slice that is `k` further on. `ahead` is the distance to the columns that follow.
template <DType Type>
HWY_INLINE void widen_slice(const Slice& slice, std::int64_t k, std::int64_t ahead, float* to) {
  HWY_UNROLL(6)
  for (std::int64_t j = 0; j < slice_columns; ++j) {
    const std::byte* from = slice[j] + k * size_of(Type);
    __builtin_prefetch(from + ahead, 0, 2);
    store_pair(decode<Type>(from), to + j * slice_depth);
  }
}

/// The products of the band with some columns, over `depth` of k. Each slice is widened a turn before it is read.
template <DType Type>
HWY_NOINLINE void multiply_columns(const float* band, const Slice& first, std::int64_t depth, std::int64_t ahead,
                                   float* result) {
  alignas(cache_line) std::array<float, slice_columns * slice_depth> one, other;
  float *widened = one.data(), *next_widened = other.data();
  ColumnSums sums{};
  HWY_UNROLL(6)
  for (std::int64_t j = 0; j < slice_columns; ++j) sums[j] = splat_pair(0);
  widen_slice<Type>(first, 0, ahead, widened);
  for (std::int64_t k = slice_depth; k <= depth; k += slice_depth, band += slice_depth * band_rows) {
    if (k < depth) widen_slice<Type>(first, k, ahead, next_widened);
    asm("" : "+r"(widened), "+r"(band));
    HWY_UNROLL(16)
    for (std::int64_t step = 0; step < slice_depth; ++step) {
      const Pair rows = load_pair(band + step * band_rows);
      HWY_UNROLL(6)
      for (std::int64_t j = 0; j < slice_columns; ++j)
        add_scaled(widened[j * slice_depth + step], rows, sums[j], false);
    }
    std::swap(widened, next_widened);
  }
  HWY_UNROLL(6)
  for (std::int64_t j = 0; j < slice_columns; ++j) store_pair(sums[j], result + j * band_rows);
}

/// `totals` has the band's rows for each of a slice's columns.
HWY_INLINE void write_sums(const float* totals, std::int64_t rows, std::int64_t columns, Sums sums) {
  for (std::int64_t i = 0; i < rows; ++i, ++totals, sums.data += sums.stride) {
    if (columns == slice_columns && !sums.accumulate) {
      HWY_UNROLL(6)
      for (std::int64_t j = 0; j < slice_columns; ++j) sums.data[j] = totals[j * band_rows];
      continue;
    }
    for (std::int64_t j = 0; j < columns; ++j)
      sums.data[j] = totals[j * band_rows] + (sums.accumulate ? sums.data[j] : 0);
  }
}

/// Multiplies at most `band_rows` rows, over at most `depth_in_lanes` of k.
template <DType Type>
void multiply_band(const Work& work, float* band) {
  const auto& [a, b, region, depth, sums] = work;
  for (std::int64_t k = 0; k < depth.count; k += packed_depth)
    pack(a.transposed(), {depth.piece(k, packed_depth), region.rows}, band + k * band_rows, band_rows);

  for (std::int64_t done = 0; done < region.columns.count; done += slice_columns) {
    const Range own = region.columns.piece(done, slice_columns);
    std::array<std::int64_t, slice_columns> columns;  // Those past the end repeat the last.
    for (std::int64_t j = 0; j < slice_columns; ++j) columns[j] = own.first + std::min(j, own.count - 1);
    alignas(cache_line) std::array<float, slice_columns * band_rows> terms, totals;
    for (std::int64_t k = depth.first, run = 0; k < depth.end(); k += run) {
      run = std::min(rest_of_block(k, b.scales.block.rows), depth.end() - k);
      Slice slice;
      for (std::int64_t j = 0; j < slice_columns; ++j) slice[j] = b.at(k, columns[j]);
      multiply_columns<Type>(band + (k - depth.first) * band_rows, slice, run, slice_columns * b.column_bytes,
                             terms.data());
      for (std::int64_t j = 0; j < slice_columns; ++j) {
        Pair total = k == depth.first ? splat_pair(0) : load_pair(&totals[j * band_rows]);
        add_product(times(load_pair(&terms[j * band_rows]), splat_pair(decode_gain<Type>)),
                    splat_pair(*b.scales.at(k, columns[j])), total);
        store_pair(total, &totals[j * band_rows]);
      }
    }
    write_sums(totals.data(), region.rows.count, own.count, sums.from_column(done));
  }
}

#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

std::int64_t multiply_rows_in_lanes_for_target(const Work& work, float* workspace) {
  const auto& [a, b, region, all_k, sums] = work;
  if (region.rows.count < least_rows || region.rows.count > most_rows || b.row_major()) return 0;
  const std::int64_t block_depth = b.scales.block.rows;
  if (block_depth != ScaleBlock::all && (block_depth % slice_depth != 0 || all_k.first % slice_depth != 0)) return 0;
  const auto multiply = b.dtype == DType::e4m3       ? multiply_band<DType::e4m3>
                        : b.dtype == DType::e5m2     ? multiply_band<DType::e5m2>
                        : b.dtype == DType::int8     ? multiply_band<DType::int8>
                        : b.dtype == DType::bfloat16 ? multiply_band<DType::bfloat16>
                                                     : multiply_band<DType::float32>;
  const Range depth = all_k.piece(0, all_k.count / slice_depth * slice_depth);
  for (std::int64_t k = 0; k < depth.count; k += depth_in_lanes) {
    for (std::int64_t i = 0; i < region.rows.count; i += band_rows) {
      multiply({a,
                b,
                {region.rows.piece(i, band_rows), region.columns},
                depth.piece(k, depth_in_lanes),
                {sums.data + i * sums.stride, sums.stride, sums.accumulate || k > 0}},
               workspace);
    }
  }
  return depth.count;
}

#else

std::int64_t multiply_rows_in_lanes_for_target(const Work& /*work*/, float* /*workspace*/) { return 0; }

#endif

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::gemm {

HWY_EXPORT(multiply_rows_in_lanes_for_target);

std::int64_t multiply_rows_in_lanes(const Work& work, float* workspace) {
  return HWY_DYNAMIC_DISPATCH(multiply_rows_in_lanes_for_target)(work, workspace);
}

}  // namespace tessera::detail::cpu::gemm
#endif
