#pragma once
// The numbers in erf and GELU, for all devices.

#include <numbers>

namespace tessera::detail {

/// The standard normal density at 0.
inline constexpr auto normal_peak = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
inline constexpr auto erf_peak_slope = static_cast<float>(2 * std::numbers::inv_sqrtpi);

/// GELU's tanh form is `x * sigmoid(gelu_linear * x + gelu_cubic * x^3)`, since `(1 + tanh(u)) / 2 = sigmoid(2 u)`.
inline constexpr auto gelu_linear = static_cast<float>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
inline constexpr auto gelu_cubic = static_cast<float>(0.044715 * 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);

}  // namespace tessera::detail
