#pragma once
// What the MoE families' layers share: an MLP that is an MoE layer in some of them, and dense in the others.

#include <optional>

#include "tessera/models/decoder.hpp"
#include "tessera/nn/experts.hpp"

namespace tessera {

/// The options of a shipped model's experts.
inline ExpertsOptions experts_options_of(const DenseConfig& config, const DecoderOptions& options) {
  return {.gather_tokens = options.gather_tokens,
          .dispatch = {.fp8 = options.fp8_dispatch},
          .recompute = options.recompute,
          .linear = linear_of(config, options, config.mlp_bias)};
}

/// A layer's MLP: an MoE layer, or a dense feed-forward block.
template <Real T, class Rules>
class MoeOrDense {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// It is dense if `dense` is set, and otherwise has `experts`.
  MoeOrDense(Rank& rank, const DenseConfig& config, const ExpertsConfig& experts, bool dense,
             const DecoderOptions& options) {
    const ExpertsOptions settings = experts_options_of(config, options);
    if (dense) {
      dense_.emplace(rank, config.hidden_size, config.intermediate_size, settings.linear);
    } else {
      moe_.emplace(rank, config.hidden_size, experts, settings);
    }
  }

  /// The block's output, to be added to the stream.
  Stream operator()(const Stream& x, Pass& pass) const {
    return moe_ ? (*moe_)(x, pass) : dense_.value()(reshard<BlockInputSpec<Rules>>(x));
  }

  /// The router's state, or null if it is dense.
  const RouterState* router() const { return moe_ ? &moe_->router().state() : nullptr; }

  /// Names the parameters of whichever of the two it is.
  void visit(ParameterVisitor& visitor) const { moe_ ? moe_->visit(visitor) : dense_.value().visit(visitor); }

 private:
  std::optional<FeedForward<T, Rules>> dense_;
  std::optional<Experts<T, Rules>> moe_;
};

/// `layer(x, pass)`. A dense layer is recomputed whole. An MoE layer recomputes its attention and its experts itself,
/// so that its router and its exchanges run only once.
template <class Layer, Real T, class Spec>
ShardedTensor<T, Spec> run_sparse_layer(const Layer& layer, const ShardedTensor<T, Spec>& x, Pass& pass) {
  return layer.router() != nullptr ? layer(x, pass) : remat_layer(layer, x, pass);
}

}  // namespace tessera
