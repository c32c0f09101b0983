#pragma once
// The arithmetic of quantization that all devices share.

#include <bit>
#include <cstdint>
#include <limits>

#include "tessera/runtime/dtype.hpp"

namespace tessera::detail {

/// Half the width of `[-low, high]`. Halving first is exact, and keeps the sum of two large bounds finite.
constexpr float half_range(float low, float high) { return high / 2 + low / 2; }

/// The smallest scale. The product of two such scales is still a normal float.
inline constexpr float least_scale = 0x1p-63F;

/// The scale for a block's amax, by the rules of `kernels::ScalesFromRange`.
constexpr float scale_for(float magnitude, DType codes, bool power_of_two) {
  const float scale = magnitude / code_bound(codes);
  const auto bits = std::bit_cast<std::uint32_t>(scale);
  if ((bits & 0x7F800000U) == 0x7F800000U) return std::numeric_limits<float>::quiet_NaN();
  if (scale < least_scale) return 1;
  return power_of_two ? std::bit_cast<float>((bits + 0x7FFFFFU) & 0x7F800000U) : scale;
}

/// The cap on a block's finite sum of squares, so that the sum over ranks cannot overflow.
inline constexpr float most_squares = 0x1p100F;

/// A quotient beyond this counts as saturated. The largest value of a block may come out a rounding error, or half a
/// step of a zero point, beyond the codes' bound.
constexpr float saturation_bound(DType codes) {
  return codes == DType::int8 ? 128.5F : code_bound(codes) * (1 + 0x1p-20F);
}

/// A quotient up to this magnitude rounds to the code of 0.
constexpr float underflow_bound(DType codes) {
  return codes == DType::int8 ? 0.5F : codes == DType::e4m3 ? 0x1p-10F : 0x1p-17F;
}

}  // namespace tessera::detail
