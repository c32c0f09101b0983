#include "models/family.hpp"
#include "tessera/formats/weight_table.hpp"

namespace tessera {
namespace {

WeightTable deepseek_table() {
  return {
      .repeated = {{"embed_tokens.weight", "model.embed_tokens.weight"}, {"shared_head.head.weight", "lm_head.weight"}},
      .unquantized = {"eh_proj.weight"}};
}

/// Its channels are flat in both hybrid families.
JoinedTensor delta_net_convolution() {
  return {.name = "conv1d.weight", .parts = {"conv_q.weight", "conv_k.weight", "conv_v.weight"}, .depthwise = true};
}

WeightTable qwen3_next_table() {
  const std::string by_key_head = "in_proj_k.weight";
  return {.joined = {{"in_proj_qkvz.weight",
                      {"in_proj_q.weight", "in_proj_k.weight", "in_proj_v.weight", "in_proj_z.weight"},
                      by_key_head},
                     {"in_proj_ba.weight", {"in_proj_b.weight", "in_proj_a.weight"}, by_key_head},
                     delta_net_convolution()},
          .unquantized = {"shared_expert_gate.weight", "in_proj_ba.weight"}};
}

WeightTable qwen3_5_table(bool nested) {
  return {.joined = {{"in_proj_qkv.weight", {"in_proj_q.weight", "in_proj_k.weight", "in_proj_v.weight"}},
                     delta_net_convolution()},
          .unquantized = {"shared_expert_gate.weight", "in_proj_a.weight", "in_proj_b.weight"},
          .nested = nested,
          .stacks_experts = true};
}

}  // namespace

WeightTable weight_table(const ModelConfig& config) {
  const auto type = config.get<std::string>("model_type", "");
  using namespace detail::families;
  if (deepseek_v2.has_type(type) || deepseek_v3.has_type(type)) return deepseek_table();
  if (qwen3_next.has_type(type)) return qwen3_next_table();
  if (qwen3_5.has_type(type) || qwen3_5_moe.has_type(type))
    return qwen3_5_table(config.contains(ModelConfig::text_section));
  return {};
}

}  // namespace tessera
