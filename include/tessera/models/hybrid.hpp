#pragma once
// Qwen3-Next and Qwen3.5: most layers mix positions with a gated delta net, and the others with gated attention. Norms
// are zero-centred, and experts come with a gated shared one.

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "tessera/models/hybrid/config.hpp"
#include "tessera/models/sparse_layer.hpp"
#include "tessera/nn/gated_delta_net.hpp"

namespace tessera {

/// What stands in the place of attention in one layer.
template <Real T, class Rules>
class HybridMixer {
 public:
  using InputSpec = BlockInputSpec<Rules>;  ///< What the stream must be resharded to first.

  /// Gated attention or a gated delta net, as `kind` says.
  HybridMixer(Rank& rank, const HybridConfig& config, HybridConfig::Mixer kind, const DecoderOptions& options) {
    SelfAttentionOptions attention = self_attention_of(config.base, options);
    if (kind == HybridConfig::Mixer::attention) {
      attention.rotary_dim = config.rotary_dim;
      attention.gated = true;
      attention_.emplace(rank, attention);
    } else {
      attention.linear.bias = false;
      delta_net_.emplace(rank, GatedDeltaNetOptions{config.base.hidden_size, config.delta_net, config.base.norm_epsilon,
                                                    attention.linear});
    }
  }

  /// The block's output, to be added to the stream.
  TensorIn<T, StreamSpec<Rules>> operator()(const TensorIn<T, InputSpec>& x, const AttentionOptions& options,
                                            const std::optional<Recipe>& recipe) const {
    return attention_ ? (*attention_)(x, options, recipe) : delta_net_.value()(x, options, recipe);
  }

  /// Its name within the layer.
  std::string_view name() const { return attention_ ? "self_attn" : "linear_attn"; }

  /// Names the parameters of whichever of the two it is.
  void visit(ParameterVisitor& visitor) const {
    attention_ ? attention_->visit(visitor) : delta_net_.value().visit(visitor);
  }

 private:
  std::optional<SelfAttention<T, Rules>> attention_;
  std::optional<GatedDeltaNet<T, Rules>> delta_net_;
};

/// The `qwen3_next`, `qwen3_5` and `qwen3_5_moe` families, for text.
template <Real T = float, class Rules = DefaultRules>
class HybridModel : public Decoder<T, Rules> {
 public:
  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  HybridModel(Rank& rank, const HybridConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }

 private:
  void run_layers(std::vector<Lane<T, Rules>>& lanes) const override { run_interleaved(layers_, lanes); }
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }

  std::vector<SparseLayer<T, Rules, HybridMixer<T, Rules>>> layers_;
};

template <Real T, class Rules>
HybridModel<T, Rules>::HybridModel(Rank& rank, const HybridConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options) {
  for (std::int64_t i = 0; i < config.base.layers; ++i) {
    const bool dense = std::ranges::count(config.dense_layers, i) > 0;
    layers_.emplace_back(rank, HybridMixer<T, Rules>(rank, config, config.mixer_of(i), options), config.base,
                         dense ? std::nullopt : std::optional(config.experts), options);
    if (const auto& experts = layers_.back().experts()) this->watch(experts->router().state());
  }
}

extern template class HybridModel<float>;
extern template class HybridModel<bfloat16>;
extern template class HybridModel<float, AutoRules<>>;
extern template class HybridModel<bfloat16, AutoRules<>>;

}  // namespace tessera
