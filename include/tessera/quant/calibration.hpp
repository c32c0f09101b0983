#pragma once
// Calibration for fp8 and int8 quantization: absmax (amax), minmax, RMS, fixed and delayed scaling.

#include <cstdint>
#include <string>
#include <string_view>

#include "tessera/runtime/dtype.hpp"

namespace tessera {

/// How the range that the codes cover is found from the elements that share a scale. Values outside it saturate.
struct Calibration {
  /// Where the ends of the range come from.
  enum class Method : std::uint8_t {
    absmax,   ///< Plus or minus `factor` times the largest magnitude (amax).
    minmax,   ///< `factor` times the extremes, widened to hold 0. It needs zero points, and so int8.
    rms,      ///< Plus or minus `factor` times the root mean square.
    fixed,    ///< From `low` to `high`, with one scale for the tensor. Unless `low == -high` it needs int8.
    delayed,  ///< The largest magnitude of earlier steps, with one scale for the tensor. See `AmaxHistory`.
  };

  Method method = Method::absmax;  ///< Decides which of the numbers below are read.
  float factor = 1;                ///< Multiplies a measured range.
  ///@{
  /// The ends of a `fixed` range.
  float low = 0, high = 0;
  ///@}

  /// The range `[low, high]`.
  static constexpr Calibration fixed(float low, float high) { return {Method::fixed, 1, low, high}; }
  /// Reads "absmax", "absmax,0.9", "minmax", "rms,7", "fixed,224", "fixed,-1,3" or "delayed". Throws `InputError`.
  static Calibration parse(std::string_view text);

  /// Whether the codes need zero points.
  constexpr bool asymmetric() const { return method == Method::minmax || (method == Method::fixed && low != -high); }
  /// Whether the range is known before the elements are.
  constexpr bool is_static() const { return method == Method::fixed || method == Method::delayed; }
  /// Whether the range is meant to leave values out, so that their gradients are masked.
  constexpr bool clips() const { return method == Method::fixed || method == Method::rms || factor < 1; }
  /// Throws `InputError`, with the reason, unless this can give codes of that type.
  void check(DType codes) const;

  friend constexpr bool operator==(const Calibration&, const Calibration&) = default;
};

/// The calibration in the form that `Calibration::parse` reads.
std::string to_string(const Calibration& calibration);

}  // namespace tessera
