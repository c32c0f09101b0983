#pragma once
// The fused RMSNorm, LayerNorm and SwiGLU kernels.

#include <optional>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// `out = x * inverse_rms * scale`, with `inverse_rms = 1 / sqrt(mean(x^2) + epsilon)` for each row.
struct RmsNorm {
  View x;            ///< [rows, width]
  View scale;        ///< [width]
  View out;          ///< [rows, width]
  View inverse_rms;  ///< float32 [rows], an output.
  float epsilon = 0;
};

struct RmsNormGradient {
  View x, scale, inverse_rms, grad;
  View dx;
  View dscale;  ///< float32 [width]
};

/// `out = (x - mean) * inverse_std * scale + bias`, with `inverse_std = 1 / sqrt(variance + epsilon)` for each row.
struct LayerNorm {
  View x;                    ///< [rows, width]
  View scale;                ///< [width]
  std::optional<View> bias;  ///< [width]
  View out;                  ///< [rows, width]
  View mean, inverse_std;    ///< float32 [rows], both outputs.
  float epsilon = 0;
};

/// The bias's gradient is a plain sum of the rows of `grad`, so it is left to `Reduce`.
struct LayerNormGradient {
  View x, scale, mean, inverse_std, grad;
  View dx;
  View dscale;  ///< float32 [width]
};

/// `out = silu(gate) * up`.
struct SwiGlu {
  View gate, up, out;
};

struct SwiGluGradient {
  View gate, up, grad;
  View dgate, dup;
};

}  // namespace tessera::detail::kernels
