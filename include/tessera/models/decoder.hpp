#pragma once
// What the shipped families share: an embedding, layers on a residual stream, a norm and a head.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "tessera/models/decoder_options.hpp"
#include "tessera/models/dense_config.hpp"
#include "tessera/models/language_model.hpp"
#include "tessera/nn/router.hpp"
#include "tessera/nn/self_attention.hpp"
#include "tessera/nn/token_table.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {
namespace detail {

/// Adds without finishing the pending sum that the first term was.
void add_term(std::optional<LanguageModel::Scalar>& total, const LanguageModel::Scalar& term);

}  // namespace detail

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
          .linear = linear_of(config, options, config.attention_bias),
          .zero_centred_norms = config.zero_centred_norms};
}

/// A norm on the residual stream.
template <class Rules>
RmsNorm<Rules, "embed"> stream_norm_of(Rank& rank, const DenseConfig& config) {
  return {rank, config.hidden_size, config.norm_epsilon, config.zero_centred_norms};
}

/// Rows on their way through the layers: a whole batch, or a half of one.
template <Real T, class Rules>
struct Lane {
  TokenBatch batch;                  ///< Its rows, on the host.
  TensorIn<T, StreamSpec<Rules>> x;  ///< The residual stream so far.
  Pass pass;                         ///< What its layers share and report.
};

/// A decoder that computes in `T` and is placed by `Rules`. A family adds its layers. Parameters have Hugging Face's
/// names, and no values until they are initialised or loaded.
template <Real T, class Rules>
class Decoder : public LanguageModel {
 public:
  /// The rank that it was built on.
  Rank& rank() const override { return *rank_; }
  /// Names the embedding, the layers, the last norm and the head.
  void visit(ParameterVisitor& visitor) const override;
  /// Routers do not count this pass.
  Scalar summed_loss(const TokenBatch& batch) const override;
  /// The mean cross-entropy, plus the weighted balance losses and `extra_loss`.
  Scalar training_loss(const TokenBatch& part, const TokenBatch& whole) const override;
  /// The layers run on all positions, and the head only on those that are wanted.
  ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const override {
    return logits_in({}, batch, first_position);
  }
  /// Has an entry for each router that was given to `watch`, in that order.
  std::vector<ExpertLoad> finish_step(bool applied) const override;

 protected:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Activations between the layers.
  using Lanes = std::vector<Lane<T, Rules>>;      ///< One, or two under `batch_split`.

  /// Makes the embedding, the last norm and the head.
  Decoder(Rank& rank, const DenseConfig& config, const DecoderOptions& options);

  /// It serves a family whose layers hand `Pass::attention` to all that looks at positions. That family says so with
  /// `uses_cache`.
  ShardedTensor<float, Auto> logits_with_cache(const TokenBatch& batch, std::int64_t first_position,
                                               DecodingCache& cache) const override {
    return logits_in({.attention = {.cache = &cache}}, batch, first_position);
  }

  /// Takes each lane's `x` through all the layers, in place.
  virtual void run_layers(Lanes& lanes) const = 0;
  /// Names the layers' parameters, usually under "model.layers".
  virtual void visit_layers(ParameterVisitor& visitor) const = 0;
  /// A further term of the training loss, from the last layer's output.
  virtual std::optional<Scalar> extra_loss(Lane<T, Rules>& /*lane*/, const TokenBatch& /*whole*/) const { return {}; }

  /// As given to the constructor.
  const DecoderOptions& options() const { return options_; }
  /// The table that ids are looked up in.
  const TokenTable<Rules>& embedding() const { return embedding_; }
  /// The table that gives logits. It is the embedding if the config ties them.
  const TokenTable<Rules>& head() const { return head_; }
  /// Has `finish_step` report a router's load and move its bias.
  void watch(const RouterState& router) { routers_.push_back(router); }

  /// The stream before the first layer.
  Stream embed(const TokenBatch& batch) const;
  /// The summed cross-entropy of the head's logits for normalised states.
  Scalar score(const Stream& normed, const TokenBatch& batch) const;

 private:
  Lanes forward(const TokenBatch& batch, const Pass& kind, bool may_split) const;
  ShardedTensor<float, Auto> logits_in(const Pass& pass, const TokenBatch& batch, std::int64_t first_position) const;

  auto spread(const TokenBatch& batch, const std::vector<std::int32_t>& ids) const {
    return distribute<InUse<Rules, "batch length">>(*rank_, {uneven(batch.rows), uneven(batch.length)}, ids);
  }

  Balancing balancing() const {
    const Balancing usual = routers_.empty() ? Balancing() : Balancing::from_scratch(routers_[0].bias().has_value());
    return {options_.balance_weight.value_or(usual.weight), options_.bias_rate.value_or(usual.bias_rate)};
  }

