#pragma once
// DeepSeek-V2 and V3: latent attention, leading dense layers, routed and shared experts, and multi-token prediction.

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "tessera/models/deepseek/config.hpp"
#include "tessera/models/sparse_layer.hpp"
#include "tessera/nn/latent_attention.hpp"

namespace tessera {
namespace detail {

/// The batch `depth` tokens further on. Positions whose target lies beyond their row or document are not scored.
TokenBatch shifted(const TokenBatch& batch, std::int64_t depth);

}  // namespace detail

/// The `deepseek_v2` and `deepseek_v3` families.
template <Real T = float, class Rules = DefaultRules>
class DeepSeek : public Decoder<T, Rules> {
 public:
  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  DeepSeek(Rank& rank, const DeepSeekConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }

  /// Also names the prediction modules, as further layers.
  void visit(ParameterVisitor& visitor) const override;

 private:
  using Layer = SparseLayer<T, Rules, LatentAttention<T, Rules>>;
  using Scalar = LanguageModel::Scalar;

  /// Predicts one token further than the module or the model before it. It shares the embedding and the head.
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

  Layer make_layer(const DeepSeekConfig& config, bool dense);
  void run_layers(std::vector<Lane<T, Rules>>& lanes) const override { run_interleaved(layers_, lanes); }
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }
  std::optional<Scalar> extra_loss(Lane<T, Rules>& lane, const TokenBatch& whole) const override;

  std::vector<Layer> layers_;
  std::vector<Predictor> predictors_;
};

template <Real T, class Rules>
DeepSeek<T, Rules>::DeepSeek(Rank& rank, const DeepSeekConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options) {
  const DenseConfig& base = config.base;
  for (std::int64_t i = 0; i < base.layers; ++i) layers_.push_back(make_layer(config, i < config.dense_layers));
  const auto norm = [&] { return RmsNorm<Rules, "embed">(rank, base.hidden_size, base.norm_epsilon); };
  for (std::int64_t i = 0; options.prediction_weight > 0 && i < config.prediction_depth; ++i) {
    predictors_.push_back({norm(),
                           norm(),
                           norm(),
                           {rank, {base.hidden_size}, {2 * base.hidden_size}, linear_of(base, options)},
                           make_layer(config, false)});
  }
}

template <Real T, class Rules>
auto DeepSeek<T, Rules>::make_layer(const DeepSeekConfig& config, bool dense) -> Layer {
  const LatentAttentionOptions attention{.width = config.base.hidden_size,
                                         .heads = config.base.heads,
                                         .q_lora_rank = config.q_lora_rank,
                                         .kv_lora_rank = config.kv_lora_rank,
                                         .nope_dim = config.nope_dim,
                                         .rope_dim = config.rope_dim,
                                         .value_dim = config.value_dim,
                                         .rope = config.base.rope,
                                         .rope_interleaved = config.rope_interleaved,
                                         .score_gain = config.score_gain,
                                         .linear = linear_of(config.base, this->options(), config.base.attention_bias)};
  Rank& rank = this->rank();
  Layer layer(rank, {rank, attention}, config.base, dense ? std::nullopt : std::optional(config.experts),
              this->options());
  if (const auto& experts = layer.experts()) this->watch(experts->router().state());
  return layer;
}

template <Real T, class Rules>
void DeepSeek<T, Rules>::visit(ParameterVisitor& visitor) const {
  Decoder<T, Rules>::visit(visitor);
  for (std::size_t i = 0; i < predictors_.size(); ++i) {
    const std::string path = "model.layers." + std::to_string(layers_.size() + i);
    visitor(path, predictors_[i]);
    // The released checkpoints store the shared tables again under these names.
    visitor(path + ".embed_tokens", this->embedding());
    visitor(path + ".shared_head.head", this->head());
  }
}

template <Real T, class Rules>
auto DeepSeek<T, Rules>::extra_loss(Lane<T, Rules>& lane, const TokenBatch& whole) const -> std::optional<Scalar> {
  std::optional<Scalar> total;
  std::int64_t depth = 0;
  std::int64_t targets = 0;
  auto state = lane.x;
  for (const Predictor& predictor : predictors_) {
    const TokenBatch ahead = detail::shifted(lane.batch, ++depth);
    // Other rules may split the stream's width, which auto mode then gathers.
    const ShardedTensor<T, Auto> tokens = predictor.token_norm(this->embed(ahead));
    const auto joined = rename<"embed", "joined">(concatenate<"embed">(tokens, predictor.state_norm(state)));
    state = predictor.layer.start(project<StreamSpec<Rules>>(joined, predictor.join, lane.pass.recipe), lane.pass)()();
    detail::add_term(total, this->score(predictor.output_norm(state), ahead));
    targets += detail::shifted(whole, depth).counted_targets();
  }
  if (!total) return std::nullopt;
  return *total * (this->options().prediction_weight / static_cast<float>(std::max<std::int64_t>(targets, 1)));
}

extern template class DeepSeek<float>;
extern template class DeepSeek<bfloat16>;
extern template class DeepSeek<float, AutoRules<>>;
extern template class DeepSeek<bfloat16, AutoRules<>>;

}  // namespace tessera
