#pragma once
// Kernels that find scales, and make and read fp8 and int8 codes.

#include <cstdint>
#include <optional>

#include "tessera/runtime/kernels/gemm.hpp"

namespace tessera::detail::kernels {

/// Each is 0 over no elements. All but `count` are NaN over a NaN and infinite over an infinity, so no scale hides one.
enum class Statistic : std::uint8_t {
  abs_max,
  above_zero,   ///< How far the largest value lies above 0.
  below_zero,   ///< How far the smallest lies below.
  sum_squares,  ///< Of finite values it is at most 2^100, so that it can be summed again.
  count,
};

/// A statistic of each block of `x`. Here and in the four kernels on codes and marks below, matrices are contiguous,
/// and may be stacks.
struct BlockStatistic {
  Matrix x;  ///< float32 or bfloat16.
  ScaleBlock block;
  View out;  ///< float32, `block.grid(rows, columns)` for each matrix.
  Statistic statistic = Statistic::abs_max;
};

/// `scales = high / bound`, where the bound of `codes` is 448, 57344 or 127.5. A scale below 2^-63 becomes 1, and one
/// that is not finite NaN. All views are float32.
struct ScalesFromRange {
  View high, scales;  ///< May be the same.
  DType codes;
  bool power_of_two = false;  ///< Rounds scales up to one.
  /// With these, the range is `[-low, high]` and the codes are int8: `scales = (high + low) / 255`, and
  /// `zero_points = round(low / scales - 128)`.
  std::optional<View> low{}, zero_points{};
};

/// Uniform in [-0.5, 0.5), and a function of the seed and of an element's two ids alone.
struct Noise {
  std::uint64_t seed = 0;
  View row_ids;     ///< int32, one for each row of each matrix.
  View column_ids;  ///< int32 [columns]
};

/// `codes.values = saturate(round(x / codes.scales))`, by true division. A NaN stays a NaN, or becomes an int8 0.
struct Quantize {
  Matrix x;  ///< float32 or bfloat16.
  /// e4m3, e5m2 or int8, and column-major if the device has tensor cores and is asked for that. Its scales are read,
  /// and count as 1 if absent.
  Matrix codes;
  /// float32 [3]. Adds how many elements lay beyond the bound, how many were too small for any code but that of 0
  /// without being 0, and how many there were.
  std::optional<View> counts{};
  // These are for int8.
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

/// Makes each value zero unless its bit is set.
struct KeepMarked {
  View marks, values;
};

/// Codes and scales for one or two quantizations of a tensor, from one read of it. Each is, bit for bit, what
/// `BlockStatistic` with `abs_max`, `ScalesFromRange` and `Quantize` give.
struct Encode {
  struct Target {
    Matrix codes;                   ///< e4m3 or e5m2, as in `Quantize`. Its scales are contiguous, and are written.
    std::optional<View> factors{};  ///< They multiply x first, as a `Matrix`'s scales would.
    ScaleBlock factor_block{};      ///< One for all, or one for each row or column.
    bool power_of_two = false;
    std::optional<View> counts{};
  };

  View x;  ///< [matrices, rows, columns]
  /// With this, the tensor is `silu(x) * up` in the type of `x`, which is never stored.
  std::optional<View> up;
  FixedList<Target, 2> targets;
};

}  // namespace tessera::detail::kernels