  Rank* rank_;
  DecoderOptions options_;
  std::optional<std::int64_t> padding_id_;
  TokenTable<Rules> embedding_, head_;
  RmsNorm<Rules, "embed"> norm_;
  std::vector<RouterState> routers_;
};

template <Real T, class Rules>
Decoder<T, Rules>::Decoder(Rank& rank, const DenseConfig& config, const DecoderOptions& options)
    : rank_(&rank),
      options_(options),
      padding_id_(config.padding_id),
      embedding_(rank, config.vocab_size, config.hidden_size, config.initializer_range),
      head_(config.tied_head
                ? embedding_
                : TokenTable<Rules>(rank, config.vocab_size, config.hidden_size, config.initializer_range)),
      norm_(stream_norm_of<Rules>(rank, config)) {}

template <Real T, class Rules>
auto Decoder<T, Rules>::embed(const TokenBatch& batch) const -> Stream {
  return reshard<StreamSpec<Rules>>(lookup<T>(embedding_.weight(), spread(batch, batch.inputs), padding_id_));
}

template <Real T, class Rules>
auto Decoder<T, Rules>::score(const Stream& normed, const TokenBatch& batch) const -> Scalar {
  return cross_entropy(reshard<BlockInputSpec<Rules>>(normed), head_.weight(), spread(batch, batch.targets));
}

template <Real T, class Rules>
auto Decoder<T, Rules>::forward(const TokenBatch& batch, const Pass& kind, bool may_split) const -> Lanes {
  // With no more rows than ranks, halves would leave ranks idle.
  const int ranks = rank_->mesh().size_of(InUse<Rules, "batch">::layout.splitting());
  const std::int64_t count = may_split && options_.batch_split && !routers_.empty() && batch.rows > ranks ? 2 : 1;
  Lanes lanes;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t first = batch.rows * i / count;
    const TokenBatch part = count == 1 ? batch : batch.slice(first, batch.rows * (i + 1) / count - first);
    lanes.push_back({part, embed(part), kind});
    lanes.back().pass.recipe = options_.explicit_recipe;
    if (!part.has_segments()) continue;
    using Segments = InUse<Rules, "batch kv_length">;
    lanes.back().pass.attention.segments =
        distribute<Segments>(*rank_, {uneven(part.rows), part.length}, part.segments);
  }
  run_layers(lanes);
  return lanes;
}

template <Real T, class Rules>
auto Decoder<T, Rules>::summed_loss(const TokenBatch& batch) const -> Scalar {
  std::optional<Scalar> total;
  for (const auto& lane : forward(batch, {}, true)) detail::add_term(total, score(norm_(lane.x), lane.batch));
  return total.value();
}

template <Real T, class Rules>
auto Decoder<T, Rules>::training_loss(const TokenBatch& part, const TokenBatch& whole) const -> Scalar {
  const auto targets = static_cast<float>(std::max<std::int64_t>(whole.counted_targets(), 1));
  std::optional<Scalar> total;
  for (auto& lane : forward(part, {.training = true, .wants_balance = balancing().weight > 0}, true)) {
    detail::add_term(total, score(norm_(lane.x), lane.batch) / targets);
    if (const auto extra = extra_loss(lane, whole)) detail::add_term(total, *extra);
    const auto terms = static_cast<float>(whole.rows * std::ssize(lane.pass.balance_losses));
    for (const Scalar& balance : lane.pass.balance_losses)
      detail::add_term(total, balance * (balancing().weight / terms));
  }
  return total.value();
}

template <Real T, class Rules>
ShardedTensor<float, Auto> Decoder<T, Rules>::logits_in(const Pass& pass, const TokenBatch& batch,
                                                        std::int64_t first_position) const {
  // The wanted positions may lie on any rank, so auto mode moves them.
  const ShardedTensor<T, Auto> states = reshard<BlockInputSpec<Rules>>(norm_(forward(batch, pass, false)[0].x));
  const auto wanted =
      first_position == 0 ? states : slice<"length">(states, first_position, batch.length - first_position);
  return cast<float>(einsum<"batch length vocab">(wanted, head_.weight()));
}

template <Real T, class Rules>
std::vector<ExpertLoad> Decoder<T, Rules>::finish_step(bool applied) const {
  std::vector<ExpertLoad> loads;
  loads.reserve(routers_.size());
  for (const RouterState& router : routers_) loads.push_back(router.finish_step(applied ? balancing().bias_rate : 0));
  return loads;
}

template <Real T, class Rules>
void Decoder<T, Rules>::visit(ParameterVisitor& visitor) const {
  visitor("model.embed_tokens", embedding_);
  visit_layers(visitor);
  visitor("model.norm", norm_);
  visitor("lm_head", head_);
}

extern template class Decoder<float, DefaultRules>;
extern template class Decoder<bfloat16, DefaultRules>;
extern template class Decoder<float, AutoRules<>>;
extern template class Decoder<bfloat16, AutoRules<>>;

}  // namespace tessera
