#include <algorithm>

#include "io/config_values.hpp"
#include "io/family.hpp"
#include "tessera/io/sparse_configs.hpp"

namespace tessera {
namespace {

using Layers = std::vector<std::int64_t>;
using detail::max_count;
using detail::max_width;
using detail::read_size;

std::int64_t read_expert_count(const ModelConfig& config, std::int64_t least) {
  const std::string key = detail::spelling_in_use<std::int64_t>(config, "num_experts", "num_local_experts");
  return detail::read_in_range<std::int64_t>(config, key, 128, least, max_count);
}

ExpertsConfig read_experts(const ModelConfig& config) {
  ExpertsConfig experts;
  experts.router.experts = read_expert_count(config, 1);
  experts.router.top_k = read_size(config, "num_experts_per_tok", 8, experts.router.experts);
  experts.router.normalize = config.get<bool>("norm_topk_prob", false);
  experts.expert_width = read_size(config, "moe_intermediate_size", 768, max_width);
  return experts;
}

// A listed layer beyond the last is passed over, so that a model can be cut short.
Layers read_dense_layers(const ModelConfig& config, std::int64_t layers, bool has_experts) {
  const auto listed = config.get<Layers>("mlp_only_layers", {});
  if (std::ranges::any_of(listed, [](std::int64_t layer) { return layer < 0; })) {
    config.refuse("mlp_only_layers", "layers are counted from 0");
  }
  const std::int64_t step = read_size(config, "decoder_sparse_step", 1, max_count);
  Layers dense;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (!has_experts || (layer + 1) % step != 0 || std::ranges::count(listed, layer) > 0) dense.push_back(layer);
  }
  return dense;
}

std::int64_t read_latent_size(const ModelConfig& config, std::int64_t hidden_size) {
  const std::int64_t produced = read_size(config, "attention_output_dim", hidden_size, max_width);
  if (read_size(config, "moe_expert_input_dim", hidden_size, max_width) != produced) {
    config.refuse("moe_expert_input_dim", fmt::format("it must equal attention_output_dim, which is {}", produced));
  }
  return produced;
}

}  // namespace

Qwen3MoeConfig Qwen3MoeConfig::from(const ModelConfig& config) {
  Qwen3MoeConfig result;
  result.base = detail::read_base(config, *detail::family_of(config, {&detail::families::qwen3_moe}));
  const bool has_experts = read_expert_count(config, 0) > 0;
  if (has_experts) result.experts = read_experts(config);
  result.dense_layers = read_dense_layers(config, result.base.layers, has_experts);
  return result;
}

std::vector<std::string> Qwen3MoeConfig::keys() {
  std::vector<std::string> keys = DenseConfig::keys();
  keys.insert(keys.end(),
              {"num_experts", "num_local_experts", "num_experts_per_tok", "norm_topk_prob", "moe_intermediate_size",
               "mlp_only_layers", "decoder_sparse_step", "output_router_logits", "router_aux_loss_coef"});
  return keys;
}

Qwen3CustomMoeConfig Qwen3CustomMoeConfig::from(const ModelConfig& config) {
  Qwen3CustomMoeConfig result;
  result.base = detail::read_base(config, *detail::family_of(config, {&detail::families::qwen3_custom_moe}));
  result.experts = read_experts(config);
  result.latent_size = read_latent_size(config, result.base.hidden_size);
  if (!read_dense_layers(config, result.base.layers, true).empty()) {
    const bool skips = config.get<std::int64_t>("decoder_sparse_step", 1) != 1;
    config.refuse(skips ? "decoder_sparse_step" : "mlp_only_layers", "every layer of this family has experts");
  }
  return result;
}

std::vector<std::string> Qwen3CustomMoeConfig::keys() {
  std::vector<std::string> keys = Qwen3MoeConfig::keys();
  keys.insert(keys.end(), {"attention_output_dim", "moe_expert_input_dim"});
  return keys;
}

}  // namespace tessera
