#pragma once
// The fused RMSNorm, LayerNorm, softmax and SwiGLU kernels.

#include <optional>

#include "tessera/runtime/kernels/attention.hpp"

namespace tessera::detail::kernels {

/// `out = x * inverse_rms * scale`, with `inverse_rms = 1 / sqrt(mean(x^2) + epsilon)` for each row.
struct RmsNorm {
  View x;            ///< [rows, width]
  View scale;        ///< [width]
  View out;          ///< [rows, width]
  View inverse_rms;  ///< float32 [rows], an output.
  float epsilon = 0;

  struct Sum {
    View a, b;
  };
  std::optional<Sum> sum{};  ///< If set, `x` is an output too: it first gets `a + b`.
  /// If set, it rotates the result. Its `x` and `out` only give the shape, whose last extent is the width.
  std::optional<Rope> rope{};
  bool only_statistics = false;  ///< `out` is not used.
};

struct RmsNormGradient {
  View x, scale, inverse_rms, grad;
  View dx;
  View dscale;                   ///< float32 [width]
  std::optional<View> addend{};  ///< Is added to `dx`, as the residual stream's gradient is.
  std::optional<Rope> rope{};    ///< As in `RmsNorm`, but it rotates `grad` first.
};

/// `out = x / (sum(x) + epsilon) * factor` for each row. With `softmax`, `exp(x - max(x))` takes the place of `x`.
struct Proportions {
  View x, out;  ///< float32 [rows, width]
  View totals;  ///< float32 [rows], an output: the divisors.
  bool softmax = false;
  float epsilon = 0, factor = 1;  ///< A softmax has just these.
};

struct ProportionsGradient {
  Proportions forward;  ///< As it was run: its outputs are read, and `x` is not.
  View grad, dx;        ///< float32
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
