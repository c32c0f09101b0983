#pragma once
// Gemma 3's text model.

#include <cmath>
#include <vector>

#include "tessera/models/decoder.hpp"
#include "tessera/models/gemma3/config.hpp"
#include "tessera/nn/feed_forward.hpp"

namespace tessera {

/// One layer: attention and a GeGLU block, each with a norm before it and a norm after it.
template <Real T, class Rules>
class Gemma3Layer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet. `index` selects its window.
  Gemma3Layer(Rank& rank, const Gemma3Config& config, std::int64_t index, const DecoderOptions& options = {})
      : before_attention_(stream_norm_of<Rules>(rank, config.base)),
        after_attention_(stream_norm_of<Rules>(rank, config.base)),
        before_mlp_(stream_norm_of<Rules>(rank, config.base)),
        after_mlp_(stream_norm_of<Rules>(rank, config.base)),
        attention_(rank, attention_of(config, index, options)),
        mlp_(rank, config.base.hidden_size, config.base.intermediate_size, linear_of(config.base, options),
             GateActivation::gelu_tanh) {}

  /// Each of the two blocks costs an all-gather and a reduce-scatter over `tensor`.
  Stream operator()(const Stream& x, const Pass& pass) const {
    using Input = BlockInputSpec<Rules>;
    const Stream h =
        add_residual(x, after_attention_(attention_(reshard<Input>(before_attention_(x)), pass.attention)));
    return add_residual(h, after_mlp_(mlp_(reshard<Input>(before_mlp_(h)))));
  }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", before_attention_);
    visitor("self_attn", attention_);
    visitor("post_attention_layernorm", after_attention_);
    visitor("pre_feedforward_layernorm", before_mlp_);
    visitor("mlp", mlp_);
    visitor("post_feedforward_layernorm", after_mlp_);
  }

 private:
  static SelfAttentionOptions attention_of(const Gemma3Config& config, std::int64_t index,
                                           const DecoderOptions& options) {
    SelfAttentionOptions attention = self_attention_of(config.base, options);
    attention.window = config.base.window_of(index);
    if (attention.window) attention.rope = config.local_rope;
    attention.scale = 1 / std::sqrt(config.score_divisor);
    return attention;
  }

  RmsNorm<Rules, "embed"> before_attention_, after_attention_, before_mlp_, after_mlp_;
  SelfAttention<T, Rules> attention_;
  FeedForward<T, Rules> mlp_;
};

/// A decoder of those layers, whose embeddings are multiplied by the square root of their width.
template <Real T = float, class Rules = DefaultRules>
class Gemma3 : public Decoder<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  Gemma3(Rank& rank, const Gemma3Config& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }
  bool takes_local_rows() const override { return typeid(*this) == typeid(Gemma3); }
  /// Looks the ids up in the embedding, and scales the result.
  Stream embed(const Batch& batch, const Pass& pass) const override {
    return Decoder<T, Rules>::embed(batch, pass) * static_cast<float>(embedding_scale_);
  }
  std::int64_t layer_count() const override { return std::ssize(layers_); }
  /// Layer number `index`, applied to `x`.
  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override {
    return remat_layer(layers_.at(index), x, pass);
  }

 private:
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }

  T embedding_scale_;  // transformers rounds it to the compute type too.
  std::vector<Gemma3Layer<T, Rules>> layers_;
};

template <Real T, class Rules>
Gemma3<T, Rules>::Gemma3(Rank& rank, const Gemma3Config& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options),
      embedding_scale_(std::sqrt(static_cast<float>(config.base.hidden_size))) {
  for (std::int64_t i = 0; i < config.base.layers; ++i) layers_.emplace_back(rank, config, i, options);
}

extern template class Gemma3<float>;
extern template class Gemma3<bfloat16>;
extern template class Gemma3<float, AutoRules<>>;
extern template class Gemma3<bfloat16, AutoRules<>>;

}  // namespace tessera
