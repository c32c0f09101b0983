// The first pass of quantization: the amax (largest magnitude) of each block.

#include <algorithm>
#include <cmath>

#include "cpu/gemm/quantize.hpp"
#include "cpu/targets.hpp"
#include "runtime/code_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/maxima.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/scaled_row-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// Rows of one block that are combined in registers before memory is touched.
constexpr std::int64_t rows_at_once = 8;

/// The largest magnitudes that some pairs have had in each place.
template <DType Type, bool Scaled>
class RunningMaxima {
 public:
  HWY_INLINE RunningMaxima() : low_(hn::Zero(i32)), high_(hn::Zero(i32)), narrow_(hn::Zero(i16)) {}

  HWY_INLINE void add(ScaledRow<Type, Scaled> row, std::int64_t j) {
    if constexpr (stays_narrow) {
      const Shorts bits = hn::LoadU(i16, reinterpret_cast<const std::int16_t*>(row.values) + j);
      narrow_ = hn::Max(narrow_, hn::And(bits, hn::Set(i16, 0x7FFF)));
    } else {
      add(row.at(j));
    }
  }
  HWY_INLINE void add(const Pair& values) {
    low_ = hn::Max(low_, magnitude_bits(values.low));
    high_ = hn::Max(high_, magnitude_bits(values.high));
  }

  HWY_INLINE std::int32_t largest() const {
    Ints all = hn::Max(low_, high_);
    if constexpr (stays_narrow) {
      const Ints both = hn::BitCast(i32, narrow_);
      all = hn::Max(all, hn::Max(hn::ShiftLeft<16>(both), hn::AndNot(hn::Set(i32, 0xFFFF), both)));
    }
    return hn::GetLane(hn::MaxOfLanes(i32, all));
  }

  /// Raises one maximum for each place.
  HWY_INLINE void raise(std::int32_t* maxima) {
    if constexpr (stays_narrow) {
      const hn::Half<ShortTag> half;
      low_ = hn::Max(low_, hn::ShiftLeft<16>(hn::PromoteTo(i32, hn::LowerHalf(half, narrow_))));
      high_ = hn::Max(high_, hn::ShiftLeft<16>(hn::PromoteTo(i32, hn::UpperHalf(half, narrow_))));
    }
    hn::StoreU(hn::Max(hn::LoadU(i32, maxima), low_), i32, maxima);
    hn::StoreU(hn::Max(hn::LoadU(i32, maxima + lanes), high_), i32, maxima + lanes);
  }

 private:
  static constexpr bool stays_narrow = Type == DType::bfloat16 && !Scaled;

  Ints low_, high_;
  Shorts narrow_;
};

/// Some rows of one block, which have the same multipliers.
template <DType Type, bool Scaled>
struct RowGroup {
  ScaledRow<Type, Scaled> first;
  std::int64_t count, row_bytes;

  /// The running maxima over the columns `[j, end)`.
  HWY_INLINE RunningMaxima<Type, Scaled> maxima(std::int64_t j, std::int64_t end) const {
    const std::int64_t ragged = (end - j) & (pair_lanes - 1);
    RunningMaxima<Type, Scaled> running;
    ScaledRow<Type, Scaled> row = first;
    for (std::int64_t i = 0; i < count; ++i, row.values += row_bytes) {
      for (std::int64_t column = j; column < end - ragged; column += pair_lanes) running.add(row, column);
      if (HWY_UNLIKELY(ragged > 0)) running.add(row.first_at(end - ragged, ragged));
    }
    return running;
  }

  HWY_INLINE void raise_each(std::int64_t columns, std::int32_t* by_column) const {
    std::int64_t j = 0;
    for (; j + pair_lanes <= columns; j += pair_lanes) maxima(j, j + pair_lanes).raise(by_column + j);
    if (j == columns) return;
    std::array<std::int32_t, pair_lanes> last{};
    std::copy(by_column + j, by_column + columns, last.begin());
    maxima(j, columns).raise(last.data());
    std::copy_n(last.begin(), columns - j, by_column + j);
  }
};

