// The two passes of quantization that every recipe makes: largest magnitudes, and codes.

#include "cpu/product/quantize.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/targets.hpp"
#include "runtime/code_math.hpp"
#include "runtime/hash.hpp"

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

/// Counts the quotients that the codes cannot hold.
template <DType Code>
class Losses {
 public:
  HWY_INLINE Losses() : saturated_(hn::Zero(i32)), underflowed_(hn::Zero(i32)) {}

  /// `shifted` is `quotient` plus the zero point.
  HWY_INLINE void note(Floats quotient, Floats shifted) {
    constexpr float bound = saturation_bound(Code), half_step = underflow_bound(Code);
    const Floats size = hn::Abs(quotient);
    add(saturated_, hn::Gt(hn::Abs(shifted), hn::Set(f32, bound)));
    add(underflowed_, hn::And(hn::Gt(size, hn::Zero(f32)), hn::Le(size, hn::Set(f32, half_step))));
  }

  HWY_INLINE void move_to(LossCounts& counts) {
    counts.saturated += hn::GetLane(hn::SumOfLanes(i32, saturated_));
    counts.underflowed += hn::GetLane(hn::SumOfLanes(i32, underflowed_));
    saturated_ = underflowed_ = hn::Zero(i32);
  }

 private:
  static HWY_INLINE void add(Ints& count, hn::Mask<FloatTag> mask) {
    count = hn::Sub(count, hn::BitCast(i32, hn::VecFromMask(f32, mask)));
  }

  Ints saturated_, underflowed_;
};

/// Uniform in [-0.5, 0.5), from a multiply-and-shift hash of each column's id.
HWY_INLINE Floats noise_at(std::uint64_t row_key, const std::int32_t* column_ids) {
  const hn::RebindToUnsigned<IntTag> u32;
  auto bits = hn::Add(hn::BitCast(u32, hn::LoadU(i32, column_ids)), hn::Set(u32, static_cast<std::uint32_t>(row_key)));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(u32, 0x85EBCA6BU));
  bits = hn::Xor(bits, hn::Set(u32, static_cast<std::uint32_t>(row_key >> 32)));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(u32, 0xC2B2AE35U));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(u32, 0x9E3779B1U));
  return hn::Mul(hn::ConvertTo(f32, hn::ShiftRight<8>(hn::BitCast(i32, bits))), hn::Set(f32, 0x1p-24F));
}

template <DType Type, DType Code>
LossCounts quantize_as(const Band& band) {
  const auto& [x, rows, codes, zero_points, seed, row_ids, column_ids, symmetric] = band;
  LossCounts counts;
  Losses<Code> losses;
  std::array<std::int32_t, strip_columns> ids;
  for (std::int64_t done = 0; done < x.columns; done += strip_columns) {
    const Range strip = Range{0, x.columns}.piece(done, strip_columns);
    ScaleLine<strip_columns> multipliers(x.scales, strip);
    ScaleLine<strip_columns> scales(codes.scales, strip);
    ScaleLine<strip_columns> offsets(zero_points, strip);
    if (row_ids != nullptr) std::fill(std::copy_n(column_ids + done, strip.count, ids.begin()), ids.end(), 0);
    for (std::int64_t i = rows.first; i < rows.end(); ++i) {
      const ScaledRow<Type> row{x.at(i, done), multipliers.of_row(i)};
      const Factors divisors = scales.of_row(i);
      const Factors zeros = offsets.of_row(i);
      const std::uint64_t key = row_ids != nullptr ? hash_step(seed, row_ids[i]) : 0;
      std::byte* to = codes.at(i, done);
      for (std::int64_t j = 0; j < strip.count; j += pair_lanes) {
        const std::int64_t rest = strip.count - j;
        const Pair quotient = divided(rest >= pair_lanes ? row.at(j) : row.first_at(j, rest), divisors.at(j));
        Pair value = Code == DType::int8 ? plus(quotient, zeros.at(j)) : quotient;
        losses.note(quotient.low, value.low);
        losses.note(quotient.high, value.high);
        if constexpr (Code == DType::int8) {
          if (row_ids != nullptr) value = plus(value, {noise_at(key, &ids[j]), noise_at(key, &ids[j + lanes])});
          const Floats least = hn::Set(f32, symmetric ? -127 : -128);
          value = {hn::IfThenElse(hn::Lt(value.low, least), least, value.low),
                   hn::IfThenElse(hn::Lt(value.high, least), least, value.high)};
        }
        if (rest >= pair_lanes) {
          encode<Code, Overflow::saturate>(value, to + j);
        } else {
          encode_first<Code, Overflow::saturate>(value, to + j, rest);
        }
      }
      if (i % 4096 == 4095) losses.move_to(counts);  // Before a lane can overflow.
    }
    losses.move_to(counts);
  }
  return counts;
}

