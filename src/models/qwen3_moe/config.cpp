#include "tessera/models/qwen3_moe/config.hpp"

#include "models/qwen3_moe/reader.hpp"
#include "tessera/models/dense_reader.hpp"
#include "tessera/models/experts_reader.hpp"

namespace tessera {

DenseConfig families::qwen3_moe::read_base(const ModelConfig& config, const std::string& architecture) {
  require_full_attention(config);
  const DenseConfig base = read_dense_config(config, {.architectures = {architecture},
                                                      .vocab_size = 151936,
                                                      .hidden_size = 2048,
                                                      .intermediate_size = 6144,
                                                      .layers = 24,
                                                      .heads = 32,
                                                      .kv_heads = 4,
                                                      .max_positions = 32768,
                                                      .qk_norm = true});
  // Unlike Qwen3's, this window spares no layer.
  if (switches_on_window(config)) config.refuse("use_sliding_window", "only full attention is implemented");
  return base;
}

Qwen3MoeConfig Qwen3MoeConfig::from(const ModelConfig& config) {
  using families::qwen3_moe::default_experts;
  require_model_type(config, {"qwen3_moe"});
  Qwen3MoeConfig result;
  result.base = families::qwen3_moe::read_base(config, "Qwen3MoeForCausalLM");
  const bool has_experts = read_expert_count(config, default_experts.router.experts, 0) > 0;
  if (has_experts) result.experts = read_routed_experts(config, default_experts);
  result.dense_layers = read_dense_layers(config, result.base.layers, has_experts);
  check_model_size(config, result.base, {.experts = result.experts});
  return result;
}

std::vector<std::string> Qwen3MoeConfig::keys() {
  std::vector<std::string> keys = DenseConfig::keys();
  keys.insert(keys.end(),
              {"num_experts", "num_local_experts", "num_experts_per_tok", "norm_topk_prob", "moe_intermediate_size",
               "mlp_only_layers", "decoder_sparse_step", "output_router_logits", "router_aux_loss_coef"});
  return keys;
}

}  // namespace tessera
