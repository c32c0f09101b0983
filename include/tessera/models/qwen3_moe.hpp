#pragma once
// Qwen3-MoE: Qwen3 with MoE layers in place of some or all of its MLPs.

#include <algorithm>
#include <vector>

#include "tessera/models/qwen3_moe/config.hpp"
#include "tessera/models/sparse_layer.hpp"

namespace tessera {

/// One layer: grouped-query attention, and an MoE layer or a dense MLP.
template <Real T, class Rules>
class Qwen3MoeLayer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// Layer number `index` of the model that `config` describes.
  Qwen3MoeLayer(Rank& rank, const Qwen3MoeConfig& config, std::int64_t index, const DecoderOptions& options)
      : attention_norm_(stream_norm_of<Rules>(rank, config.base)),
        attention_(rank, self_attention_of(config.base, options)),
        moe_norm_(stream_norm_of<Rules>(rank, config.base)),
        moe_(rank, config.base, config.experts, std::ranges::count(config.dense_layers, index) > 0, options) {}

  /// `h = x + attention(norm(x))`, and then `h + moe(norm(h))`.
  Stream operator()(const Stream& x, Pass& pass) const {
    const auto attend = [this, options = pass.attention](const Stream& in) {
      return attention_(reshard<BlockInputSpec<Rules>>(attention_norm_(in)), options);
    };
    const Stream h = add_residual(x, remat_if(pass.recompute, attend, x));
    return add_residual(h, moe_(moe_norm_(h), pass));
  }

  /// The router's state, or null in a dense layer.
  const RouterState* router() const { return moe_.router(); }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", attention_norm_);
    visitor("self_attn", attention_);
    visitor("post_attention_layernorm", moe_norm_);
    visitor("mlp", moe_);
  }

 private:
  RmsNorm<Rules, "embed"> attention_norm_;
  SelfAttention<T, Rules> attention_;
  RmsNorm<Rules, "embed"> moe_norm_;
  MoeOrDense<T, Rules> moe_;
};

/// The `qwen3_moe` family.
template <Real T = float, class Rules = DefaultRules>
class Qwen3Moe : public Decoder<T, Rules> {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// Throws `LayoutError` if it does not fit the mesh. Its parameters have no values yet.
  Qwen3Moe(Rank& rank, const Qwen3MoeConfig& config, const DecoderOptions& options = {});

  bool uses_cache() const override { return true; }
  bool takes_local_rows() const override { return typeid(*this) == typeid(Qwen3Moe); }
  std::int64_t layer_count() const override { return std::ssize(layers_); }
  /// Layer number `index`, applied to `x`.
  Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override {
    return run_sparse_layer(layers_.at(index), x, pass);
  }

 private:
  void visit_layers(ParameterVisitor& visitor) const override { visitor("model.layers", layers_); }

  std::vector<Qwen3MoeLayer<T, Rules>> layers_;
};

template <Real T, class Rules>
Qwen3Moe<T, Rules>::Qwen3Moe(Rank& rank, const Qwen3MoeConfig& config, const DecoderOptions& options)
    : Decoder<T, Rules>(rank, config.base, options) {
  for (std::int64_t i = 0; i < config.base.layers; ++i) {
    if (const RouterState* router = layers_.emplace_back(rank, config, i, options).router()) this->watch(*router);
  }
}

extern template class Qwen3Moe<float>;
extern template class Qwen3Moe<bfloat16>;
extern template class Qwen3Moe<float, AutoRules<>>;
extern template class Qwen3Moe<bfloat16, AutoRules<>>;

}  // namespace tessera
