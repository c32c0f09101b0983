#pragma once
// DeepSeek-V2 and V3: MLA, leading dense layers, routed and shared experts, and multi-token prediction (MTP).

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "tessera/models/deepseek/config.hpp"
#include "tessera/models/sparse_layer.hpp"
#include "tessera/nn/latent_attention.hpp"

namespace tessera {

/// The options of a DeepSeek layer's attention.
inline LatentAttentionOptions latent_attention_of(const DeepSeekConfig& config, const DecoderOptions& options = {}) {
  return {.width = config.base.hidden_size,
          .heads = config.base.heads,
          .q_lora_rank = config.q_lora_rank,
          .kv_lora_rank = config.kv_lora_rank,
          .nope_dim = config.nope_dim,
          .rope_dim = config.rope_dim,
          .value_dim = config.value_dim,
          .rope = config.base.rope,
          .rope_interleaved = config.rope_interleaved,
          .score_gain = config.score_gain,
          .linear = linear_of(config.base, options, config.base.attention_bias)};
}

/// One layer: MLA, and an MoE layer with shared experts, or in the leading layers a dense MLP.
template <Real T, class Rules>
class DeepSeekLayer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// A `dense` layer has no experts.
  DeepSeekLayer(Rank& rank, const DeepSeekConfig& config, bool dense, const DecoderOptions& options)
      : attention_norm_(stream_norm_of<Rules>(rank, config.base)),
        attention_(rank, latent_attention_of(config, options)),
        moe_norm_(stream_norm_of<Rules>(rank, config.base)),
        moe_(rank, config.base, config.experts, dense, options) {}

  /// `h = x + attention(norm(x))`, and then `h + moe(norm(h))`.
  Stream operator()(const Stream& x, Pass& pass) const {
    const auto attend = [this, options = pass.attention](const Stream& in) {
      return attention_(attention_norm_(in), options);
    };
    const Stream h = add_residual(x, remat_if(pass.recompute, attend, x));
    return add_residual(h, moe_(moe_norm_(h), pass));
  }

  /// The router's state, or null in a dense layer.
  const RouterState* router() const { return moe_.router(); }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", attention_norm_);
    visitor("self_attn", attention_);
    visitor("post_attention_layernorm", moe_norm_);
    visitor("mlp", moe_);
  }

 private:
  RmsNorm<Rules, "embed"> attention_norm_;
  LatentAttention<T, Rules> attention_;
  RmsNorm<Rules, "embed"> moe_norm_;
  MoeOrDense<T, Rules> moe_;
};

/// The `deepseek_v2` and `deepseek_v3` families.
template <Real T = float, class Rules = DefaultRules>
class DeepSeek : public Decoder<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  DeepSeek(Rank& rank, const DeepSeekConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }
  bool takes_local_rows() const override { return typeid(*this) == typeid(DeepSeek); }
  std::int64_t layer_count() const override { return std::ssize(layers_); }
  /// Layer number `index`, applied to `x`.
  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override {
    return run_sparse_layer(layers_.at(index), x, pass);
  }

  /// Also names the prediction modules, as further layers.
  void visit(ParameterVisitor& visitor) const override;

 private:
  using Layer = DeepSeekLayer<T, Rules>;
  using Scalar = LanguageModel::Scalar;

  /// An MTP module predicts one token further than what comes before it. It shares the embedding and the head.
  struct Predictor {
    RmsNorm<Rules, "embed"> token_norm, state_norm, output_norm;
    Linear<Rules, "embed", "joined"> join;
    Layer layer;

    void visit(ParameterVisitor& visitor) const {
      visitor("enorm", token_norm);
      visitor("hnorm", state_norm);
      visitor("eh_proj", join);
      layer.visit(visitor);
      visitor("shared_head.norm", output_norm);
    }
  };

  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }
  std::optional<Scalar> extra_loss(const Stream& x, const Batch& batch, Pass& pass) const override;

  std::vector<Layer> layers_;
  std::vector<Predictor> predictors_;
};

template <Real T, class Rules>
DeepSeek<T, Rules>::DeepSeek(Rank& rank, const DeepSeekConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options) {
  const DenseConfig& base = config.base;
  const auto make_layer = [&](bool dense) {
    Layer made(rank, config, dense, options);
    if (made.router() != nullptr) this->watch(*made.router());
    return made;
  };
  for (std::int64_t i = 0; i < base.layers; ++i) layers_.push_back(make_layer(i < config.dense_layers));
  const auto norm = [&] { return RmsNorm<Rules, "embed">(rank, base.hidden_size, base.norm_epsilon); };
  for (std::int64_t i = 0; options.prediction_weight > 0 && i < config.prediction_depth; ++i) {
    predictors_.push_back({norm(),
                           norm(),
                           norm(),
                           {rank, {base.hidden_size}, {2 * base.hidden_size}, linear_of(base, options)},
                           make_layer(/*dense=*/false)});
  }
}

template <Real T, class Rules>
void DeepSeek<T, Rules>::visit(ParameterVisitor& visitor) const {
  Decoder<T, Rules>::visit(visitor);
  for (std::size_t i = 0; i < predictors_.size(); ++i) {
    const std::string path = "model.layers." + std::to_string(layers_.size() + i);
    visitor(path, predictors_[i]);
    // The released checkpoints store the shared tables again under these names.
    visitor(path + ".embed_tokens", this->embedding());
    visitor(path + ".shared_head.head", this->lm_head());
  }
}

template <Real T, class Rules>
auto DeepSeek<T, Rules>::extra_loss(const Stream& x, const Batch& batch, Pass& pass) const -> std::optional<Scalar> {
  if (predictors_.empty() || !batch.has_targets()) return std::nullopt;
  std::optional<Scalar> total;
  std::int64_t depth = 0;
  double weight = 0;
  Stream state = x;
  for (const Predictor& predictor : predictors_) {
    const Batch ahead = batch.shifted(++depth);
    // Other rules may split the stream's width, which auto mode then gathers.
    const ShardedTensor<T, Auto> tokens = predictor.token_norm(this->embed(ahead, pass));
    const auto joined = rename<"embed", "joined">(concatenate<"embed">(tokens, predictor.state_norm(state)));
    state = predictor.layer(project<StreamSpec<Rules>>(joined, predictor.join), pass);
    detail::add_term(total, this->output_of(predictor.output_norm(state), ahead).cross_entropy());
    weight += ahead.whole().total_weight();
  }
  return total.value() * (this->options().prediction_weight / static_cast<float>(weight > 0 ? weight : 1));
}

extern template class DeepSeek<float>;
extern template class DeepSeek<bfloat16>;
extern template class DeepSeek<float, AutoRules<>>;
extern template class DeepSeek<bfloat16, AutoRules<>>;

}  // namespace tessera
