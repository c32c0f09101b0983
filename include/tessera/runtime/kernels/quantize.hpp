#pragma once
// Quantization kernels: amax and other statistics, scales, and conversion to and from fp8 and int8 codes.

#include <cstdint>
#include <optional>

#include "tessera/runtime/kernels/gemm.hpp"

namespace tessera::detail::kernels {

/// Each is 0 for an empty block. All but `count` propagate NaN and infinity, so that no scale hides either.
enum class Statistic : std::uint8_t {
  abs_max,
  above_zero,   ///< How far the largest value lies above 0.
  below_zero,   ///< How far the smallest value lies below 0.
  sum_squares,  ///< Capped at 2^100 for finite values, so that a further sum cannot overflow.
  count,
};

/// A statistic of each block of `x`. Here and in `Quantize`, `Dequantize`, `MarkRange` and `KeepMarked`, matrices are
/// contiguous, and may be stacks.
struct BlockStatistic {
  Matrix x;  ///< float32 or bfloat16.
  ScaleBlock block;
  View out;  ///< float32, `block.grid(rows, columns)` for each matrix.
  Statistic statistic = Statistic::abs_max;
};

/// `scales = high / bound`, where the bound of `codes` is 448, 57344 or 127.5. A scale below 2^-63 becomes 1, and one
/// that is not finite NaN. All views are float32.
struct ScalesFromRange {
  View high, scales;  ///< The two may alias.
  DType codes;
  bool power_of_two = false;  ///< Rounds each scale up to a power of two.
  /// If these are set, the range is `[-low, high]` and the codes are int8: `scales = (high + low) / 255`, and
  /// `zero_points = round(low / scales - 128)`.
  std::optional<View> low{}, zero_points{};
};

/// Noise for stochastic rounding: uniform in [-0.5, 0.5), and a function of the seed and an element's two ids alone.
struct Noise {
  std::uint64_t seed = 0;
  View row_ids;     ///< int32, one for each row of each matrix.
  View column_ids;  ///< int32 [columns]
};

/// `codes.values = saturate(round(x / codes.scales))`, by true division. A NaN stays a NaN, or becomes an int8 0.
struct Quantize {
  Matrix x;  ///< float32 or bfloat16.
  /// e4m3, e5m2 or int8. The caller may make it column-major if the device has tensor cores. Its scales are an input,
  /// and count as 1 if absent.
  Matrix codes;
  /// float32 [3]. Accumulates the numbers of elements that saturated, that underflowed to zero, and in all.
  std::optional<View> counts{};
  // The rest apply to int8 only.
  std::optional<View> zero_points{};  ///< Shaped as the scales, and added before rounding.
  std::optional<Noise> noise{};       ///< Added before rounding.
  bool symmetric = false;             ///< Saturates at -127.
};

/// `out = (codes.values - zero_points) * codes.scales`.
struct Dequantize {
  Matrix codes;
  std::optional<View> zero_points;  ///< Shaped as the scales.
  View out;
};

/// Sets bit `j % 8` of `marks[i, j / 8]` where `-low <= x[i, j] <= high`, and clears it elsewhere.
struct MarkRange {
  View x;
  View low, high;  ///< float32, shaped as scales for `block`.
  ScaleBlock block;
  View marks;  ///< int8
};

/// Zeroes each value whose bit `MarkRange` left clear: the gradient mask of a calibration that clips.
struct KeepMarked {
  View marks, values;
};

/// Fused amax and quantization: codes and scales for one or two targets, from one read of the tensor. Each target gets,
/// bit for bit, what `BlockStatistic` with `abs_max`, `ScalesFromRange` and `Quantize` give.
struct Encode {
  struct Target {
    /// e4m3 or e5m2, as in `Quantize`. Its scales are written, and are contiguous. Where `gpu_encodes` holds for all
    /// targets, a GPU also takes them transposed, or shared by all matrices.
    Matrix codes;
    std::optional<View> factors{};  ///< Multiply x before it is quantized, as a `Matrix`'s scales would.
    ScaleBlock factor_block{};      ///< One factor for all, or one for each row or column.
    bool power_of_two = false;
    std::optional<View> counts{};
  };

  View x;  ///< [matrices, rows, columns]
  /// If set, the tensor to quantize is SwiGLU's `silu(x) * up`, rounded to the type of `x` and never stored.
  std::optional<View> up;
  FixedList<Target, 2> targets;

  /// With `up`, the gradient of SwiGLU's result. `targets` then get the gate's gradient, and `up_targets` that of `up`.
  std::optional<View> grad{};
  FixedList<Target, 2> up_targets{};

  /// Rows of `x`, picked and weighted as by `GatherRows`. That covers tokens on their way to the experts, and RMSNorm.
  struct Rows {
    std::optional<View> index{};  ///< int32, one for each row of each matrix.
    std::int64_t divisor = 1;
    std::optional<View> weights{};         ///< float32
    std::optional<View> column_weights{};  ///< float32 [columns]. They need `weights`, and multiply after those.
  };
  /// If set, these are the tensor to quantize, rounded to the type of `x` and never stored. `x` is then one matrix.
  std::optional<Rows> rows{};

  /// Of the tensor to quantize.
  const Dims& shape() const { return targets[0].codes.values.shape; }
};

}  // namespace tessera::detail::kernels
