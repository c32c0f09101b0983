#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"

namespace tessera::families::qwen3_custom_moe {

std::vector<Preset> presets() {
  const detail::PresetSizes sizes{.vocabulary = 151936,
                                  .hidden = 2048,
                                  .intermediate = 6144,
                                  .layers = 48,
                                  .heads = 16,
                                  .kv_heads = 2,
                                  .head_dim = 256,
                                  .positions = 32768,
                                  .rope_base = 10'000'000};
  constexpr std::string_view experts = R"("moe_intermediate_size": 2048, "num_experts": 128, "num_experts_per_tok": 8,
                                          "norm_topk_prob": true, "router_aux_loss_coef": 0.001,
                                          "attention_output_dim": 768, "moe_expert_input_dim": 768)";
  return {
      {"qwen3-custom-30b-a3b", detail::preset_json("Qwen3CustomMoeForCausalLM", "qwen3_custom_moe", sizes, experts)}};
}

}  // namespace tessera::families::qwen3_custom_moe