template <DType Code>
LossCounts quantize_to(const Band& band) {
  return (band.x.dtype == DType::float32 ? quantize_as<DType::float32, Code>
                                         : quantize_as<DType::bfloat16, Code>)(band);
}

LossCounts quantize_band(const Band& band) {
  if (band.codes.dtype == DType::int8) return quantize_to<DType::int8>(band);
  return (band.codes.dtype == DType::e4m3 ? quantize_to<DType::e4m3> : quantize_to<DType::e5m2>)(band);
}

}  // namespace
}  // namespace tessera::detail::cpu::product::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu {
namespace product {

HWY_EXPORT(raise_maxima);
HWY_EXPORT(quantize_band);

void find_maxima(const Stack& x, ScaleBlock block, const View& out, const Context& context) {
  // Bands hold whole blocks. If a block spans all rows, each band has maxima of its own, which are merged.
  const bool shared = block.rows >= x.rows();
  const std::int64_t height = round_up(x.band_height(context), shared ? 1 : block.rows);
  const std::int64_t bands = shared ? ceil_div(x.rows(), height) : 1;
  const std::int64_t across = block.grid(x.rows(), x.columns())[1];
  const std::int64_t size = out.size();
  const std::int64_t band_stride = shared ? round_up(size, 16) : 0;  // No two bands share a cache line.
  const std::int64_t count = size + (bands - 1) * band_stride;
  const std::shared_ptr<std::int32_t> scratch = context.scratch<std::int32_t>(count);
  std::int32_t* maxima = scratch.get();
  std::fill_n(maxima, count, 0);
  x.for_each_band(context, height, [&](std::int64_t index, Range rows) {
    std::int32_t* own = maxima + rows.first / height * band_stride + index * (size / x.size());
    HWY_DYNAMIC_DISPATCH(raise_maxima)(x[index], rows, block, own, across);
  });
  for (std::int64_t band = 1; band < bands; ++band) {
    for (std::int64_t j = 0; j < size; ++j) maxima[j] = std::max(maxima[j], maxima[band * band_stride + j]);
  }
  std::memcpy(out.data(), maxima, size * sizeof(float));
}

}  // namespace product

void run(const kernels::Quantize& kernel, const Context& context) {
  using namespace product;
  require_code_type("quantize", kernel.codes.values.dtype);
  const Stack x = Stack::wide("quantize", kernel.x);
  const Stack codes(kernel.codes);
  const Stack zero_points({kernel.codes.values, kernel.zero_points, kernel.codes.block});
  std::atomic<std::int64_t> saturated = 0, underflowed = 0;
  x.for_each_band(context, x.band_height(context), [&](std::int64_t index, Range rows) {
    Band band{x[index], rows, codes[index], kernel.zero_points ? zero_points[index].scales : Scales{&Scales::zero}};
    band.symmetric = kernel.symmetric;
    if (kernel.noise) {
      band.seed = kernel.noise->seed;
      band.row_ids = kernel.noise->row_ids.data<std::int32_t>() + index * x.rows();
      band.column_ids = kernel.noise->column_ids.data<std::int32_t>();
    }
    const LossCounts counts = HWY_DYNAMIC_DISPATCH(quantize_band)(band);
    saturated += counts.saturated;
    underflowed += counts.underflowed;
  });
  if (!kernel.counts) return;
  float* counts = kernel.counts->data<float>();
  counts[0] += static_cast<float>(saturated);
  counts[1] += static_cast<float>(underflowed);
  counts[2] += static_cast<float>(kernel.x.values.size());
}

}  // namespace tessera::detail::cpu
#endif
