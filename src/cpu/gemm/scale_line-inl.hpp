// Spreads scales of any granularity over a row, so that one loop serves them all. Compiled once for each Highway
// target.

#if defined(TESSERA_PRODUCT_SCALE_LINE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_PRODUCT_SCALE_LINE_INL
#undef TESSERA_PRODUCT_SCALE_LINE_INL
#else
#define TESSERA_PRODUCT_SCALE_LINE_INL
#endif

#include <algorithm>

#include "cpu/gemm/codec-inl.hpp"
#include "cpu/gemm/operand.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {

/// One factor per column of a row. A factor common to all columns is stored once, and `mask` is then 0.
struct Factors {
  const float* values;
  std::int64_t mask;

  HWY_INLINE Pair at(std::int64_t offset) const { return load_pair(values + (offset & mask)); }
};

/// Makes the `Factors` of up to `Capacity` columns: their scales times `gain`.
template <std::int64_t Capacity>
class ScaleLine {
 public:
  HWY_INLINE ScaleLine(const Scales& scales, Range columns, float gain = 1)
      : scales_(scales),
        columns_(columns),
        first_run_(rest_of_block(columns.first, scales.block.columns)),
        first_scale_(scales.at(0, columns.first)),
        gain_(gain) {}

  /// Valid until the next call. Rows of one block cost nothing after the first.
  HWY_INLINE Factors of_row(std::int64_t row) {
    const float* scale = first_scale_ + block_index(row, scales_.block.rows) * scales_.row_stride;
    const bool uniform = first_run_ >= columns_.count;
    if (scale != loaded_) {
      loaded_ = scale;
      if (uniform) {
        store_pair(splat_pair(*scale * gain_), values_.data());
      } else {
        spread(scale);
      }
    }
    return {values_.data(), uniform ? 0 : -1};
  }

 private:
  void spread(const float* scale) {
    const std::int64_t count = columns_.count;
    const std::int64_t stride = scales_.column_stride;
    const float gain = gain_;
    float* to = values_.data();
    if (scales_.block.columns == 1) {
      for (std::int64_t i = 0; i < count; ++i) to[i] = scale[i * stride] * gain;
    } else {
      // A run's last store spills into the next run, which then overwrites it.
      for (std::int64_t start = 0, run = first_run_; start < count; start += run, run = scales_.block.columns) {
        const Pair factor = splat_pair(*scale * gain);
        for (std::int64_t i = start; i < std::min(start + run, count); i += pair_lanes) store_pair(factor, to + i);
        scale += stride;
      }
    }
    if (count % pair_lanes != 0) store_pair(splat_pair(1), to + count);
  }

  Scales scales_;
  Range columns_;
  std::int64_t first_run_;
  const float* first_scale_;
  float gain_;
  const float* loaded_ = nullptr;
  alignas(64) std::array<float, Capacity + pair_lanes> values_;
};

}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
