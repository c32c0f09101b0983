#pragma once
// Fused optimizer kernels.

#include <cstdint>
#include <optional>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::kernels {

/// One step of AdamW with decoupled decay and bias correction, in place. All views are float32.
struct AdamW {
  View weights, grad, first_moment, second_moment;
  float grad_factor = 1;  ///< Multiplies the gradient first.
  double learning_rate = 0, beta1 = 0, beta2 = 0, epsilon = 0, weight_decay = 0;
  std::int64_t step = 1;               ///< Counts from 1.
  std::optional<View> working_copy{};  ///< bfloat16. It gets the new weights too.
  /// The squared norm of all gradients, one float32. If that is not finite, only `working_copy` is written.
  std::optional<View> squared_norm{};
  double clip_norm = 0;  ///< With `squared_norm`, the gradient is also scaled down to this norm, unless it is 0.
};

}  // namespace tessera::detail::kernels
