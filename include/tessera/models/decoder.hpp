#pragma once
// The decoder that the shipped families share: a token embedding, their layers, an RMS norm and an LM head.

#include <cstdint>
#include <optional>

#include "tessera/models/decoder_base.hpp"
#include "tessera/models/dense_config.hpp"
#include "tessera/nn/self_attention.hpp"
#include "tessera/nn/token_table.hpp"

namespace tessera {

/// The options of a shipped model's linear layers.
inline LinearOptions linear_of(const DenseConfig& config, const DecoderOptions& options, bool bias = false) {
  return {bias, config.initializer_range, options.recipe};
}

/// The options of a Qwen3 or Llama layer's attention.
inline SelfAttentionOptions self_attention_of(const DenseConfig& config, const DecoderOptions& options = {}) {
  return {.width = config.hidden_size,
          .heads = config.heads,
          .kv_heads = config.kv_heads,
          .head_dim = config.head_dim,
          .qk_norm_epsilon = config.qk_norm ? std::optional(config.norm_epsilon) : std::nullopt,
          .rope = config.rope,
          .linear = linear_of(config, options, config.attention_bias || config.qkv_bias),
          .zero_centred_norms = config.zero_centred_norms,
          .output_bias = config.qkv_bias ? std::optional(config.attention_bias) : std::nullopt};
}

/// A norm on the residual stream.
template <class Rules>
RmsNorm<Rules, "embed"> stream_norm_of(Rank& rank, const DenseConfig& config) {
  return {rank, config.hidden_size, config.norm_epsilon, config.zero_centred_norms};
}

/// A decoder with Llama's two ends, under Hugging Face's names. A family overrides `layer_count`, `layer` and
/// `visit_layers`. Parameters have no values until they are initialised or loaded.
template <Real T, class Rules>
class Decoder : public DecoderBase<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// Names the embedding, the layers, the last norm and the head.
  void visit(ParameterVisitor& visitor) const override;
  /// Looks the ids up in the embedding.
  Stream embed(const Batch& batch, const Pass& pass) const override;
  /// Applies the last norm.
  ModelOutput head(const Stream& x, const Batch& batch) const override { return output_of(norm_(x), batch); }

 protected:
  /// Makes the embedding, the last norm and the head.
  Decoder(Rank& rank, const DenseConfig& config, const DecoderOptions& options);

  /// Names the layers' parameters, usually under "model.layers".
  virtual void visit_layers(ParameterVisitor& visitor) const = 0;

  /// The table that ids are looked up in.
  const TokenTable<Rules>& embedding() const { return embedding_; }
  /// The table that gives logits. It is the embedding if the config ties them.
  const TokenTable<Rules>& lm_head() const { return lm_head_; }
  /// Pairs hidden states that are already normalised with the LM head.
  ModelOutput output_of(const Stream& normed, const Batch& batch) const {
    return {batch, reshard<BlockInputSpec<Rules>>(normed), lm_head_.weight()};
  }

 private:
  std::optional<std::int64_t> padding_id_;
  TokenTable<Rules> embedding_, lm_head_;
  RmsNorm<Rules, "embed"> norm_;
};

template <Real T, class Rules>
Decoder<T, Rules>::Decoder(Rank& rank, const DenseConfig& config, const DecoderOptions& options)
    : DecoderBase<T, Rules>(rank, options),
      padding_id_(config.padding_id),
      embedding_(rank, config.vocab_size, config.hidden_size, config.initializer_range),
      lm_head_(config.tied_head
                   ? embedding_
                   : TokenTable<Rules>(rank, config.vocab_size, config.hidden_size, config.initializer_range)),
      norm_(stream_norm_of<Rules>(rank, config)) {}

template <Real T, class Rules>
auto Decoder<T, Rules>::embed(const Batch& batch, const Pass& /*pass*/) const -> Stream {
  const auto ids = batch.ids<InUse<Rules, "batch length">>();
  return reshard<StreamSpec<Rules>>(lookup<T>(embedding_.weight(), ids, padding_id_));
}

template <Real T, class Rules>
void Decoder<T, Rules>::visit(ParameterVisitor& visitor) const {
  visitor("model.embed_tokens", embedding_);
  visit_layers(visitor);
  visitor("model.norm", norm_);
  visitor("lm_head", lm_head_);
}

extern template class Decoder<float, DefaultRules>;
extern template class Decoder<bfloat16, DefaultRules>;
extern template class Decoder<float, AutoRules<>>;
extern template class Decoder<bfloat16, AutoRules<>>;

}  // namespace tessera
