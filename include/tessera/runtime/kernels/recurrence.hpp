#pragma once
// The kernels of Gated DeltaNet.

#include <optional>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// `out[t, c] = silu(sum over j of weights[c, j] * x[t - (taps - 1) + j, c])`. Inputs before the row's start, or before
/// the latest change of segment, count as zeros.
struct CausalConvolution {
  View x;                        ///< [batch, length, channels]
  View weights;                  ///< [channels, taps], with at least one tap.
  View out;                      ///< [batch, length, channels]
  std::optional<View> segments;  ///< int32 [batch, length]
  /// Decoding state, float32 [batch, taps - 1, channels]: the inputs before `x`, updated in place. Not with segments.
  std::optional<View> window;
};

struct CausalConvolutionGradient {
  CausalConvolution forward;  ///< Without a window. Its output is not read.
  View grad, dx;
  View dweights;  ///< float32
};

/// The gated delta rule. With `k = k / sqrt(sum(k^2) + epsilon)`, and `q` likewise and times `scale`, each position
/// does `S *= exp(log_decay)`, `S += beta k (v - S^T k)^T` and `out = S^T q`. Each value head has its own S, which is
/// zero at the start and after each change of segment, and reads key head `h / (value_heads / key_heads)`. If `q`, `k`
/// and `v` are all bfloat16, a device may round its GEMMs' operands to bfloat16, and keeps S in float32.
struct DeltaRule {
  View q, k;                     ///< [batch, length, key_heads, key_width]
  View v;                        ///< [batch, length, value_heads, value_width]
  View log_decay, beta;          ///< float32 [batch, length, value_heads]
  View out;                      ///< Shaped like `v`.
  std::optional<View> segments;  ///< int32 [batch, length]
  /// Decoding state, float32 [batch, value_heads, key_width, value_width]: S, updated in place. Not with segments.
  std::optional<View> state{};
  float scale = 1;
  float epsilon = 1e-6F;
};

struct DeltaRuleGradient {
  DeltaRule forward;  ///< Without a state. Its output is not read.
  View grad;
  View dq, dk, dv;
  View dlog_decay, dbeta;  ///< float32
};

}  // namespace tessera::detail::kernels
