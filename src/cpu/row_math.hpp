#pragma once
// Vectorised arithmetic on contiguous runs of floats, on the calling thread. An output may be one of the inputs.

#include <cstdint>

#include "runtime/adamw_factors.hpp"
#include "tessera/runtime/kernels.hpp"

namespace tessera::detail::cpu {

/// The rotation of every head at one position.
struct Rotation {
  const float* cosines;
  const float* sines;
  std::int64_t pairs;
  bool interleaved;
};

/// The functions of one instruction set.
struct RowMath {
  void (*map)(kernels::UnaryOp op, const float* x, float* out, std::int64_t count);
  void (*map_gradient)(kernels::UnaryOp op, const float* x, const float* grad, float* dx, std::int64_t count);
  void (*affine)(const float* x, float factor, float shift, float* out, std::int64_t count);
  /// `sum += x * factor`.
  void (*add_scaled)(const float* x, float factor, float* sum, std::int64_t count);
  /// `sum += a * b`.
  void (*add_products)(const float* a, const float* b, float* sum, std::int64_t count);
  void (*zip)(kernels::BinaryOp op, const float* a, const float* b, float* out, std::int64_t count);
  void (*swiglu)(const float* gate, const float* up, float* out, std::int64_t count);
  void (*swiglu_gradient)(const float* gate, const float* up, const float* grad, float* dgate, float* dup,
                          std::int64_t count);

  /// Sums keep their accuracy at any length.
  double (*sum)(const float* x, std::int64_t count);
  double (*dot)(const float* a, const float* b, std::int64_t count);
  /// NaN if there is one, and minus infinity over nothing.
  float (*max)(const float* x, std::int64_t count);
  /// The log of the sum of the exponentials.
  float (*log_sum_exp)(const float* x, std::int64_t count);
  /// `out = exp(x - log_total)`, where no x is above `log_total`.
  void (*softmax)(const float* x, float log_total, float* out, std::int64_t count);

  /// `out = x * inverse_rms * scale`.
  void (*normalize)(const float* x, float inverse_rms, const float* scale, float* out, std::int64_t count);
  /// Sets `dx`, and adds this row's term to `dscale`.
  void (*normalize_gradient)(const float* x, float inverse_rms, const float* scale, const float* grad, float* dx,
                             float* dscale, std::int64_t count);
  /// Writes only the paired elements of each head.
  void (*rotate)(const Rotation& rotation, const float* x, float* out, std::int64_t heads, std::int64_t width);
  void (*adamw)(const AdamWFactors& factors, const float* grad, float* weights, float* first_moment,
                float* second_moment, std::int64_t count);
  /// Normal values from pairs of uniform ones in (0, 1].
  void (*box_muller)(const float* for_radius, const float* for_angle, float deviation, float* out, std::int64_t count);
};

/// The best that this processor can run.
const RowMath& row_math();

}  // namespace tessera::detail::cpu
