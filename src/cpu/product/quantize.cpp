// AbsMax, ScalesFromAbsMax and Quantize.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/targets.hpp"
#include "tessera/runtime/error.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/product/quantize.cpp"
#include <hwy/foreach_target.h>

#include "cpu/product/scale_line-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::product::HWY_NAMESPACE {
namespace {

/// Rows are taken this many columns at a time, so that their spread scales stay in the first-level cache.
constexpr std::int64_t strip_columns = 2048;

/// A row of a strip of x, with its multipliers.
template <DType Type>
struct ScaledRow {
  const std::byte* values;
  Factors factors;

  HWY_INLINE Pair at(std::int64_t j) const { return times(decode<Type>(values + j * size_of(Type)), factors.at(j)); }

  /// `count` elements from `j`, and then zeros.
  HWY_INLINE Pair first_at(std::int64_t j, std::int64_t count) const {
    const Pair product = times(decode_first<Type>(values + j * size_of(Type), count), factors.at(j));
    return {hn::IfThenElseZero(hn::FirstN(f32, count), product.low),
            hn::IfThenElseZero(hn::FirstN(f32, std::max<std::int64_t>(count - lanes, 0)), product.high)};
  }
};

HWY_INLINE Ints largest_bits(const Pair& values) {
  return hn::Max(magnitude_bits(values.low), magnitude_bits(values.high));
}

template <DType Type>
HWY_INLINE std::int32_t largest_in_run(ScaledRow<Type> row, std::int64_t j, std::int64_t end) {
  Ints largest = hn::Zero(i32);
  for (; j + pair_lanes <= end; j += pair_lanes) largest = hn::Max(largest, largest_bits(row.at(j)));
  if (j < end) largest = hn::Max(largest, largest_bits(row.first_at(j, end - j)));
  return hn::GetLane(hn::MaxOfLanes(i32, largest));
}

/// Raises each of `count` maxima to the magnitude in its column.
template <DType Type>
HWY_INLINE void raise_each(ScaledRow<Type> row, std::int64_t count, std::int32_t* maxima) {
  std::int64_t j = 0;
  for (; j + pair_lanes <= count; j += pair_lanes) {
    const Pair values = row.at(j);
    hn::StoreU(hn::Max(hn::LoadU(i32, maxima + j), magnitude_bits(values.low)), i32, maxima + j);
    hn::StoreU(hn::Max(hn::LoadU(i32, maxima + j + lanes), magnitude_bits(values.high)), i32, maxima + j + lanes);
  }
  if (j == count) return;
  std::array<float, pair_lanes> last;
  store_pair(row.first_at(j, count - j), last.data());
  for (std::int64_t i = j; i < count; ++i)
    maxima[i] = std::max(maxima[i], std::bit_cast<std::int32_t>(std::abs(last[i - j])));
}

template <DType Type>
void raise_maxima_as(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima, std::int64_t stride) {
  for (std::int64_t done = 0; done < x.columns; done += strip_columns) {
    const Range strip = Range{0, x.columns}.piece(done, strip_columns);
    ScaleLine<strip_columns> multipliers(x.scales, strip);
    const std::int64_t first_block = block_index(done, block.columns);
    const std::int64_t first_run = rest_of_block(done, block.columns);
    for (std::int64_t i = rows.first; i < rows.end(); ++i) {
      const ScaledRow<Type> row{x.at(i, done), multipliers.of_row(i)};
      std::int32_t* maximum = maxima + block_index(i, block.rows) * stride + first_block;
      if (block.columns == 1) {
        raise_each(row, strip.count, maximum);
        continue;
      }
      for (std::int64_t j = 0, run = first_run; j < strip.count; run = block.columns, ++maximum) {
        const std::int64_t end = j + std::min(run, strip.count - j);
        *maximum = std::max(*maximum, largest_in_run(row, j, end));
        j = end;
      }
    }
  }
}

/// Raises the `magnitude_bits` in a grid of `maxima` to those of some rows of x.
void raise_maxima(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima, std::int64_t stride) {
  (x.dtype == DType::float32 ? raise_maxima_as<DType::float32> : raise_maxima_as<DType::bfloat16>)(x, rows, block,
                                                                                                   maxima, stride);
}

HWY_INLINE Pair divided(const Pair& a, const Pair& b) { return {hn::Div(a.low, b.low), hn::Div(a.high, b.high)}; }

template <DType Type, DType Code>
void quantize_as(const Operand& x, Range rows, const Operand& codes) {
  for (std::int64_t done = 0; done < x.columns; done += strip_columns) {
    const Range strip = Range{0, x.columns}.piece(done, strip_columns);
    ScaleLine<strip_columns> multipliers(x.scales, strip);
    ScaleLine<strip_columns> scales(codes.scales, strip);
    for (std::int64_t i = rows.first; i < rows.end(); ++i) {
      const ScaledRow<Type> row{x.at(i, done), multipliers.of_row(i)};
      const Factors divisors = scales.of_row(i);
      std::byte* to = codes.at(i, done);
      std::int64_t j = 0;
      for (; j + pair_lanes <= strip.count; j += pair_lanes) {
        encode<Code, Overflow::saturate>(divided(row.at(j), divisors.at(j)), to + j);
      }
      if (const std::int64_t rest = strip.count - j; rest > 0) {
        encode_first<Code, Overflow::saturate>(divided(row.first_at(j, rest), divisors.at(j)), to + j, rest);
      }
    }
  }
}

template <DType Code>
void quantize_to(const Operand& x, Range rows, const Operand& codes) {
  (x.dtype == DType::float32 ? quantize_as<DType::float32, Code> : quantize_as<DType::bfloat16, Code>)(x, rows, codes);
}

void quantize_rows(const Operand& x, Range rows, const Operand& codes) {
  (codes.dtype == DType::e4m3 ? quantize_to<DType::e4m3> : quantize_to<DType::e5m2>)(x, rows, codes);
}

}  // namespace
}  // namespace tessera::detail::cpu::product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu {
namespace product {
namespace {

HWY_EXPORT(raise_maxima);
HWY_EXPORT(quantize_rows);

void require_fp8(std::string_view operation, DType codes) {
  if (size_of(codes) != 1)
    throw Error(fmt::format("{}: codes must be e4m3 or e5m2, not {}", operation, to_string(codes)));
}

Operand wide_operand(std::string_view operation, const kernels::Matrix& x) {
  const Operand operand = Operand::of(x);
  if (size_of(operand.dtype) == 1 || !x.values.contiguous()) {
    throw Error(fmt::format("{}: x must be contiguous float32 or bfloat16, but is {} with strides {}", operation,
                            to_string(operand.dtype), to_string(x.values.strides)));
  }
  return operand;
}

/// How many rows of x to give each thread.
std::int64_t band_height(const Operand& x, const Context& context) {
  return std::max(ceil_div(x.rows, context.threads), items_per_task(x.columns));
}

void find_maxima(const Operand& x, ScaleBlock block, const View& out, const Context& context) {
  // Bands hold whole blocks. If a block spans all rows, each band has maxima of its own, which are merged.
  const bool shared = block.rows >= x.rows;
  const std::int64_t height = round_up(band_height(x, context), shared ? 1 : block.rows);
  const std::int64_t bands = ceil_div(x.rows, height);
  const std::int64_t across = block.grid(x.rows, x.columns)[1];
  const std::int64_t band_stride = shared ? round_up(across, 16) : 0;  // No two bands share a cache line.
  const std::int64_t count = out.size() + (bands - 1) * band_stride;
  const std::shared_ptr<std::int32_t> scratch = context.scratch<std::int32_t>(count);
  std::int32_t* maxima = scratch.get();
  std::fill_n(maxima, count, 0);
  for_each_range(context, x.rows, height, [&](std::int64_t first, std::int64_t rows, int /*thread*/) {
    HWY_DYNAMIC_DISPATCH(raise_maxima)(x, {first, rows}, block, maxima + first / height * band_stride, across);
  });
  for (std::int64_t band = 1; shared && band < bands; ++band) {
    for (std::int64_t j = 0; j < across; ++j) maxima[j] = std::max(maxima[j], maxima[band * band_stride + j]);
  }
  std::memcpy(out.data(), maxima, out.size() * sizeof(float));
}

void quantize(const Operand& x, const Operand& codes, const Context& context) {
  for_each_range(context, x.rows, band_height(x, context), [&](std::int64_t first, std::int64_t rows, int /*thread*/) {
    HWY_DYNAMIC_DISPATCH(quantize_rows)(x, {first, rows}, codes);
  });
}

}  // namespace
}  // namespace product

