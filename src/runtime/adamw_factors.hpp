#pragma once

#include <cmath>

#include "tessera/runtime/kernels.hpp"

namespace tessera::detail {

/// What scales gradients of this norm down to `limit`, unless that is 0.
constexpr float clip_factor(float norm, double limit) {
  return static_cast<float>(limit > 0 && limit < norm + 1e-6 ? limit / (norm + 1e-6) : 1);
}

/// A step of AdamW as float32 multipliers, which are worked out in double.
struct AdamWFactors {
  float grad, weight;
  float first_rate, beta2, second_rate;
  float root_correction, epsilon, step_size;

  static AdamWFactors of(const kernels::AdamW& kernel) {
    const auto step = static_cast<double>(kernel.step);
    return {.grad = kernel.grad_factor,
            .weight = static_cast<float>(1 - kernel.learning_rate * kernel.weight_decay),
            .first_rate = static_cast<float>(1 - kernel.beta1),
            .beta2 = static_cast<float>(kernel.beta2),
            .second_rate = static_cast<float>(1 - kernel.beta2),
            .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(kernel.beta2, step))),
            .epsilon = static_cast<float>(kernel.epsilon),
            .step_size = static_cast<float>(kernel.learning_rate / (1 - std::pow(kernel.beta1, step)))};
  }
};

}  // namespace tessera::detail
