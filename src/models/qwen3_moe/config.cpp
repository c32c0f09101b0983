#include "tessera/models/qwen3_moe/config.hpp"
#include "formats/config_values.hpp"
#include "models/family.hpp"
#include "models/qwen_experts.hpp"
#include "tessera/models/qwen3_custom_moe/config.hpp"

namespace tessera {
namespace {

using detail::max_width;
using detail::read_size;

constexpr ExpertsConfig qwen3_moe_defaults{.router = {.experts = 128, .top_k = 8, .normalize = false},
                                           .expert_width = 768};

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
  const bool has_experts = detail::read_qwen_expert_count(config, qwen3_moe_defaults.router.experts, 0) > 0;
  if (has_experts) result.experts = detail::read_qwen_experts(config, qwen3_moe_defaults);
  result.dense_layers = detail::read_qwen_dense_layers(config, result.base.layers, has_experts);
  detail::check_model_size(config, result.base, {.experts = result.experts});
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
  result.experts = detail::read_qwen_experts(config, qwen3_moe_defaults);
  result.latent_size = read_latent_size(config, result.base.hidden_size);
  if (!detail::read_qwen_dense_layers(config, result.base.layers, true).empty()) {
    const bool skips = config.get<std::int64_t>("decoder_sparse_step", 1) != 1;
    config.refuse(skips ? "decoder_sparse_step" : "mlp_only_layers", "every layer of this family has experts");
  }
  detail::check_model_size(config, result.base, {.experts = result.experts, .widest_input = result.latent_size});
  return result;
}

std::vector<std::string> Qwen3CustomMoeConfig::keys() {
  std::vector<std::string> keys = Qwen3MoeConfig::keys();
  keys.insert(keys.end(), {"attention_output_dim", "moe_expert_input_dim"});
  return keys;
}

}  // namespace tessera
