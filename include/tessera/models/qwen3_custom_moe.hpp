#pragma once
// MaxText's custom Qwen3 MoE. Attention writes to a narrower latent space, the experts work there, and only their
// output, projected up, is added to the residual stream.

#include <optional>
#include <vector>

#include "tessera/models/qwen3_custom_moe/config.hpp"
#include "tessera/models/sparse_layer.hpp"

namespace tessera {

/// One layer: `x + up(experts(latent_norm(attention(norm(x)))))`.
template <Real T, class Rules>
class LatentExpertsLayer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// It has no up-projection if the latent space is as wide as the stream.
  LatentExpertsLayer(Rank& rank, const Qwen3CustomMoeConfig& config, const DecoderOptions& options)
      : attention_norm_(rank, config.base.hidden_size, config.base.norm_epsilon),
        latent_norm_(rank, config.latent_size, config.base.norm_epsilon),
        attention_(rank, attention_of(config, options)),
        experts_(rank, config.latent_size, config.experts, experts_options_of(config.base, options)) {
    if (config.latent_size == config.base.hidden_size) return;
    up_.emplace(rank, Shape{config.base.hidden_size}, Shape{config.latent_size}, linear_of(config.base, options));
  }

  /// The stream after the layer.
  Stream operator()(const Stream& x, Pass& pass) const {
    const auto attend = [this, options = pass.attention](const Stream& in) -> Stream {
      return latent_norm_(attention_(reshard<BlockInputSpec<Rules>>(attention_norm_(in)), options));
    };
    const Stream latent = experts_(remat_if(pass.recompute, attend, x), pass);
    return x + (up_ ? project<StreamSpec<Rules>>(rename<"embed", "latent">(latent), *up_) : latent);
  }

  /// The MoE layer, whose router the model watches.
  const Experts<T, Rules>& experts() const { return experts_; }

  /// Names its parameters as in Qwen3-MoE, with `latent_norm` and `layer_up_projection` besides.
  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", attention_norm_);
    visitor("self_attn", attention_);
    visitor("latent_norm", latent_norm_);
    visitor("mlp", experts_);
    visitor("layer_up_projection", up_);
  }

 private:
  static SelfAttentionOptions attention_of(const Qwen3CustomMoeConfig& config, const DecoderOptions& decoder) {
    SelfAttentionOptions options = self_attention_of(config.base, decoder);
    options.output_width = config.latent_size;
    return options;
  }

  // The latent values lie as the stream does, so their width is called `embed` until they are projected up.
  RmsNorm<Rules, "embed"> attention_norm_, latent_norm_;
  SelfAttention<T, Rules> attention_;
  Experts<T, Rules> experts_;
  std::optional<Linear<Rules, "embed", "latent">> up_;
};

/// The `qwen3_custom_moe` family.
template <Real T = float, class Rules = DefaultRules>
class Qwen3CustomMoe : public Decoder<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  Qwen3CustomMoe(Rank& rank, const Qwen3CustomMoeConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }
  bool takes_local_rows() const override { return typeid(*this) == typeid(Qwen3CustomMoe); }
  std::int64_t layer_count() const override { return std::ssize(layers_); }
  /// Layer number `index`, applied to `x`.
  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override { return layers_.at(index)(x, pass); }

 private:
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }

  std::vector<LatentExpertsLayer<T, Rules>> layers_;
};

template <Real T, class Rules>
Qwen3CustomMoe<T, Rules>::Qwen3CustomMoe(Rank& rank, const Qwen3CustomMoeConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options) {
  for (std::int64_t i = 0; i < config.base.layers; ++i) {
    this->watch(layers_.emplace_back(rank, config, options).experts().router().state());
  }
}

extern template class Qwen3CustomMoe<float>;
extern template class Qwen3CustomMoe<bfloat16>;
extern template class Qwen3CustomMoe<float, AutoRules<>>;
extern template class Qwen3CustomMoe<bfloat16, AutoRules<>>;

}  // namespace tessera
