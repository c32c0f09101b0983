#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "tessera/nn/self_attention.hpp"

namespace tessera {

struct LatentAttentionOptions {
  std::int64_t width = 0;  ///< Of the residual stream.
  std::int64_t heads = 0;
  std::optional<std::int64_t> q_lora_rank{};  ///< Without it, queries are projected directly.
  std::int64_t kv_lora_rank = 0;
  std::int64_t nope_dim = 0;  ///< The part of a query or key head that is not rotated.
  std::int64_t rope_dim = 0;  ///< The part that is. The keys' is shared by all heads.
  std::int64_t value_dim = 0;
  RopeConfig rope{};
  bool rope_interleaved = true;
  float score_gain = 1;    ///< Multiplies the usual `1 / sqrt(nope_dim + rope_dim)`.
  LinearOptions linear{};  ///< The bias is for the projections from and to the stream, the direct queries' aside.
};

/// DeepSeek's multi-head latent attention.
///
/// It projects down on the residual stream, so each rank does only its own positions, and gathers the narrow latents.
template <Real T, class Rules = DefaultRules>
class LatentAttention {
 public:
  using InputSpec = StreamSpec<Rules>;

  LatentAttention(Rank& rank, const LatentAttentionOptions& options)
      : sizes_(options),
        kv_down_(rank, {options.kv_lora_rank + options.rope_dim}, {options.width}, options.linear),
        kv_norm_(rank, options.kv_lora_rank, latent_epsilon),
        kv_up_(rank, {options.heads, options.nope_dim + options.value_dim}, {uneven(options.kv_lora_rank)}, unbiased()),
        o_(rank, {options.width}, {options.heads, options.value_dim}, options.linear),
        rotary_(rank, options.rope, options.rope_dim, options.rope_interleaved) {
    const Shape heads{options.heads, options.nope_dim + options.rope_dim};
    if (const auto rank_of_q = options.q_lora_rank) {
      q_lora_.emplace(QueryLora{{rank, {*rank_of_q}, {options.width}, options.linear},
                                {rank, *rank_of_q, latent_epsilon},
                                {rank, heads, {uneven(*rank_of_q)}, unbiased()}});
    } else {
      q_direct_.emplace(rank, heads, Shape{options.width}, unbiased());
    }
  }

  TensorIn<T, StreamSpec<Rules>> operator()(const TensorIn<T, InputSpec>& x, AttentionOptions options = {},
                                            const std::optional<Recipe>& recipe = {}) const {
    const std::int64_t nope = sizes_.nope_dim;
    const std::int64_t rope = sizes_.rope_dim;
    const Heads q = queries(x, recipe);
    const Heads rotated_q =
        concatenate<"head_dim">(slice<"head_dim">(q, 0, nope), rotary_(slice<"head_dim">(q, nope, rope)));

    const auto down = project<OnStream<Rules, "batch length kv_lora">>(x, kv_down_, recipe);
    const auto latent =
        reshard<Shared<Rules, "batch length kv_lora">>(kv_norm_(slice<"kv_lora">(down, 0, sizes_.kv_lora_rank)));
    const auto shared_key = reshard<Shared<Rules, "batch length head_dim">>(
        rename<"kv_lora", "head_dim">(slice<"kv_lora">(down, sizes_.kv_lora_rank, rope)));
    const Heads kv = project<HeadSpec>(latent, kv_up_, recipe);
    const Heads for_each_head =
        zeros<T, HeadSpec>(x.rank(), {q.shape()[0], q.shape()[1], sizes_.heads, rope}) + shared_key;
    const Heads k = concatenate<"head_dim">(slice<"head_dim">(kv, 0, nope), rotary_(for_each_head));

    const auto keys = at_all_positions(k);
    const auto values = at_all_positions(slice<"head_dim">(kv, nope, sizes_.value_dim));
    options.scale = sizes_.score_gain / std::sqrt(static_cast<float>(nope + rope));
    return project<StreamSpec<Rules>>(attention(rotated_q, keys, values, options), o_, recipe);
  }

  void visit(ParameterVisitor& visitor) const {
    visitor("q_proj", q_direct_);
    if (q_lora_) {
      visitor("q_a_proj", q_lora_->down);
      visitor("q_a_layernorm", q_lora_->norm);
      visitor("q_b_proj", q_lora_->up);
    }
    visitor("kv_a_proj_with_mqa", kv_down_);
    visitor("kv_a_layernorm", kv_norm_);
    visitor("kv_b_proj", kv_up_);
    visitor("o_proj", o_);
  }

 private:
  using HeadSpec = InUse<Rules, "batch length heads head_dim">;
  using Heads = TensorIn<T, HeadSpec>;

  static constexpr float latent_epsilon = 1e-6F;  // In transformers, whatever the config says.

  struct QueryLora {
    Linear<Rules, "q_lora", "embed"> down;
    RmsNorm<Rules, "q_lora"> norm;
    Linear<Rules, "heads head_dim", "q_lora"> up;
  };

  LinearOptions unbiased() const { return {.deviation = sizes_.linear.deviation, .recipe = sizes_.linear.recipe}; }

  Heads queries(const TensorIn<T, InputSpec>& x, const std::optional<Recipe>& recipe) const {
    if (!q_lora_) return project<HeadSpec>(reshard<BlockInputSpec<Rules>>(x), q_direct_.value(), recipe);
    const auto latent = q_lora_->norm(project<OnStream<Rules, "batch length q_lora">>(x, q_lora_->down, recipe));
    return project<HeadSpec>(reshard<Shared<Rules, "batch length q_lora">>(latent), q_lora_->up, recipe);
  }

  /// An all-gather over `context`.
  static auto at_all_positions(const Heads& x) {
    return reshard<Shared<Rules, "batch kv_length heads head_dim">>(rename<"length", "kv_length">(x));
  }

  LatentAttentionOptions sizes_;
  std::optional<Linear<Rules, "heads head_dim", "embed">> q_direct_;
  std::optional<QueryLora> q_lora_;
  Linear<Rules, "kv_lora", "embed"> kv_down_;
  RmsNorm<Rules, "kv_lora"> kv_norm_;
  Linear<Rules, "heads head_dim", "kv_lora"> kv_up_;
  Linear<Rules, "embed", "heads head_dim"> o_;
  Rotary rotary_;
};

}  // namespace tessera
