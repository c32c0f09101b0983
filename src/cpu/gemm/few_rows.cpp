// The GEMM for a few rows (GEMV), as in decoding. Reading b from memory is the cost, so b is never stored widened.

#include <hwy/cache_control.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/gemm/paths.hpp"
#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/few_rows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/quad_reader-inl.hpp"
#include "cpu/gemm/scale_line-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// The rows that one pass over b serves. Each takes four registers when b is row-major.
constexpr std::int64_t rows_per_pass(bool row_major) { return row_major ? vector_registers / 8 : 8; }
/// With more passes than this, packing b once is faster.
constexpr std::int64_t max_passes = 2;
/// Rows of a row-major b that are read side by side.
constexpr std::int64_t streams = 8;
constexpr std::int64_t prefetch_columns = 384;
constexpr std::int64_t strip_columns = 4096;

/// The widened rows of a, for one range of k. They take half of the first-level cache, or more where k would
/// otherwise come in runs too short to pay for summing their lanes.
template <std::int64_t Rows>
struct Widened {
  static constexpr std::int64_t stride = (Rows <= 4 ? 4096 : 6144) / Rows / packed_depth * packed_depth;

  alignas(cache_line) std::array<float, Rows * stride> values;
  /// Whether the values are prepared for `QuadReader::read_tiny`. `gains` then multiply each row's sums.
  bool for_tiny = false;
  std::array<float, Rows> gains{};

  const float* at(std::int64_t row, std::int64_t offset) const { return &values[row * stride + offset]; }
};

/// Puts each quad in the order of `QuadReader::read_split`, and if done twice in that of `read_tiny`.
void split_quads(float* values, std::int64_t count) {
  for (float* quad = values; quad < values + count; quad += quad_lanes) {
    const Pair first = load_pair(quad);
    const Pair second = load_pair(quad + pair_lanes);
    store_pair({hn::ConcatEven(f32, first.high, first.low), hn::ConcatEven(f32, second.high, second.low)}, quad);
    store_pair({hn::ConcatOdd(f32, first.high, first.low), hn::ConcatOdd(f32, second.high, second.low)},
               quad + pair_lanes);
  }
}

/// Scales `values` by as much of `2^tiny_exponent` as overflows none, and returns the rest. Both are powers of two.
float enlarge(float* values, std::int64_t count) {
  Ints largest = hn::Zero(i32);
  for (std::int64_t i = 0; i < count; i += lanes) largest = hn::Max(largest, magnitude_bits(hn::Load(f32, values + i)));
  const int headroom = std::max(254 - (hn::GetLane(hn::MaxOfLanes(i32, largest)) >> 23), 0);
  const int exponent = std::min(headroom, tiny_exponent);
  const Floats factor = hn::Set(f32, std::ldexp(1.0F, exponent));
  for (std::int64_t i = 0; i < count; i += lanes)
    hn::Store(hn::Mul(hn::Load(f32, values + i), factor), f32, values + i);
  return std::ldexp(1.0F, tiny_exponent - exponent);
}

template <DType Type>
HWY_INLINE void prefetch_quad(const std::byte* first) {
  for (std::int64_t offset = 0; offset < 2 * pair_bytes<Type>; offset += cache_line) hwy::Prefetch(first + offset);
}

/// How many bytes ahead to prefetch, when `width` columns of a column-major b are read side by side.
std::int64_t prefetch_distance([[maybe_unused]] std::int64_t rows, std::int64_t width, std::int64_t column_bytes) {
#if HWY_TARGET == HWY_AVX3
  // Zen 4 decodes a seventh faster if the far lines are left to its own prefetcher.
  if (rows == 1 && __builtin_cpu_is("amdfam19h")) return 4 * cache_line;
#endif
  // With fewer columns at a time, the next comes too soon for memory.
  return (width == 1 ? 3 : 1) * column_bytes;
}

