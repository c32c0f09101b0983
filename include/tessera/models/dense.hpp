#pragma once
// Qwen3 and Llama, which differ only in whether queries and keys are normalised.

#include <cstdint>
#include <optional>
#include <vector>

#include "tessera/io/dense_config.hpp"
#include "tessera/models/language_model.hpp"
#include "tessera/nn/feed_forward.hpp"
#include "tessera/nn/self_attention.hpp"
#include "tessera/nn/token_table.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {

/// One layer: attention and a feed-forward block, each added to the residual stream.
template <Real T, class Rules>
class DenseLayer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;

  DenseLayer(Rank& rank, const DenseConfig& config)
      : attention_norm_(rank, config.hidden_size, config.norm_epsilon),
        mlp_norm_(rank, config.hidden_size, config.norm_epsilon),
        attention_(rank, {.width = config.hidden_size,
                          .heads = config.heads,
                          .kv_heads = config.kv_heads,
                          .head_dim = config.head_dim,
                          .qk_norm_epsilon = config.qk_norm ? std::optional(config.norm_epsilon) : std::nullopt,
                          .rope = config.rope,
                          .linear = {config.attention_bias, config.initializer_range}}),
        mlp_(rank, config.hidden_size, config.intermediate_size, {config.mlp_bias, config.initializer_range}) {}

  Stream operator()(const Stream& x, const AttentionOptions& options) const {
    const Stream h = x + attention_(reshard<BlockInputSpec<Rules>>(attention_norm_(x)), options);
    return h + mlp_(reshard<BlockInputSpec<Rules>>(mlp_norm_(h)));
  }

  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", attention_norm_);
    visitor("self_attn", attention_);
    visitor("post_attention_layernorm", mlp_norm_);
    visitor("mlp", mlp_);
  }

 private:
  RmsNorm<Rules, "embed"> attention_norm_, mlp_norm_;
  SelfAttention<T, Rules> attention_;
  FeedForward<T, Rules> mlp_;
};

/// A dense decoder that computes in `T` and is placed by `Rules`. Its parameters have Hugging Face's names.
template <Real T, class Rules = DefaultRules>
class DenseModel : public LanguageModel {
 public:
  /// The parameters have no values yet: `initialize` or `load_weights` them. With `recompute`, the backward pass runs
  /// each layer again instead of keeping its activations.
  DenseModel(Rank& rank, const DenseConfig& config, bool recompute = false);

  Rank& rank() const override { return *rank_; }
  void visit(ParameterVisitor& visitor) const override;
  ShardedTensor<float, Auto> summed_loss(const TokenBatch& batch) const override;
  ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const override;

 private:
  using Ids = InUse<Rules, "batch length">;

  TensorIn<std::int32_t, Ids> spread(const TokenBatch& batch, const std::vector<std::int32_t>& ids) const {
    return distribute<Ids>(*rank_, {uneven(batch.rows), uneven(batch.length)}, ids);
  }
  TensorIn<T, BlockInputSpec<Rules>> final_states(const TokenBatch& batch) const;

  Rank* rank_;
  bool recompute_;
  std::optional<std::int64_t> padding_id_;
  TokenTable<Rules> embedding_, head_;
  std::vector<DenseLayer<T, Rules>> layers_;
  RmsNorm<Rules, "embed"> norm_;
};

template <Real T, class Rules>
DenseModel<T, Rules>::DenseModel(Rank& rank, const DenseConfig& config, bool recompute)
    : rank_(&rank),
      recompute_(recompute),
      padding_id_(config.padding_id),
      embedding_(rank, config.vocab_size, config.hidden_size, config.initializer_range),
      head_(config.tied_head
                ? embedding_
                : TokenTable<Rules>(rank, config.vocab_size, config.hidden_size, config.initializer_range)),
      norm_(rank, config.hidden_size, config.norm_epsilon) {
  for (std::int64_t i = 0; i < config.layers; ++i) layers_.emplace_back(rank, config);
}

template <Real T, class Rules>
auto DenseModel<T, Rules>::final_states(const TokenBatch& batch) const -> TensorIn<T, BlockInputSpec<Rules>> {
  AttentionOptions options;
  if (!batch.segments.empty()) {
    using Segments = InUse<Rules, "batch kv_length">;
    options.segments = distribute<Segments>(*rank_, {uneven(batch.rows), batch.length}, batch.segments);
  }
  auto x = reshard<StreamSpec<Rules>>(lookup<T>(embedding_.weight(), spread(batch, batch.inputs), padding_id_));
  for (const auto& layer : layers_) {
    x = recompute_ ? remat([&layer, options](const auto& in) { return layer(in, options); }, x) : layer(x, options);
  }
  return reshard<BlockInputSpec<Rules>>(norm_(x));
}

template <Real T, class Rules>
ShardedTensor<float, Auto> DenseModel<T, Rules>::summed_loss(const TokenBatch& batch) const {
  return cross_entropy(final_states(batch), head_.weight(), spread(batch, batch.targets));
}

template <Real T, class Rules>
ShardedTensor<float, Auto> DenseModel<T, Rules>::logits(const TokenBatch& batch, std::int64_t first_position) const {
  // The wanted positions may lie on any rank, so auto mode moves them.
  const ShardedTensor<T, Auto> states = final_states(batch);
  const auto wanted =
      first_position == 0 ? states : slice<"length">(states, first_position, batch.length - first_position);
  return cast<float>(einsum<"batch length vocab">(wanted, head_.weight()));
}

template <Real T, class Rules>
void DenseModel<T, Rules>::visit(ParameterVisitor& visitor) const {
  visitor("model.embed_tokens", embedding_);
  visitor("model.layers", layers_);
  visitor("model.norm", norm_);
  visitor("lm_head", head_);
}

/// The config says which of the two a `DenseModel` is.
template <Real T = float, class Rules = DefaultRules>
using Qwen3 = DenseModel<T, Rules>;
template <Real T = float, class Rules = DefaultRules>
using Llama = DenseModel<T, Rules>;

extern template class DenseModel<float>;
extern template class DenseModel<bfloat16>;
extern template class DenseModel<float, AutoRules<>>;
extern template class DenseModel<bfloat16, AutoRules<>>;

}  // namespace tessera
