#pragma once
// Qwen3, Qwen2, Llama and Mistral, which differ only in QK-norm, biases and sliding windows.

#include <vector>

#include "tessera/models/decoder.hpp"
#include "tessera/nn/feed_forward.hpp"

namespace tessera {

/// One layer: attention and a feed-forward block, each added to the residual stream.
template <Real T, class Rules>
class DenseLayer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet. `index` selects its window.
  DenseLayer(Rank& rank, const DenseConfig& config, const DecoderOptions& options = {}, std::int64_t index = 0)
      : attention_norm_(stream_norm_of<Rules>(rank, config)),
        mlp_norm_(stream_norm_of<Rules>(rank, config)),
        attention_(rank, attention_of(config, options, index)),
        mlp_(rank, config.hidden_size, config.intermediate_size, linear_of(config, options, config.mlp_bias)) {}

  /// Each of the two blocks costs an all-gather and a reduce-scatter over `tensor`.
  Stream operator()(const Stream& x, const Pass& pass) const {
    const Stream h = add_residual(x, attention_(reshard<BlockInputSpec<Rules>>(attention_norm_(x)), pass.attention));
    return add_residual(h, mlp_(reshard<BlockInputSpec<Rules>>(mlp_norm_(h))));
  }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", attention_norm_);
    visitor("self_attn", attention_);
    visitor("post_attention_layernorm", mlp_norm_);
    visitor("mlp", mlp_);
  }

 private:
  static SelfAttentionOptions attention_of(const DenseConfig& config, const DecoderOptions& options,
                                           std::int64_t index) {
    SelfAttentionOptions attention = self_attention_of(config, options);
    attention.window = config.window_of(index);
    return attention;
  }

  RmsNorm<Rules, "embed"> attention_norm_, mlp_norm_;
  SelfAttention<T, Rules> attention_;
  FeedForward<T, Rules> mlp_;
};

/// A decoder of dense layers.
template <Real T, class Rules = DefaultRules>
class DenseModel : public Decoder<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  DenseModel(Rank& rank, const DenseConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }
  bool takes_local_rows() const override { return typeid(*this) == typeid(DenseModel); }
  std::int64_t layer_count() const override { return std::ssize(layers_); }
  /// Layer number `index`, applied to `x`.
  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override {
    return remat_layer(layers_.at(index), x, pass);
  }

 private:
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }

  std::vector<DenseLayer<T, Rules>> layers_;
};

template <Real T, class Rules>
DenseModel<T, Rules>::DenseModel(Rank& rank, const DenseConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config, options) {
  for (std::int64_t i = 0; i < config.layers; ++i) layers_.emplace_back(rank, config, options, i);
}

/// The config says which family a `DenseModel` is of.
template <Real T = float, class Rules = DefaultRules>
using Qwen3 = DenseModel<T, Rules>;
/// The same class as `Qwen3`, for a config without `qk_norm`.
template <Real T = float, class Rules = DefaultRules>
using Llama = DenseModel<T, Rules>;

extern template class DenseModel<float>;
extern template class DenseModel<bfloat16>;
extern template class DenseModel<float, AutoRules<>>;
extern template class DenseModel<bfloat16, AutoRules<>>;

}  // namespace tessera
