#pragma once
// An operation of your own, with its gradient.

#include <cmath>
#include <cstddef>
#include <numbers>
#include <tessera/tensor/custom.hpp>

namespace custom_moe {

using namespace tessera;

/// `gelu(gate) * up`, for `apply_elementwise`.
struct GeGlu {
  using In = const Shard<const float>&;
  using Out = const Shard<float>&;

  void forward(In gate, In up, Out y) const {
    for (std::size_t i = 0; i < y.elements.size(); ++i)
      y.elements[i] = gate.elements[i] * normal_cdf(gate.elements[i]) * up.elements[i];
  }

  void backward(In gate, In up, In dy, Out dgate, Out dup) const {
    for (std::size_t i = 0; i < dy.elements.size(); ++i) {
      const float x = gate.elements[i], cdf = normal_cdf(x);
      dgate.elements[i] = dy.elements[i] * up.elements[i] * (cdf + x * normal_density(x));
      dup.elements[i] = dy.elements[i] * x * cdf;
    }
  }

 private:
  static float normal_cdf(float x) { return std::erfc(-x / std::numbers::sqrt2_v<float>) / 2; }
  static float normal_density(float x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi_v<float>); }
};

}  // namespace custom_moe
