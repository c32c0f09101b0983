#include "models/preset_sizes.hpp"
#include "models/shipped.hpp"

namespace tessera::families::qwen3_moe {
namespace {

struct Routing {
  int experts, top_k, expert_width;
  double aux_loss;
};

Preset sized(const char* name, const detail::PresetSizes& sizes, const Routing& routing, const char* hub_id) {
  const std::string experts = fmt::format(R"("moe_intermediate_size": {}, "num_experts": {}, "num_experts_per_tok": {},
                                             "norm_topk_prob": true, "router_aux_loss_coef": {:.3f})",
                                          routing.expert_width, routing.experts, routing.top_k, routing.aux_loss);
  return {name, detail::preset_json("Qwen3MoeForCausalLM", "qwen3_moe", sizes, experts), hub_id};
}

}  // namespace

std::vector<Preset> presets() {
  // clang-format off
  return {
      //                          vocab. hidden inter. layers heads KV dim positions rope base experts k width aux loss
      sized("qwen3-moe-tiny",     {   256,  128,   384,  4,  4, 2,  32,  40960,  1'000'000}, {  8, 2,   64, 0.001}, ""),
      sized("qwen3-30b-a3b",      {151936, 2048,  6144, 48, 32, 4, 128, 262144, 10'000'000}, {128, 8,  768, 0.001},
            "Qwen/Qwen3-30B-A3B-Thinking-2507"),
      sized("qwen3-30b-a3b-base", {151936, 2048,  6144, 48, 32, 4, 128,  32768,  1'000'000}, {128, 8,  768, 0.001},
            "Qwen/Qwen3-30B-A3B-Base"),
      sized("qwen3-235b-a22b",    {151936, 4096, 12288, 94, 64, 4, 128, 262144,  5'000'000}, {128, 8, 1536, 0.001},
            "Qwen/Qwen3-235B-A22B-Thinking-2507"),
      sized("qwen3-480b-a35b",    {151936, 6144,  8192, 62, 96, 8, 128, 262144, 10'000'000}, {160, 8, 2560, 0},
            "Qwen/Qwen3-Coder-480B-A35B-Instruct"),
  };
  // clang-format on
}

}  // namespace tessera::families::qwen3_moe
