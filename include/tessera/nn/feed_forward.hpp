#pragma once
// The gated MLP: SwiGLU or GeGLU.

#include <cstdint>

#include "tessera/nn/block.hpp"
#include "tessera/nn/linear.hpp"

namespace tessera {

/// What a `FeedForward` applies to its gate.
enum class GateActivation : std::uint8_t {
  silu,       ///< SwiGLU.
  gelu_tanh,  ///< GeGLU, with GELU's tanh approximation.
};

/// The gated feed-forward block: `down(activation(gate(x)) * up(x))`.
template <Real T, class Rules = DefaultRules>
class FeedForward {
 public:
  /// `width` is the stream's. Throws `LayoutError` unless `tensor` divides `hidden_width`.
  FeedForward(Rank& rank, std::int64_t width, std::int64_t hidden_width, const LinearOptions& options = {},
              GateActivation activation = GateActivation::silu)
      : activation_(activation),
        gate_(rank, {hidden_width}, {width}, options),
        up_(rank, {hidden_width}, {width}, options),
        down_(rank, {width}, {hidden_width}, options) {}

  /// The block's output, to be added to the stream.
  TensorIn<T, StreamSpec<Rules>> operator()(const TensorIn<T, BlockInputSpec<Rules>>& x) const {
    return reshard<StreamSpec<Rules>>(partial(x));  // A reduce-scatter over `tensor`.
  }

  /// The result as a pending sum, which others may join before it is finished.
  TensorIn<T, PartialSpec<Rules>> partial(const TensorIn<T, BlockInputSpec<Rules>>& x) const {
    using Hidden = InUse<Rules, "batch length mlp">;
    const auto [gate, up] = project_each<Hidden, Hidden>(x, std::tie(gate_, up_));
    if (activation_ == GateActivation::gelu_tanh) return project<PartialSpec<Rules>>(gelu_tanh(gate) * up, down_);
    return project<PartialSpec<Rules>>(detail::swiglu_for_product(gate, up), down_);
  }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("gate_proj", gate_);
    visitor("up_proj", up_);
    visitor("down_proj", down_);
  }

 private:
  GateActivation activation_;
  Linear<Rules, "mlp", "embed"> gate_, up_;
  Linear<Rules, "embed", "mlp"> down_;
};

}  // namespace tessera