template <DType Type, bool Scaled>
void raise_maxima_as(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima, std::int64_t stride) {
  for (std::int64_t done = 0; done < x.columns; done += strip_columns) {
    const Range strip = Range{0, x.columns}.piece(done, strip_columns);
    ScaleLine<strip_columns> multipliers(x.scales, strip);
    const std::int64_t first_block = block_index(done, block.columns);
    const std::int64_t first_run = rest_of_block(done, block.columns);
    for (std::int64_t i = rows.first, count = 0; i < rows.end(); i += count) {
      count =
          std::min({rows_at_once, rows.end() - i, rest_of_block(i, block.rows), rest_of_block(i, x.scales.block.rows)});
      const RowGroup<Type, Scaled> group{{x.at(i, done), multipliers.of_row(i)}, count, x.row_bytes};
      std::int32_t* maximum = maxima + block_index(i, block.rows) * stride + first_block;
      if (block.columns == 1) {
        group.raise_each(strip.count, maximum);
        continue;
      }
      for (std::int64_t j = 0, run = first_run; j < strip.count; run = block.columns, ++maximum) {
        const std::int64_t end = j + std::min(run, strip.count - j);
        *maximum = std::max(*maximum, group.maxima(j, end).largest());
        j = end;
      }
    }
  }
}

template <DType Type>
void raise_maxima_of(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima, std::int64_t stride) {
  (x.scaled() ? raise_maxima_as<Type, true> : raise_maxima_as<Type, false>)(x, rows, block, maxima, stride);
}

void raise_maxima_for_target(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima,
                             std::int64_t stride) {
  (x.dtype == DType::float32 ? raise_maxima_of<DType::float32> : raise_maxima_of<DType::bfloat16>)(x, rows, block,
                                                                                                   maxima, stride);
}

/// `scale_for`, a vector at a time.
void make_scales_for_target(float* maxima, std::int64_t count, DType codes, bool power_of_two) {
  const Ints exponent = hn::Set(i32, 0x7F800000);
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Floats exact = hn::Div(hn::LoadU(f32, maxima + i), hn::Set(f32, code_bound(codes)));
    const Ints raised = hn::And(hn::Add(hn::BitCast(i32, exact), hn::Set(i32, 0x7FFFFF)), exponent);
    const Floats scale = hn::IfThenElse(hn::Lt(exact, hn::Set(f32, least_scale)), hn::Set(f32, 1),
                                        power_of_two ? hn::BitCast(f32, raised) : exact);
    hn::StoreU(hn::IfThenElse(hn::IsFinite(exact), scale, hn::Set(f32, std::numeric_limits<float>::quiet_NaN())), f32,
               maxima + i);
  }
  for (; i < count; ++i) maxima[i] = scale_for(maxima[i], codes, power_of_two);
}

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu::gemm {

HWY_EXPORT(raise_maxima_for_target);
HWY_EXPORT(make_scales_for_target);

void make_scales(float* maxima, std::int64_t count, DType codes, bool power_of_two) {
  HWY_DYNAMIC_DISPATCH(make_scales_for_target)(maxima, count, codes, power_of_two);
}

void raise_maxima(const Operand& x, Range rows, ScaleBlock block, std::int32_t* maxima, std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(raise_maxima_for_target)(x, rows, block, maxima, stride);
}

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
    raise_maxima(x[index], rows, block, own, across);
  });
  for (std::int64_t band = 1; band < bands; ++band) {
    for (std::int64_t j = 0; j < size; ++j) maxima[j] = std::max(maxima[j], maxima[band * band_stride + j]);
  }
  std::memcpy(out.data(), maxima, size * sizeof(float));
}

}  // namespace tessera::detail::cpu::gemm
#endif
