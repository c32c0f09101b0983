// The second pass of quantization: from values and their scales to codes.

#include "cpu/gemm/quantize.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>

#include "cpu/gemm/pack.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/targets.hpp"
#include "runtime/code_math.hpp"
#include "runtime/hash.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/quantize.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/fp8_encoder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// Counts the quotients that saturate or underflow.
template <DType Code>
class RangeErrorCounter {
 public:
  HWY_INLINE RangeErrorCounter() : saturated_(hn::Zero(i32)), underflowed_(hn::Zero(i32)) {}

  /// `shifted` is `quotient` plus the zero point.
  HWY_INLINE void note(Floats quotient, Floats shifted) {
    constexpr float bound = saturation_bound(Code), half_step = underflow_bound(Code);
    const Floats size = hn::Abs(quotient);
    add(saturated_, hn::Gt(hn::Abs(shifted), hn::Set(f32, bound)));
    add(underflowed_, hn::And(hn::Gt(size, hn::Zero(f32)), hn::Le(size, hn::Set(f32, half_step))));
  }

  HWY_INLINE void move_to(RangeErrorCounts& counts) {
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

/// The general path: quantizes some columns of a band, whatever their values and scales.
template <DType Type, DType Code>
HWY_NOINLINE RangeErrorCounts quantize_as(const Band& band, Range columns) {
  const auto& [x, rows, codes, zero_points, seed, row_ids, column_ids, symmetric, coming] = band;
  RangeErrorCounts counts;
  RangeErrorCounter<Code> errors;
  std::array<std::int32_t, strip_columns> ids;
  for (std::int64_t done = columns.first; done < columns.end(); done += strip_columns) {
    const Range strip = columns.piece(done - columns.first, strip_columns);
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
        errors.note(quotient.low, value.low);
        errors.note(quotient.high, value.high);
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
      if (i % 4096 == 4095) errors.move_to(counts);  // Before a lane can overflow.
    }
    errors.move_to(counts);
  }
  return counts;
}

/// Quantizes a row in whole steps of the encoder. Its scales are per column, or change only between those steps.
template <DType Type, bool Scaled, DType Code>
HWY_INLINE void encode_row(ScaledRow<Type, Scaled> row, std::int64_t count, const float* scale, std::int64_t first_run,
                           const Scales& scales, std::int64_t coming, std::byte* to, InRangeEncoder<Code>& encoder) {
  constexpr std::int64_t width = InRangeEncoder<Code>::width, size = size_of(Type);
  const auto encode_step = [&](std::int64_t j, const Pair& first, const Pair& second) HWY_ATTR {
    for (std::int64_t offset = 0; offset < width * size; offset += cache_line)
      __builtin_prefetch(row.values + j * size + offset + coming, 0, 2);
    __builtin_prefetch(to + j + coming / size, 0, 2);
    encoder.encode(row, j, first, second, to + j);
  };
  if (scales.block.columns == 1) {
    for (std::int64_t j = 0; j < count; j += width)
      encode_step(j, load_pair(scale + j), load_pair(scale + j + pair_lanes));
    return;
  }
  for (std::int64_t j = 0, run = first_run; j < count; run = scales.block.columns, scale += scales.column_stride) {
    Pair divisors = splat_pair(*scale);
    for (const std::int64_t end = j + std::min(run, count - j); j < end; j += width) encode_step(j, divisors, divisors);
  }
}

/// The fast path. It returns nothing, with the codes unspecified, if a quotient was out of range.
template <DType Type, bool Scaled, DType Code>
std::optional<RangeErrorCounts> quantize_in_range(const Band& band, Range strip) {
  const Operand x = band.x, codes = band.codes;  // Copies, which the stores cannot change.
  const Scales& scales = codes.scales;
  ScaleLine<strip_columns> multipliers(band.x.scales, strip);
  const std::int64_t first_run = rest_of_block(strip.first, scales.block.columns);
  const float* first_scale = scales.at(0, strip.first);
  InRangeEncoder<Code> encoder;
  for (std::int64_t i = band.rows.first; i < band.rows.end(); ++i) {
    encode_row(ScaledRow<Type, Scaled>{x.at(i, strip.first), Scaled ? multipliers.of_row(i) : Factors{}}, strip.count,
               first_scale + block_index(i, scales.block.rows) * scales.row_stride, first_run, scales, band.coming,
               codes.at(i, strip.first), encoder);
  }
  encoder.flush();
  return encoder.all_in_range() ? std::optional(RangeErrorCounts{0, encoder.underflowed()}) : std::nullopt;
}

template <DType Type, DType Code>
RangeErrorCounts quantize_from(const Band& band) {
  constexpr std::int64_t rows_at_once = 32, width = InRangeEncoder<Code>::width;
  const Scales& scales = band.codes.scales;
  const bool by_steps = scales.block.columns == 1
                            ? scales.column_stride == 1
                            : scales.block.columns % width == 0 || scales.block.columns == ScaleBlock::all;
  const Range columns{0, band.x.columns};
  if (!by_steps) return quantize_as<Type, Code>(band, columns);

  const Range whole = columns.piece(0, columns.count / width * width);
  const auto quickly = band.x.scaled() ? quantize_in_range<Type, true, Code> : quantize_in_range<Type, false, Code>;
  RangeErrorCounts counts = quantize_as<Type, Code>(band, columns.from(whole.count));
  Band part = band;
  for (std::int64_t i = 0; i < band.rows.count; i += rows_at_once) {
    part.rows = band.rows.piece(i, rows_at_once);
    for (std::int64_t j = 0; j < whole.count; j += strip_columns) {
      const std::optional<RangeErrorCounts> found = quickly(part, whole.piece(j, strip_columns));
      counts += found ? *found : quantize_as<Type, Code>(part, whole.piece(j, strip_columns));
    }
  }
  return counts;
}

template <DType Type>
RangeErrorCounts quantize_any(const Band& band) {
  if (band.codes.dtype == DType::int8) return quantize_as<Type, DType::int8>(band, {0, band.x.columns});
  return (band.codes.dtype == DType::e4m3 ? quantize_from<Type, DType::e4m3> : quantize_from<Type, DType::e5m2>)(band);
}

RangeErrorCounts quantize_band_for_target(const Band& band) {
  return (band.x.dtype == DType::float32 ? quantize_any<DType::float32> : quantize_any<DType::bfloat16>)(band);
}

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu {
namespace gemm {

HWY_EXPORT(quantize_band_for_target);

RangeErrorCounts quantize_band(const Band& band) { return HWY_DYNAMIC_DISPATCH(quantize_band_for_target)(band); }

void add_counts(RangeErrorCounts errors, std::int64_t elements, const View& counts) {
  counts.data<float>()[0] += static_cast<float>(errors.saturated);
  counts.data<float>()[1] += static_cast<float>(errors.underflowed);
  counts.data<float>()[2] += static_cast<float>(elements);
}

}  // namespace gemm

void run(const kernels::Quantize& kernel, const Context& context) {
  using namespace gemm;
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
    const RangeErrorCounts counts = quantize_band(band);
    saturated += counts.saturated;
    underflowed += counts.underflowed;
  });
  if (kernel.counts) add_counts({saturated, underflowed}, kernel.x.values.size(), *kernel.counts);
}

}  // namespace tessera::detail::cpu
#endif
