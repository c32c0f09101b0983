#include "tessera/models/qwen3_custom_moe/config.hpp"

#include "formats/config_values.hpp"
#include "models/qwen3_moe/reader.hpp"
#include "tessera/models/dense_reader.hpp"
#include "tessera/models/experts_reader.hpp"

namespace tessera {

Qwen3CustomMoeConfig Qwen3CustomMoeConfig::from(const ModelConfig& config) {
  require_model_type(config, {"qwen3_custom_moe"});
  Qwen3CustomMoeConfig result;
  result.base = families::qwen3_moe::read_base(config, "Qwen3CustomMoeForCausalLM");
  result.experts = read_routed_experts(config, families::qwen3_moe::default_experts);
  const auto width = [&](std::string_view key) {
    return detail::read_size(config, key, result.base.hidden_size, detail::max_width);
  };
  result.latent_size = width("attention_output_dim");
  if (width("moe_expert_input_dim") != result.latent_size) {
    config.refuse("moe_expert_input_dim",
                  fmt::format("it must equal attention_output_dim, which is {}", result.latent_size));
  }
  if (!read_dense_layers(config, result.base.layers, true).empty()) {
    const bool skips = config.get<std::int64_t>("decoder_sparse_step", 1) != 1;
    config.refuse(skips ? "decoder_sparse_step" : "mlp_only_layers", "every layer of this family has experts");
  }
  check_model_size(config, result.base, {.experts = result.experts, .widest_input = result.latent_size});
  return result;
}

std::vector<std::string> Qwen3CustomMoeConfig::keys() {
  std::vector<std::string> keys = Qwen3MoeConfig::keys();
  keys.insert(keys.end(), {"attention_output_dim", "moe_expert_input_dim"});
  return keys;
}

}  // namespace tessera
