#pragma once
// An update rule of your own that works on whole matrices, as Muon does. It serves any model, layout and mesh.

#include <algorithm>
#include <cmath>
#include <tessera/parameter/matrices.hpp>
#include <tessera/tensor.hpp>
#include <tessera/train/update_rule.hpp>
#include <vector>

namespace own_optimizer {

using namespace tessera;
using Tensor = ShardedTensor<float, Auto>;

/// Brings the singular values of each matrix in `stack rows columns` near 1, by five Newton-Schulz steps.
inline Tensor orthogonalized(Tensor x) {
  // One gather here spares the products all communication. Experts stay split.
  x = reshard(x, x.layout().without_axes(x.layout().axes_of_all({"rows", "columns"})));
  x = x / (sqrt(sum(x * x, "rows columns")) + 1e-7F);
  const Name side = x.extent("rows") <= x.extent("columns") ? "rows" : "columns";  // The shorter is cheaper.
  for (int step = 0; step < 5; ++step) {
    const Tensor other = rename(x, side, "other");
    const Tensor gram = einsum(x, other, {"stack", side, "other"});
    const Tensor square = einsum(rename(gram, "other", "inner"), rename(gram, side, "inner"), {"stack", side, "other"});
    x = 3.4445F * x + einsum(-4.775F * gram + 2.0315F * square, other, "stack rows columns");
  }
  return x;
}

/// Nesterov momentum, orthogonalized, and scaled to the size of AdamW's steps so that one rate suits both.
class NewtonSchulz : public UpdateRule {
 public:
  static constexpr float beta = 0.95F;

  std::vector<StateSpec> state_for(const AnyParameter& weights) const override {
    return {StateSpec::like("momentum", weights)};
  }

  void update(const ParameterUpdate& p) override {
    const Tensor gradient = p.clip_factor * p.weights.gradient();
    const Tensor momentum = beta * p.state[0].value() + (1 - beta) * gradient;
    const Tensor direction = orthogonalized(as_matrices(p.weights, beta * momentum + (1 - beta) * gradient));
    const double size = 0.2 * std::sqrt(std::max(direction.extent("rows"), direction.extent("columns")));
    p.weights.assign(static_cast<float>(1 - p.learning_rate * p.weight_decay) * p.weights.value() -
                     static_cast<float>(p.learning_rate * size) * from_matrices(p.weights, direction));
    p.state[0].assign(momentum);
  }
};

}  // namespace own_optimizer
