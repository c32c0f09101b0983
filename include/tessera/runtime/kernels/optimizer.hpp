#pragma once
// Fused optimizer kernels.

#include <cstdint>
#include <optional>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// Stochastic rounding to bfloat16. Its noise depends on the seed and on each element's position in a larger array, so
/// it is the same on every mesh and device.
struct RoundingNoise {
  Dims origin{};  ///< Where the views start in the larger array.
  Dims whole{};   ///< The larger array's extents.
  std::uint64_t seed = 0;
};

/// `out` is `x` rounded up or down to bfloat16, with the chances that make its mean `x`.
struct RoundStochastically {
  View x, out;
  RoundingNoise noise;
};

/// One step of AdamW with decoupled decay and bias correction, in place. The weights and the gradient are float32. The
/// moments are both float32 or both bfloat16.
struct AdamW {
  View weights, grad, first_moment, second_moment;
  float grad_factor = 1;  ///< Multiplies the gradient first.
  double learning_rate = 0, beta1 = 0, beta2 = 0, epsilon = 0, weight_decay = 0;
  std::int64_t step = 1;               ///< Counts from 1.
  std::optional<View> working_copy{};  ///< bfloat16. It gets the new weights too.
  /// The squared norm of all gradients, one float32. If that is not finite, only `working_copy` is written.
  std::optional<View> squared_norm{};
  double clip_norm = 0;   ///< With `squared_norm`, the gradient is also scaled down to this norm, unless it is 0.
  RoundingNoise noise{};  ///< For bfloat16 moments. The step uses their values before they are rounded.
};

}  // namespace tessera::detail::kernels
