#pragma once
// The layer that Qwen3-MoE, DeepSeek and the hybrid families share, and the schedule that runs a stack of them.

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tessera/models/decoder.hpp"
#include "tessera/nn/experts.hpp"

namespace tessera {

/// The options of a shipped model's experts.
inline ExpertsOptions experts_options_of(const DenseConfig& config, const DecoderOptions& options) {
  return {.gather_tokens = options.gather_tokens,
          .dispatch = {.fp8 = options.fp8_dispatch},
          .recompute = options.recompute,
          .linear = linear_of(config, options, config.mlp_bias)};
}

/// A layer's first stage gives its second, which gives its third, which gives its output. An exchange with the experts
/// is under way between each two.
template <Real T, class Rules>
using LayerStages = typename Experts<T, Rules>::Sent;

/// Runs the lanes through the layers, stage by stage in turns. With two lanes that is the batch-split schedule:
///
///   compute:   attend A | attend B | experts A | experts B | attend A, next layer | ...
///   exchange:           | send A   | send B    | return A  | return B             | ...
///
/// The backward pass mirrors it, since starting an exchange and waiting for it are each other's gradient.
template <Real T, class Rules, class Layer>
void run_interleaved(const std::vector<Layer>& layers, std::vector<Lane<T, Rules>>& lanes) {
  std::vector<LayerStages<T, Rules>> sent(lanes.size());
  std::vector<typename Experts<T, Rules>::Returning> returning(lanes.size());
  const auto receive = [&](std::size_t i) {
    if (returning[i]) lanes[i].x = std::exchange(returning[i], nullptr)();
  };
  for (const Layer& layer : layers) {
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      receive(i);
      sent[i] = layer.start(lanes[i].x, lanes[i].pass);
    }
    for (std::size_t i = 0; i < lanes.size(); ++i) returning[i] = std::exchange(sent[i], nullptr)();
  }
  for (std::size_t i = 0; i < lanes.size(); ++i) receive(i);
}

/// The same stages, with `last` applied to their output.
template <class Stages, class Last>
Stages followed_by(Stages stages, const Last& last) {
  return [stages = std::move(stages), last]() ->
         typename Stages::result_type { return [returning = stages(), last] { return last(returning()); }; };
}

/// Attention, and then experts or a dense block, each added to the residual stream.
template <Real T, class Rules, class Attention>
class SparseLayer {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< Its input and its output.

  /// Without `experts`, the layer is dense.
  SparseLayer(Rank& rank, Attention attention, const DenseConfig& config, const std::optional<ExpertsConfig>& experts,
              const DecoderOptions& options)
      : recompute_(options.recompute),
        attention_norm_(stream_norm_of<Rules>(rank, config)),
        mlp_norm_(stream_norm_of<Rules>(rank, config)),
        attention_(std::move(attention)) {
    const ExpertsOptions settings = experts_options_of(config, options);
    if (experts) experts_.emplace(rank, config.hidden_size, *experts, settings);
    if (!experts) dense_.emplace(rank, config.hidden_size, config.intermediate_size, settings.linear);
  }

  /// Attends, routes and starts the dispatch. `start(x, pass)()()` is the layer's output.
  LayerStages<T, Rules> start(const Stream& x, Pass& pass) const {
    const auto attend = [this, options = pass.attention, recipe = pass.recipe](const Stream& in) -> Stream {
      const Stream h = in + attention_(reshard<typename Attention::InputSpec>(attention_norm_(in)), options, recipe);
      return dense_ ? h + (*dense_)(reshard<BlockInputSpec<Rules>>(mlp_norm_(h)), recipe) : h;
    };
    const Stream h = remat_if(recompute_, attend, x);
    if (!experts_) return [h] { return [h] { return Stream(h); }; };
    return followed_by(experts_->send(mlp_norm_(h), pass), [h](const Stream& y) { return h + y; });
  }

  /// Nothing in a dense layer.
  const std::optional<Experts<T, Rules>>& experts() const { return experts_; }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("input_layernorm", attention_norm_);
    if constexpr (requires { attention_.name(); }) {
      visitor(attention_.name(), attention_);
    } else {
      visitor("self_attn", attention_);
    }
    visitor("post_attention_layernorm", mlp_norm_);
    visitor("mlp", dense_);
    visitor("mlp", experts_);
  }

 private:
  bool recompute_;
  RmsNorm<Rules, "embed"> attention_norm_, mlp_norm_;
  Attention attention_;
  std::optional<FeedForward<T, Rules>> dense_;
  std::optional<Experts<T, Rules>> experts_;
};

}  // namespace tessera
