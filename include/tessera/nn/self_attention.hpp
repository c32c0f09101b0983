#pragma once
// Multi-head and grouped-query attention (MHA, GQA), with RoPE and QK-norm.

#include <cstdint>
#include <optional>
#include <string>

#include "tessera/nn/block.hpp"
#include "tessera/nn/linear.hpp"
#include "tessera/nn/norm.hpp"
#include "tessera/nn/rotary.hpp"
#include "tessera/tensor/attention.hpp"
#include "tessera/tensor/decoding_cache.hpp"
#include "tessera/tensor/reshape.hpp"

namespace tessera {

/// What a `SelfAttention` is built from. The sizes that start at 0 must be set.
struct SelfAttentionOptions {
  std::int64_t width = 0;                      ///< The hidden size.
  std::int64_t heads = 0;                      ///< The number of query heads: a multiple of `kv_heads`.
  std::int64_t kv_heads = 0;                   ///< The number of key and value heads. Any fits any mesh.
  std::int64_t head_dim = 0;                   ///< The width of a head.
  std::optional<float> qk_norm_epsilon{};      ///< If set, each query and key head is normalised before it is rotated.
  RopeConfig rope{};                           ///< The frequencies of its rotary positions.
  LinearOptions linear{};                      ///< The options of all four projections.
  std::optional<std::int64_t> output_width{};  ///< The output's width, if that is not `width`.
  std::optional<std::int64_t> rotary_dim{};    ///< RoPE turns only so many leading elements of a head. 0 is no RoPE.
  bool zero_centred_norms = false;             ///< The QK-norms multiply by 1 plus their weights.
  bool gated = false;                    ///< Each query comes with a gate, whose sigmoid multiplies its head's output.
  bool causal = true;                    ///< Otherwise a token also attends to later ones, as in an encoder.
  std::optional<std::int64_t> window{};  ///< A sliding window, as `AttentionOptions::window`.
  std::optional<float> soft_cap{};       ///< Bounds the scores, as `AttentionOptions::soft_cap`.
  std::optional<float> scale{};          ///< Multiplies the scores, in place of `1 / sqrt(head_dim)`.
  std::optional<bool> output_bias{};     ///< Whether the output projection has a bias, if not as `linear` says.
};

/// Self-attention with grouped key and value heads.
template <Real T, class Rules = DefaultRules>
class SelfAttention {
 public:
  using InputSpec = BlockInputSpec<Rules>;  ///< What the stream must be resharded to first.

  /// Throws `InputError` unless `tensor` and the key and value heads both divide the heads.
  SelfAttention(Rank& rank, const SelfAttentionOptions& options)
      : options_(options),
        q_(rank, {options.heads, (options.gated ? 2 : 1) * options.head_dim}, {options.width}, options.linear),
        k_(rank, {uneven(options.kv_heads * options.head_dim)}, {options.width}, options.linear),
        v_(rank, {uneven(options.kv_heads * options.head_dim)}, {options.width}, options.linear),
        o_(rank, {options.output_width.value_or(options.width)}, {options.heads, options.head_dim},
           of_output(options)) {
    if (options.kv_heads < 1 || options.heads < 1 || options.heads % options.kv_heads != 0) {
      throw InputError("attention: the " + std::to_string(options.heads) + " heads are no multiple of " +
                       std::to_string(options.kv_heads) + " key and value heads");
    }
    if (options.rotary_dim != 0) rotary_.emplace(rank, options.rope, options.rotary_dim.value_or(options.head_dim));
    if (!options.qk_norm_epsilon) return;
    q_norm_.emplace(rank, options.head_dim, *options.qk_norm_epsilon, options.zero_centred_norms);
    k_norm_.emplace(rank, options.head_dim, *options.qk_norm_epsilon, options.zero_centred_norms);
  }

  /// The block's output, to be added to the stream. It gathers keys and values over `context`.
  TensorIn<T, StreamSpec<Rules>> operator()(const TensorIn<T, InputSpec>& x,
                                            const AttentionOptions& options = {}) const {
    const auto [projected, flat_k, flat_v] = project_each<Heads, Flat, Flat>(x, std::tie(q_, k_, v_));
    const auto q = with_positions(options_.gated ? slice<"head_dim">(projected, 0, options_.head_dim) : projected,
                                  q_norm_, options);
    const auto keys = at_all_positions(with_positions(heads_of(flat_k), k_norm_, options));
    const auto values = at_all_positions(heads_of(flat_v));
    auto mixed = attention(q, keys, values, with_own_settings(options));
    if (options_.gated) mixed = mixed * sigmoid(slice<"head_dim">(projected, options_.head_dim, options_.head_dim));
    return project<StreamSpec<Rules>>(mixed, o_);  // A reduce-scatter over `tensor`.
  }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("q_proj", q_);
    visitor("k_proj", k_);
    visitor("v_proj", v_);
    visitor("o_proj", o_);
    visitor("q_norm", q_norm_);
    visitor("k_norm", k_norm_);
  }

 private:
  using Heads = InUse<Rules, "batch length heads head_dim">;
  // Keys and values are projected flat, so that ranks can share a head without copies of its weights.
  using Flat = InUse<Rules, "batch length kv">;

  static LinearOptions of_output(const SelfAttentionOptions& options) {
    LinearOptions linear = options.linear;
    linear.bias = options.output_bias.value_or(linear.bias);
    return linear;
  }

  auto heads_of(const TensorIn<T, Flat>& x) const {
    return split_heads<"kv", "kv_heads head_dim">(x, options_.kv_heads);
  }

  /// QK-norm and then RoPE, as far as the layer has them.
  template <class Tensor>
  Tensor with_positions(const Tensor& x, const std::optional<RmsNorm<Rules, "head_dim">>& norm,
                        const AttentionOptions& options) const {
    if (!rotary_) return norm ? (*norm)(x) : x;
    return norm ? rotary_->after(*norm, x, options) : (*rotary_)(x, options);
  }

  /// The call's options come from the batch, and the layer's own settings take precedence over them.
  AttentionOptions with_own_settings(AttentionOptions call) const {
    call.causal = call.causal && options_.causal;
    if (options_.window) call.window = options_.window;
    if (options_.soft_cap) call.soft_cap = options_.soft_cap;
    if (options_.scale) call.scale = options_.scale;
    return call;
  }

  /// An all-gather over `context`.
  static auto at_all_positions(const auto& x) {
    return reshard<Shared<Rules, "batch kv_length kv_heads head_dim">>(rename<"length", "kv_length">(x));
  }

  SelfAttentionOptions options_;
  Linear<Rules, "heads head_dim", "embed"> q_;
  Linear<Rules, "kv", "embed"> k_, v_;
  Linear<Rules, "embed", "heads head_dim"> o_;
  std::optional<RmsNorm<Rules, "head_dim">> q_norm_, k_norm_;
  std::optional<Rotary> rotary_;
};

}  // namespace tessera
