#pragma once
// Multi-head latent attention (MLA), with its compressed KV cache.

#include <cmath>
#include <cstdint>
#include <optional>

#include "tessera/nn/self_attention.hpp"

namespace tessera {

/// What a `LatentAttention` is built from. The sizes that start at 0 must be set.
struct LatentAttentionOptions {
  std::int64_t width = 0;                     ///< The hidden size.
  std::int64_t heads = 0;                     ///< The number of query heads, and of key and value heads.
  std::optional<std::int64_t> q_lora_rank{};  ///< The queries' latent width. Without it, they are projected directly.
  std::int64_t kv_lora_rank = 0;              ///< The width of the latent that keys and values are projected from.
  std::int64_t nope_dim = 0;                  ///< The part of a query or key head that is not rotated.
  std::int64_t rope_dim = 0;                  ///< The rotated part of a head. All heads share that of the keys.
  std::int64_t value_dim = 0;                 ///< The width of a value head.
  RopeConfig rope{};                          ///< The frequencies of the rotated part.
  bool rope_interleaved = true;               ///< As `RopeOptions::interleaved`.
  float score_gain = 1;                       ///< Multiplies the usual `1 / sqrt(nope_dim + rope_dim)`.
  LinearOptions linear{};                     ///< The bias is for `q_a_proj`, `kv_a_proj_with_mqa` and `o_proj`.
};

/// DeepSeek's multi-head latent attention.
///
/// It projects down on the residual stream, so each rank does only its own positions, and gathers the narrow latents.
/// The KV cache keeps only those latents and the shared rotated key, unless a recipe quantizes `kv_b_proj`.
template <Real T, class Rules = DefaultRules>
class LatentAttention {
 public:
  using InputSpec = StreamSpec<Rules>;  ///< It takes the stream as it lies.

  /// Throws `LayoutError` unless `tensor` divides the heads.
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

  /// The block's output, to be added to the stream. It sets the options' `scale` itself.
  TensorIn<T, StreamSpec<Rules>> operator()(const TensorIn<T, InputSpec>& x, AttentionOptions options = {}) const {
    const std::int64_t nope = sizes_.nope_dim;
    const std::int64_t rope = sizes_.rope_dim;
    const auto [q, down] = queries_and_latents(x);
    const Heads plain_q = slice<"head_dim">(q, 0, nope);
    const Heads rotated_q = rotary_(slice<"head_dim">(q, nope, rope), options);

    const auto latent =
        reshard<Shared<Rules, "batch length kv_lora">>(kv_norm_(slice<"kv_lora">(down, 0, sizes_.kv_lora_rank)));
    const auto shared_key = reshard<Shared<Rules, "batch length head_dim">>(
        rename<"kv_lora", "head_dim">(slice<"kv_lora">(down, sizes_.kv_lora_rank, rope)));
    options.scale = sizes_.score_gain / std::sqrt(static_cast<float>(nope + rope));
    // A recipe quantizes the up-projection's product, which attending to the latents would never form.
    if (options.cache != nullptr && !kv_up_.weight.recipe().quantizes())
      return project<StreamSpec<Rules>>(attend_to_latents(plain_q, rotated_q, latent, shared_key, options), o_);

    const Heads kv = project<HeadSpec>(latent, kv_up_);
    const Heads k =
        concatenate<"head_dim">(slice<"head_dim">(kv, 0, nope), rotary_(as_heads(shared_key, sizes_.heads), options));
    const auto keys = at_all_positions(k);
    const auto values = at_all_positions(slice<"head_dim">(kv, nope, sizes_.value_dim));
    return project<StreamSpec<Rules>>(attention(concatenate<"head_dim">(plain_q, rotated_q), keys, values, options),
                                      o_);
  }

  /// Names its parameters as Hugging Face's files do.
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

  using DownSpec = OnStream<Rules, "batch length kv_lora">;
  using Latent = TensorIn<T, Shared<Rules, "batch length kv_lora">>;
  using SharedKey = TensorIn<T, Shared<Rules, "batch length head_dim">>;
  using UpSpec = Shared<Rules, "heads head_dim kv_lora">;

  /// The two parts of `kv_up_`, unquantized.
  struct UpProjections {
    TensorIn<T, UpSpec> keys, values;
  };

  static constexpr float latent_epsilon = 1e-6F;  // In transformers, whatever the config says.

  struct QueryLora {
    Linear<Rules, "q_lora", "embed"> down;
    RmsNorm<Rules, "q_lora"> norm;
    Linear<Rules, "heads head_dim", "q_lora"> up;
  };

  LinearOptions unbiased() const { return {.deviation = sizes_.linear.deviation, .recipe = sizes_.linear.recipe}; }

  std::pair<Heads, TensorIn<T, DownSpec>> queries_and_latents(const TensorIn<T, InputSpec>& x) const {
    if (!q_lora_) {
      return {project<HeadSpec>(reshard<BlockInputSpec<Rules>>(x), q_direct_.value()), project<DownSpec>(x, kv_down_)};
    }
    const auto [q_down, down] =
        project_each<OnStream<Rules, "batch length q_lora">, DownSpec>(x, std::tie(q_lora_->down, kv_down_));
    const auto latent = reshard<Shared<Rules, "batch length q_lora">>(q_lora_->norm(q_down));
    return {project<HeadSpec>(latent, q_lora_->up), down};
  }

  static Heads as_heads(const SharedKey& x, std::int64_t heads) {
    return zeros<T, HeadSpec>(x.rank(), {x.shape()[0], x.shape()[1], heads, x.shape()[2]}) + x;
  }

  /// The same attention with the up-projections moved onto the queries and the result. All heads then read one key,
  /// which is also their value.
  Heads attend_to_latents(const Heads& plain_q, const Heads& rotated_q, const Latent& latent,
                          const SharedKey& shared_key, const AttentionOptions& options) const {
    auto& up = options.cache->next<std::optional<UpProjections>>();
    if (!up) {
      const auto whole = reshard<UpSpec>(cast<T>(kv_up_.weight.value()));
      up = UpProjections{slice<"head_dim">(whole, 0, sizes_.nope_dim),
                         slice<"head_dim">(whole, sizes_.nope_dim, sizes_.value_dim)};
    }
    const auto latent_q = einsum<InUse<Rules, "batch length heads kv_lora">>(plain_q, up->keys);
    const Heads q = concatenate<"head_dim">(rename<"kv_lora", "head_dim">(latent_q), rotated_q);
    const std::int64_t shards = q.rank().mesh().size_of(HeadSpec::layout.axes_of("heads"));
    const auto keys = at_all_positions(concatenate<"head_dim">(as_heads(rename<"kv_lora", "head_dim">(latent), shards),
                                                               rotary_(as_heads(shared_key, shards), options)));
    const auto mixed = slice<"head_dim">(attention(q, keys, keys, options), 0, sizes_.kv_lora_rank);
    return einsum<HeadSpec>(rename<"head_dim", "kv_lora">(mixed), up->values);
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