void run(const kernels::AbsMax& kernel, const Context& context) {
  const product::Operand x = product::wide_operand("abs_max", kernel.x);
  if (kernel.x.values.size() == 0) {
    std::fill_n(kernel.out.data<float>(), kernel.out.size(), 0);
  } else {
    product::find_maxima(x, kernel.block, kernel.out, context);
  }
}

void run(const kernels::ScalesFromAbsMax& kernel, const Context& /*context*/) {
  product::require_fp8("scales_from_abs_max", kernel.codes);
  const float largest = kernel.codes == DType::e4m3 ? 448 : 57344;
  const float* amax = kernel.amax.data<float>();
  float* scales = kernel.scales.data<float>();
  const std::int64_t count = kernel.amax.size();
  for (std::int64_t i = 0; i < count; ++i) {
    const float scale = amax[i] / largest;
    scales[i] = !std::isfinite(scale) ? std::numeric_limits<float>::quiet_NaN() : scale < 0x1p-63F ? 1 : scale;
  }
}

void run(const kernels::Quantize& kernel, const Context& context) {
  product::require_fp8("quantize", kernel.codes.values.dtype);
  const product::Operand x = product::wide_operand("quantize", kernel.x);
  if (kernel.x.values.size() > 0) product::quantize(x, product::Operand::of(kernel.codes), context);
}

}  // namespace tessera::detail::cpu
#endif
