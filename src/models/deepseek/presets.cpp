#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"

namespace tessera::families::deepseek {
namespace {

enum class Version : std::uint8_t { v2, v3 };

struct Sizes {
  int vocabulary, hidden, intermediate, layers, dense_layers, heads, q_rank, kv_rank, head_dim;
};

struct Routing {
  int experts, shared, top_k, expert_width, groups, kept_groups;
  double scaling;
  int prediction_depth;
};

Preset sized(const char* name, Version version, const Sizes& sizes, const Routing& routing, const char* hub_id) {
  const bool v3 = version == Version::v3;
  const std::string_view v2_method = routing.groups > 1 ? "group_limited_greedy" : "greedy";
  std::string more = fmt::format(
      R"("first_k_dense_replace": {}, "moe_intermediate_size": {}, "n_routed_experts": {}, "n_shared_experts": {},
         "num_experts_per_tok": {}, "scoring_func": "{}", "topk_method": "{}", "n_group": {}, "topk_group": {},
         "norm_topk_prob": {}, "routed_scaling_factor": {:.3f}, )",
      sizes.dense_layers, routing.expert_width, routing.experts, routing.shared, routing.top_k,
      v3 ? "sigmoid" : "softmax", v3 ? "noaux_tc" : v2_method, routing.groups, routing.kept_groups, v3,
      routing.scaling);
  more += fmt::format(
      R"("q_lora_rank": {0}, "kv_lora_rank": {1}, "qk_nope_head_dim": {2}, "qk_rope_head_dim": {3}, "v_head_dim": {2},
         "rope_scaling": {{"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096, "beta_fast": 32,
                           "beta_slow": 1, "mscale": {4:.3f}, "mscale_all_dim": {4:.3f}}})",
      sizes.q_rank > 0 ? std::to_string(sizes.q_rank) : "null", sizes.kv_rank, sizes.head_dim, sizes.head_dim / 2,
      v3 ? 1.0 : 0.707);
  if (v3) more += fmt::format(R"(, "rope_interleave": true, "num_nextn_predict_layers": {})", routing.prediction_depth);
  const detail::PresetSizes common{.vocabulary = sizes.vocabulary,
                                   .hidden = sizes.hidden,
                                   .intermediate = sizes.intermediate,
                                   .layers = sizes.layers,
                                   .heads = sizes.heads,
                                   .positions = 163840,
                                   .rope_base = 10'000};
  return {name,
          v3 ? detail::preset_json("DeepseekV3ForCausalLM", "deepseek_v3", common, more)
             : detail::preset_json("DeepseekV2ForCausalLM", "deepseek_v2", common, more),
          hub_id};
}

Preset kimi_k2() {
  const detail::PresetSizes sizes{.vocabulary = 163840,
                                  .hidden = 7168,
                                  .intermediate = 18432,
                                  .layers = 61,
                                  .heads = 64,
                                  .positions = 131072,
                                  .rope_base = 50'000};
  constexpr std::string_view more =
      R"("first_k_dense_replace": 1, "moe_intermediate_size": 2048, "n_routed_experts": 384, "n_shared_experts": 1,
         "num_experts_per_tok": 8, "scoring_func": "sigmoid", "topk_method": "noaux_tc", "n_group": 1, "topk_group": 1,
         "norm_topk_prob": true, "routed_scaling_factor": 2.827, "q_lora_rank": 1536, "kv_lora_rank": 512,
         "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "num_nextn_predict_layers": 0,
         "rope_scaling": {"type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096, "beta_fast": 1.0,
                          "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0})";
  return {"kimi-k2-1t", detail::preset_json("DeepseekV3ForCausalLM", "deepseek_v3", sizes, more),
          "moonshotai/Kimi-K2-Instruct"};
}

}  // namespace

std::vector<Preset> presets() {
  using enum Version;
  // The columns are the members of Sizes and of Routing.
  // clang-format off
  std::vector<Preset> all{
      sized("deepseek2-16b",  v2, {102400, 2048, 10944, 27, 1,  16,    0, 512, 128}, { 64, 2, 6, 1408, 1, 1,   1, 0},
            "deepseek-ai/DeepSeek-V2-Lite"),
      sized("deepseek2-236b", v2, {102400, 5120, 12288, 60, 1, 128, 1536, 512, 128}, {160, 2, 6, 1536, 8, 3,  16, 0},
            "deepseek-ai/DeepSeek-V2"),
      sized("deepseek3-nano", v3, {   256,  128,   384,  4, 1,   4,   64,  32,  32}, {  8, 1, 2,   64, 4, 2, 2.5, 1}, ""),
      sized("deepseek3-tiny", v3, {129280,   64,    64, 61, 3,   4,   32,  16, 128}, { 16, 1, 8,   64, 1, 1, 2.5, 0}, ""),
      sized("deepseek3-test", v3, {129280,  512, 18432, 61, 3, 128, 1536, 512, 128}, {256, 1, 8,  512, 1, 1, 2.5, 0}, ""),
  };
  for (const char* name : {"deepseek3-671b", "deepseek3-671b-2dfsdp", "deepseek3-671b-batchsplit"}) {
    all.push_back(sized(name, v3, {129280, 7168, 18432, 61, 3, 128, 1536, 512, 128}, {256, 1, 8, 2048, 8, 4, 2.5, 1},
                        "deepseek-ai/DeepSeek-V3"));
  }
  // clang-format on
  all.push_back(kimi_k2());
  return all;
}

}  // namespace tessera::families::deepseek
