#pragma once
// An optimizer of your own. The base class adds ZeRO-1, clipping and what checkpoints and fp8 need.

#include <algorithm>
#include <tessera/tensor/custom.hpp>
#include <tessera/tensor/elementwise.hpp>
#include <tessera/train/optimizer.hpp>

namespace custom_moe {

using namespace tessera;

/// Lion: each weight moves by the learning rate, against the sign of a blend of its momentum and its gradient.
class Lion : public Optimizer {
 public:
  static constexpr float beta1 = 0.9F, beta2 = 0.99F, weight_decay = 0.3F;

  explicit Lion(const ParameterList& parameters, const OptimizerOptions& options = {})
      : Optimizer(parameters, {"momentum"}, options) {}

 private:
  /// Nothing differentiates it, so it needs no `backward`.
  struct Sign {
    void forward(const Shard<const float>& x, const Shard<float>& sign) const {
      std::ranges::transform(x.elements, sign.elements.begin(), [](float v) { return v > 0 ? 1.F : v < 0 ? -1.F : 0; });
    }
  };

  void update(const ParameterUpdate& parameter) override {
    const AnyParameter& momentum = parameter.state[0];
    const auto gradient = parameter.weights.gradient() * parameter.clip_factor;
    const auto direction = apply_elementwise(Sign{}, beta1 * momentum.value() + (1 - beta1) * gradient);
    const auto rate = static_cast<float>(parameter.learning_rate);
    const float kept = parameter.decays ? 1 - rate * weight_decay : 1;
    parameter.weights.assign(kept * parameter.weights.value() - rate * direction);
    momentum.assign(beta2 * momentum.value() + (1 - beta2) * gradient);
  }
};

}  // namespace custom_moe
