#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"

namespace tessera::families::hybrid {
namespace {

enum class Release : std::uint8_t { next, v3_5, v3_5_fp8 };

struct Sizes {
  int vocabulary, hidden, intermediate, layers, heads, kv_heads, head_dim;
  int experts, top_k, expert_width, key_heads, value_heads, delta_dim;
};

Preset sized(const char* name, Release release, const Sizes& sizes, const char* hub_id,
             std::vector<std::string> aliases = {}) {
  const detail::PresetSizes common{sizes.vocabulary, sizes.hidden, sizes.intermediate,
                                   sizes.layers,     sizes.heads,  sizes.kv_heads,
                                   sizes.head_dim,   262144,       10'000'000};
  std::string more = fmt::format(
      R"("moe_intermediate_size": {0}, "shared_expert_intermediate_size": {0}, "num_experts": {1},
         "num_experts_per_tok": {2}, "norm_topk_prob": true, "router_aux_loss_coef": 0.001,
         "full_attention_interval": 4, "partial_rotary_factor": 0.250, "linear_conv_kernel_dim": 4,
         "linear_num_key_heads": {3}, "linear_num_value_heads": {4}, "linear_key_head_dim": {5},
         "linear_value_head_dim": {5})",
      sizes.expert_width, sizes.experts, sizes.top_k, sizes.key_heads, sizes.value_heads, sizes.delta_dim);
  if (release == Release::next)
    return {name, detail::preset_json("Qwen3NextForCausalLM", "qwen3_next", common, more), hub_id};
  // transformers divides the rotated pairs among the three axes of its positions.
  more += fmt::format(R"(, "attn_output_gate": true,
                         "rope_parameters": {{"rope_type": "default", "mrope_interleaved": true, "mrope_section": {}}})",
                      sizes.head_dim == 256 ? "[11, 11, 10]" : "[2, 1, 1]");
  if (release == Release::v3_5_fp8) {
    more += R"(, "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic",
                                         "weight_block_size": [128, 128]})";
  }
  return {name, detail::preset_json("Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", common, more), hub_id,
          std::move(aliases)};
}

}  // namespace

std::vector<Preset> presets() {
  using enum Release;
  // clang-format off
  //                      vocab. hidden inter. layers heads KV dim experts k width  delta net
  constexpr Sizes tiny   {   256,  128,    0,  4,  4, 2,  32,   8,  2,   64,  2,  4,  32},
                  a35b   {248320, 2048,    0, 40, 16, 2, 256, 256,  8,  512, 16, 32, 128},
                  a80b   {151936, 2048, 5120, 48, 16, 2, 256, 512, 10,  512, 16, 32, 128},
                  a397b  {248320, 4096,    0, 60, 32, 2, 256, 512, 10, 1024, 16, 64, 128};
  // clang-format on
  return {
      sized("qwen3-next-80b-a3b", next, a80b, "Qwen/Qwen3-Next-80B-A3B-Instruct"),
      sized("qwen3.5-tiny", v3_5, tiny, ""),
      sized("qwen3.5-35b-a3b", v3_5, a35b, "Qwen/Qwen3.5-35B-A3B"),
      sized("qwen3.5-35b-a3b-fp8", v3_5_fp8, a35b, "Qwen/Qwen3.5-35B-A3B-FP8",
            {"qwen3.5-35b-fp8", "qwen/qwen3.5-35b-a3b-fp8"}),
      sized("qwen3.5-397b-a17b", v3_5, a397b, "Qwen/Qwen3.5-397B-A17B"),
      sized("qwen3.5-397b-a17b-fp8", v3_5_fp8, a397b, "Qwen/Qwen3.5-397B-A17B-FP8"),
  };
}

}  // namespace tessera::families::hybrid
