#pragma once
// Qwen3 with experts in place of some or all of its feed-forward blocks.

#include <algorithm>
#include <vector>

#include "tessera/models/qwen3_moe/config.hpp"
#include "tessera/models/sparse_layer.hpp"

namespace tessera {

/// The `qwen3_moe` family.
template <Real T = float, class Rules = DefaultRules>
class Qwen3Moe : public Decoder<T, Rules> {
 public:
  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  Qwen3Moe(Rank& rank, const Qwen3MoeConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }

 private:
  void run_layers(std::vector<Lane<T, Rules>>& lanes) const override { run_interleaved(layers_, lanes); }
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }

  std::vector<SparseLayer<T, Rules, SelfAttention<T, Rules>>> layers_;
};

template <Real T, class Rules>
Qwen3Moe<T, Rules>::Qwen3Moe(Rank& rank, const Qwen3MoeConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options) {
  for (std::int64_t i = 0; i < config.base.layers; ++i) {
    const bool dense = std::ranges::count(config.dense_layers, i) > 0;
    layers_.emplace_back(rank, SelfAttention<T, Rules>(rank, self_attention_of(config.base, options)), config.base,
                         dense ? std::nullopt : std::optional(config.experts), options);
    if (const auto& experts = layers_.back().experts()) this->watch(experts->router().state());
  }
}

extern template class Qwen3Moe<float>;
extern template class Qwen3Moe<bfloat16>;
extern template class Qwen3Moe<float, AutoRules<>>;
extern template class Qwen3Moe<bfloat16, AutoRules<>>;

}  // namespace tessera