template <std::size_t Count>
HWY_INLINE void clear(std::array<Floats, Count>& sums) {
  HWY_UNROLL(16)
  for (std::size_t i = 0; i < Count; ++i) sums[i] = hn::Zero(f32);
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

/// Dot products with the columns of a column-major b, over whole quads of k. Each block's sum is scaled once.
/// For an fp8 b, the quads of a must be split. Returns whether a NaN was missed.
template <DType Type, bool Tiny = false, std::int64_t Rows>
HWY_NOINLINE bool add_column_major(const Widened<Rows>& a, const Operand& b, Region part, const Sums& sums) {
  constexpr std::int64_t width = std::min<std::int64_t>(4, vector_registers / 2 / Rows);
  constexpr std::int64_t size = size_of(Type);
  const std::int64_t depth = part.rows.count;
  const std::int64_t first_run = rest_of_block(part.rows.first, b.scales.block.rows);
  const std::int64_t ahead = prefetch_distance(Rows, width, b.column_bytes);
  // The columns of a group are far apart, so that each reads on where it stopped: memory is fastest in long runs.
  const std::int64_t spacing = ceil_div(part.columns.count, width);
  QuadReader<Type> reader;
  for (std::int64_t j = 0; j < spacing; ++j) {
    std::array<const std::byte*, width> from;
    std::array<const float*, width> scales;
    for (std::int64_t c = 0; c < width; ++c) {
      const std::int64_t column = part.columns.first + std::min(j + c * spacing, part.columns.count - 1);
      from[c] = b.at(part.rows.first, column);
      scales[c] = b.scales.at(part.rows.first, column);
    }
    std::array<Floats, width * Rows> totals{};
    clear(totals);
    for (std::int64_t k = 0, run = first_run, scale = 0; k < depth;
         run = b.scales.block.rows, scale += b.scales.row_stride) {
      std::array<Floats, width * Rows> dots{};
      clear(dots);
      for (const std::int64_t end = k + std::min(run, depth - k); k < end; k += quad_lanes) {
        HWY_UNROLL(4)
        for (std::int64_t c = 0; c < width; ++c) {
          prefetch_quad<Type>(from[c] + k * size + ahead);
          Quad values{};
          if constexpr (Tiny) {
            values = reader.read_tiny(from[c] + k);
          } else if constexpr (size == 1) {
            values = reader.read_split(from[c] + k);
          } else {
            values = reader.read(from[c] + k * size);
          }
          add_dots(a, k, values.first, &dots[c * Rows]);
          add_dots(a, k + pair_lanes, values.second, &dots[c * Rows]);
        }
      }
      HWY_UNROLL(16)
      for (std::int64_t e = 0; e < width * Rows; ++e) {
        totals[e] = hn::MulAdd(dots[e], hn::Set(f32, scales[e / Rows][scale]), totals[e]);
      }
    }
    HWY_UNROLL(16)
    for (std::int64_t e = 0; e < width * Rows; ++e) {
      const std::int64_t column = j + e / Rows * spacing;
      const float dot = hn::GetLane(hn::SumOfLanes(f32, totals[e])) * (Tiny ? a.gains[e % Rows] : decode_gain<Type>);
      if (column < part.columns.count) sums.data[e % Rows * sums.stride + column] += dot;
    }
  }
  return reader.missed_nan();
}

/// Weighted sums of the rows of a row-major b, over whole quads of at most `strip_columns` columns.
/// Returns whether a NaN was missed.
template <DType Type, std::int64_t Rows>
HWY_NOINLINE bool add_row_major(const Widened<Rows>& a, const Operand& b, Region part, Sums sums) {
  ScaleLine<strip_columns> line(b.scales, part.columns, decode_gain<Type>);
  const std::int64_t row_bytes = b.row_bytes;
  const std::int64_t lead = std::min(prefetch_columns, part.columns.count);
  QuadReader<Type> reader;
  for (std::int64_t k = 0, count = 0; k < part.rows.count; k += count) {
    const std::int64_t row = part.rows.first + k;
    count = std::min({streams, part.rows.count - k, rest_of_block(row, b.scales.block.rows)});
    const Factors factors = line.of_row(row);
    const std::byte* first = b.at(row, part.columns.first);
    for (std::int64_t j = 0; j < part.columns.count; j += quad_lanes, first += 2 * pair_bytes<Type>) {
      std::array<Pair, 2 * Rows> partial{};
      HWY_UNROLL(8)
      for (std::int64_t e = 0; e < 2 * Rows; ++e) partial[e] = splat_pair(0);
      // Near the end of the rows, the prefetches move on to the start of the next ones.
      const std::int64_t wrap =
          j + lead < part.columns.count ? 0 : count * row_bytes - part.columns.count * size_of(Type);
      const std::int64_t ahead = lead * size_of(Type) + wrap;
      const std::byte* from = first;
      HWY_UNROLL(8)
      for (std::int64_t s = 0; s < count; ++s, from += row_bytes) {
        prefetch_quad<Type>(from + ahead);
        Quad values = reader.read(from);
        HWY_UNROLL(8)
        for (std::int64_t i = 0; i < Rows; ++i) {
          add_product(splat_pair(*a.at(i, k + s)), values.first, partial[2 * i]);
          add_product(splat_pair(*a.at(i, k + s)), values.second, partial[2 * i + 1]);
        }
      }
      HWY_UNROLL(8)
      for (std::int64_t e = 0; e < 2 * Rows; ++e) {
        const std::int64_t column = j + e % 2 * pair_lanes;
        float* out = sums.data + e / 2 * sums.stride + column;
        Pair total = load_pair(out);
        add_product(partial[e], factors.at(column), total);
        store_pair(total, out);
      }
    }
  }
  return reader.missed_nan();
}

/// Makes the sums NaN in each column where this part of an e4m3 b holds a NaN. That is rare, so it may be slow.
void mark_nans(const Operand& b, Region part, std::int64_t rows, const Sums& sums) {
  for (std::int64_t j = 0; j < part.columns.count; ++j) {
    for (std::int64_t k = part.rows.first; k < part.rows.end(); ++k) {
      if ((*b.at(k, part.columns.first + j) | std::byte{0x80}) != std::byte{0xFF}) continue;
      for (std::int64_t i = 0; i < rows; ++i) sums.data[i * sums.stride + j] = std::numeric_limits<float>::quiet_NaN();
    }
  }
}

template <DType Type, std::int64_t Rows>
bool add_part(const Widened<Rows>& a, const Operand& b, Region part, const Sums& sums) {
  if constexpr (Rows <= rows_per_pass(true)) {
    if (b.row_major()) return add_row_major<Type>(a, b, part, sums);
  }
  if constexpr (Type == DType::e4m3 && (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)) {
    if (a.for_tiny) return add_column_major<Type, true>(a, b, part, sums);
  }
  return add_column_major<Type>(a, b, part, sums);
}

template <std::int64_t Rows>
void add_pass(const Operand& a, const Operand& b, Region region, Range all_k, const Sums& sums) {
  const auto add = b.dtype == DType::e4m3       ? add_part<DType::e4m3, Rows>
                   : b.dtype == DType::e5m2     ? add_part<DType::e5m2, Rows>
                   : b.dtype == DType::bfloat16 ? add_part<DType::bfloat16, Rows>
                                                : add_part<DType::float32, Rows>;
  Widened<Rows> widened;
  widened.for_tiny = b.dtype == DType::e4m3 && !b.row_major() && tiny_values_pay();
  for (std::int64_t k = 0; k < all_k.count; k += widened.stride) {
    const Range depth = all_k.piece(k, widened.stride);
    for (std::int64_t done = 0; done < depth.count; done += packed_depth) {
      pack(a, {region.rows, depth.piece(done, packed_depth)}, &widened.values[done], widened.stride);
    }
    for (std::int64_t i = 0; i < Rows && !b.row_major() && size_of(b.dtype) == 1; ++i) {
      float* row = &widened.values[i * widened.stride];
      split_quads(row, depth.count);
      if (!widened.for_tiny) continue;
      split_quads(row, depth.count);
      widened.gains[i] = enlarge(row, depth.count);
    }
    for (std::int64_t j = 0; j < region.columns.count; j += strip_columns) {
      const Region part{depth, region.columns.piece(j, strip_columns)};
      const Sums part_sums{sums.data + j, sums.stride};
      if (add(widened, b, part, part_sums)) mark_nans(b, part, Rows, part_sums);
    }
  }
}

Region few_rows_part_for_target(std::int64_t rows, const Operand& b, Region wanted) {
  const std::int64_t block_depth = b.scales.block.rows;
  const auto whole_quads = [](Range range) { return range.piece(0, range.count / quad_lanes * quad_lanes); };
  if (b.dtype == DType::int8 || rows > max_passes * rows_per_pass(b.row_major())) return {};
  if (b.row_major()) return {wanted.rows, whole_quads(wanted.columns)};
  if (block_depth != ScaleBlock::all && (block_depth % quad_lanes != 0 || wanted.rows.first % quad_lanes != 0))
    return {};
  return {whole_quads(wanted.rows), wanted.columns};
}

void add_few_rows_for_target(const Operand& a, const Operand& b, Region region, Range depth, Sums sums) {
  static constexpr std::array passes{&add_pass<1>, &add_pass<2>, &add_pass<3>, &add_pass<4>,
                                     &add_pass<5>, &add_pass<6>, &add_pass<7>, &add_pass<8>};
  const std::int64_t height = even_step(region.rows.count, rows_per_pass(b.row_major()));
  for (std::int64_t i = 0; i < region.rows.count; i += height) {
    const Range rows = region.rows.piece(i, height);
    passes[rows.count - 1](a, b, {rows, region.columns}, depth, {sums.data + i * sums.stride, sums.stride});
  }
}

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::gemm {

HWY_EXPORT(few_rows_part_for_target);
HWY_EXPORT(add_few_rows_for_target);

Region few_rows_part(std::int64_t rows, const Operand& b, Region wanted) {
  return HWY_DYNAMIC_DISPATCH(few_rows_part_for_target)(rows, b, wanted);
}

void add_few_rows(const Operand& a, const Operand& b, Region region, Range depth, Sums sums) {
  HWY_DYNAMIC_DISPATCH(add_few_rows_for_target)(a, b, region, depth, sums);
}

}  // namespace tessera::detail::cpu::gemm
#endif
