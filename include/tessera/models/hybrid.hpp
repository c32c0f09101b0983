#pragma once
// Qwen3-Next and Qwen3.5: most layers mix positions with a gated delta net, and the others with gated attention. Norms
// are zero-centred, and experts come with a gated shared one.

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "tessera/models/hybrid/config.hpp"
#include "tessera/models/sparse_layer.hpp"
#include "tessera/nn/gated_delta_net.hpp"

namespace tessera {

/// A layer's token mixer: gated attention, or a gated delta net.
template <Real T, class Rules>
class HybridMixer {
 public:
  using InputSpec = BlockInputSpec<Rules>;  ///< What the stream must be resharded to first.

  /// Gated attention or a gated delta net, as `kind` says.
  HybridMixer(Rank& rank, const HybridConfig& config, HybridConfig::Mixer kind, const DecoderOptions& options) {
    SelfAttentionOptions attention = self_attention_of(config.base, options);
    if (kind == HybridConfig::Mixer::attention) {
      attention.rotary_dim = config.rotary_dim;
      attention.gated = true;
      attention_.emplace(rank, attention);
    } else {
      attention.linear.bias = false;
      delta_net_.emplace(rank, GatedDeltaNetOptions{config.base.hidden_size, config.delta_net, config.base.norm_epsilon,
                                                    attention.linear});
    }
  }

  /// The block's output, to be added to the stream.
  TensorIn<T, StreamSpec<Rules>> operator()(const TensorIn<T, InputSpec>& x, const AttentionOptions& options) const {
    return attention_ ? (*attention_)(x, options) : delta_net_.value()(x, options);
  }

  /// Its name within the layer.
  std::string_view name() const { return attention_ ? "self_attn" : "linear_attn"; }

  /// Names the parameters of whichever of the two it is.
  void visit(ParameterVisitor& visitor) const {
    attention_ ? attention_->visit(visitor) : delta_net_.value().visit(visitor);
  }

 private:
  std::optional<SelfAttention<T, Rules>> attention_;
  std::optional<GatedDeltaNet<T, Rules>> delta_net_;
};

/// One layer: a token mixer, and an MoE layer or a dense MLP.
template <Real T, class Rules>
class HybridLayer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// Layer number `index` of the model that `config` describes.
  HybridLayer(Rank& rank, const HybridConfig& config, std::int64_t index, const DecoderOptions& options)
      : mixer_norm_(stream_norm_of<Rules>(rank, config.base)),
        mixer_(rank, config, config.mixer_of(index), options),
        moe_norm_(stream_norm_of<Rules>(rank, config.base)),
        moe_(rank, config.base, config.experts, std::ranges::count(config.dense_layers, index) > 0, options) {}

  /// `h = x + mixer(norm(x))`, and then `h + moe(norm(h))`.
  Stream operator()(const Stream& x, Pass& pass) const {
    const auto mix = [this, options = pass.attention](const Stream& in) {
      return mixer_(reshard<BlockInputSpec<Rules>>(mixer_norm_(in)), options);
    };
    const Stream h = add_residual(x, remat_if(pass.recompute, mix, x));
    return add_residual(h, moe_(moe_norm_(h), pass));
  }

  /// The router's state, or null in a dense layer.
  const RouterState* router() const { return moe_.router(); }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", mixer_norm_);
    visitor(mixer_.name(), mixer_);
    visitor("post_attention_layernorm", moe_norm_);
    visitor("mlp", moe_);
  }

 private:
  RmsNorm<Rules, "embed"> mixer_norm_;
  HybridMixer<T, Rules> mixer_;
  RmsNorm<Rules, "embed"> moe_norm_;
  MoeOrDense<T, Rules> moe_;
};

/// The `qwen3_next`, `qwen3_5` and `qwen3_5_moe` families, for text.
template <Real T = float, class Rules = DefaultRules>
class HybridModel : public Decoder<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  HybridModel(Rank& rank, const HybridConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }
  bool takes_local_rows() const override { return typeid(*this) == typeid(HybridModel); }
  std::int64_t layer_count() const override { return std::ssize(layers_); }
  /// Layer number `index`, applied to `x`.
  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override {
    return run_sparse_layer(layers_.at(index), x, pass);
  }

 private:
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }

  std::vector<HybridLayer<T, Rules>> layers_;
};

template <Real T, class Rules>
HybridModel<T, Rules>::HybridModel(Rank& rank, const HybridConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options) {
  for (std::int64_t i = 0; i < config.base.layers; ++i) {
    if (const RouterState* router = layers_.emplace_back(rank, config, i, options).router()) this->watch(*router);
  }
}

extern template class HybridModel<float>;
extern template class HybridModel<bfloat16>;
extern template class HybridModel<float, AutoRules<>>;
extern template class HybridModel<bfloat16, AutoRules<>>;

}  // namespace tessera
