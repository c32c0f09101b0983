#pragma once
// GPT-2: learned positions, LayerNorm, GELU and a tied head. `DecoderBase` adds losses, logits and the KV cache.

#include <string>
#include <tessera/models/decoder_base.hpp>
#include <tessera/nn/self_attention.hpp>
#include <tessera/nn/token_table.hpp>
#include <tessera/tensor.hpp>
#include <vector>

#include "config.hpp"

namespace gpt2 {

using namespace tessera;

/// Only a training pass has random keys. The masks are the same on any mesh, and under recomputation.
template <class Tensor>
Tensor drop(const Tensor& x, float rate, const Pass& pass, const char* place, std::int64_t layer = 0) {
  return pass.random ? dropout(x, rate, pass.random->key(place, layer)) : x;
}

template <Real T, class Rules>
class Block {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;

  Block(Rank& rank, const Config& config, std::int64_t index, const LinearOptions& linear)
      : index_(index),
        dropout_(config.residual_dropout),
        ln_1_(rank, config.width, config.norm_epsilon),
        ln_2_(rank, config.width, config.norm_epsilon),
        attention_(rank, {.width = config.width,
                          .heads = config.heads,
                          .kv_heads = config.heads,
                          .head_dim = config.width / config.heads,
                          .linear = linear,
                          .rotary_dim = 0}),
        up_(rank, {config.mlp_width}, {config.width}, linear),
        down_(rank, {config.width}, {config.mlp_width}, linear) {}

  Stream operator()(Stream x, const Pass& pass) const {
    x = x + drop(attention_(reshard<BlockInputSpec<Rules>>(ln_1_(x)), pass.attention), dropout_, pass, "attn", index_);
    const auto hidden = project<InUse<Rules, "batch length mlp">>(reshard<BlockInputSpec<Rules>>(ln_2_(x)), up_);
    return x + drop(project<StreamSpec<Rules>>(gelu_tanh(hidden), down_), dropout_, pass, "mlp", index_);
  }

  void visit(ParameterVisitor& visitor) const {
    visitor("ln_1", ln_1_);
    visitor("attn", attention_);
    visitor("ln_2", ln_2_);
    visitor("mlp.c_fc", up_);
    visitor("mlp.c_proj", down_);
  }

 private:
  std::int64_t index_;
  float dropout_;
  LayerNorm<Rules, "embed"> ln_1_, ln_2_;
  SelfAttention<T, Rules> attention_;
  Linear<Rules, "mlp", "embed"> up_;
  Linear<Rules, "embed", "mlp"> down_;
};

template <Real T, class Rules = DefaultRules>
class Model : public DecoderBase<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;

  Model(Rank& rank, const Config& config, const DecoderOptions& options = {})
      : DecoderBase<T, Rules>(rank, options),
        config_(config),
        wte_(rank, config.vocab_size, config.width, config.init_std),
        wpe_(rank, config.positions, config.width, config.init_std),
        ln_f_(rank, config.width, config.norm_epsilon) {
    const LinearOptions linear{.bias = true, .deviation = config.init_std, .recipe = options.recipe};
    for (std::int64_t i = 0; i < config.layers; ++i) blocks_.emplace_back(rank, config, i, linear);
  }

  void visit(ParameterVisitor& visitor) const override {
    visitor("transformer.wte", wte_);
    visitor("transformer.wpe", wpe_);
    visitor("transformer.h", blocks_);
    visitor("transformer.ln_f", ln_f_);
    visitor("lm_head", wte_);  // Naming a parameter twice ties it.
  }

  bool uses_cache() const override { return true; }

 private:
  Stream embed(const Batch& batch, const Pass& pass) const override {
    if (const std::int64_t length = pass.first_position() + batch.length(); length > config_.positions) {
      throw InputError("this GPT-2 has " + std::to_string(config_.positions) + " positions, and a row has " +
                       std::to_string(length) + " tokens. Use shorter rows.");
    }
    using Ids = InUse<Rules, "batch length">;
    const auto tokens = lookup<T>(wte_.weight(), batch.ids<Ids>());
    const auto positions = lookup<T>(wpe_.weight(), batch.positions<Ids>(pass.first_position()));
    return drop(reshard<StreamSpec<Rules>>(tokens + positions), config_.embedding_dropout, pass, "embedding");
  }

  std::int64_t layer_count() const override { return std::ssize(blocks_); }

  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override {
    return remat_layer(blocks_[index], x, pass);
  }

  ModelOutput head(const Stream& x, const Batch& batch) const override {
    return {batch, reshard<BlockInputSpec<Rules>>(ln_f_(x)), wte_.weight()};
  }

  Config config_;
  TokenTable<Rules> wte_, wpe_;
  std::vector<Block<T, Rules>> blocks_;
  LayerNorm<Rules, "embed"> ln_f_;
};

}  // namespace gpt2
