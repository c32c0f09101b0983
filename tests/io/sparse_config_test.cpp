#include <cmath>

#include "io/config_text.hpp"
#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "tessera/models/deepseek/config.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/models/qwen3_custom_moe/config.hpp"
#include "tessera/models/qwen3_moe/config.hpp"

namespace tessera::test {
namespace {

using Layers = std::vector<std::int64_t>;
using Settings = std::initializer_list<std::pair<const char*, const char*>>;
constexpr auto softmax = RouterConfig::Scoring::softmax;
constexpr auto sigmoid = RouterConfig::Scoring::biased_sigmoid;

Qwen3MoeConfig qwen(const std::string& members = "") { return Qwen3MoeConfig::from(config_of("qwen3_moe", members)); }
DeepSeekConfig v3(const std::string& members = "") { return DeepSeekConfig::from(config_of("deepseek_v3", members)); }
DeepSeekConfig v2(const std::string& members) {
  return DeepSeekConfig::from(config_of("deepseek_v2", R"("num_experts_per_tok": 6, )" + members));
}

template <class Config>
Config stored(const std::string& name) {
  return ModelRegistry().describe(ModelConfig::read("data/models/" + name)).config.get<Config>();
}

/// As `--model name --set key=value` reads it.
ModelDescription preset(std::string_view name, Settings settings = {}) {
  ModelConfig config = find_preset(name).value_or(parse("{}"));
  for (const auto& [key, value] : settings) {
    config.check_key(key, ModelRegistry().keys(config));
    config.set(key, value);
  }
  return ModelRegistry().describe(config);
}

void check_refusals(const std::string& type, Refusals cases) {
  for (const auto& item : cases) {
    CHECK_THAT(refusal([&] { ModelRegistry().describe(config_of(type, item.first)); }),
               says("my.json: ") && says(item.second));
  }
}

std::int64_t block_weights(const ExpertsConfig& c, std::int64_t width) {
  return width * (c.router.experts * (3 * c.expert_width + 1) + 3 * c.shared_width);
}

std::int64_t outer_weights(const DenseConfig& c) { return c.hidden_size * (2 * c.vocab_size + 2 * c.layers + 1); }

std::int64_t weights(const Qwen3MoeConfig& config) {
  const DenseConfig& c = config.base;
  const std::int64_t attention = 2 * c.head_dim * (c.hidden_size * (c.heads + c.kv_heads) + 1);
  return outer_weights(c) + c.layers * (attention + block_weights(config.experts, c.hidden_size));
}

std::int64_t weights(const DeepSeekConfig& c) {
  const std::int64_t width = c.base.hidden_size, heads = c.base.heads, query = heads * (c.nope_dim + c.rope_dim);
  const std::int64_t attention = (c.q_lora_rank ? *c.q_lora_rank * (width + 1 + query) : width * query) +
                                 c.kv_lora_rank * (width + 1 + heads * (c.nope_dim + c.value_dim)) +
                                 width * (c.rope_dim + heads * c.value_dim);
  return outer_weights(c.base) + c.base.layers * attention + c.dense_layers * 3 * width * c.base.intermediate_size +
         (c.base.layers - c.dense_layers) * block_weights(c.experts, width);
}

TEST_CASE("Qwen3-MoE configs are read in full") {
  const auto plain = stored<Qwen3MoeConfig>("qwen3_moe");
  CHECK(plain.base == DenseConfig{256, 64, 96, 2, 8, 4, 16, 40960, 1e-6F, 0.02F, true, false});
  CHECK(plain.experts == ExpertsConfig{{8, 2, softmax, true}, 32, 0});
  CHECK(plain.dense_layers.empty());

  const auto mixed = stored<Qwen3MoeConfig>("qwen3_moe_mixed");
  CHECK(mixed.experts == ExpertsConfig{{8, 3, softmax, false}, 8, 0});
  CHECK(mixed.dense_layers == Layers{0, 2, 3, 4});
  CHECK(mixed.base.head_dim == 8);

  CHECK(qwen().base ==
        DenseConfig{151936, 2048, 6144, 24, 32, 4, 64, 32768, 1e-6F, 0.02F, true, false, false, false, {}});
  CHECK(qwen().experts == ExpertsConfig{{128, 8, softmax, false}, 768, 0});
  CHECK(qwen(R"("num_hidden_layers": 3, "mlp_only_layers": [40, 2, 0, 2])").dense_layers == Layers{0, 2});
  CHECK(qwen(R"("num_hidden_layers": 2, "num_experts": 0)").dense_layers == Layers{0, 1});
  CHECK(qwen(R"("num_experts": 16, "num_local_experts": 16)").experts.router.experts == 16);

  const auto custom = stored<Qwen3CustomMoeConfig>("qwen3_custom_moe");
  CHECK(custom.latent_size == 24);
  CHECK(custom.experts == ExpertsConfig{{8, 2, softmax, true}, 16, 0});
  CHECK(custom.base.qk_norm);
  CHECK(Qwen3CustomMoeConfig::from(config_of("qwen3_custom_moe")).latent_size == 2048);
}

TEST_CASE("DeepSeek configs are read in full") {
  const auto second = stored<DeepSeekConfig>("deepseek_v2");
  CHECK(second.experts == ExpertsConfig{{8, 3, softmax, false}, 24, 48});
  CHECK_FALSE(second.q_lora_rank);
  CHECK(Layers{second.dense_layers, second.kv_lora_rank, second.nope_dim, second.rope_dim, second.value_dim} ==
        Layers{1, 24, 16, 8, 12});
  CHECK(second.rope_interleaved);

  const auto third = stored<DeepSeekConfig>("deepseek_v3");
  CHECK(third.experts == ExpertsConfig{{16, 4, sigmoid, true, 2.5F, 4, 2}, 16, 16});
  CHECK(third.q_lora_rank == 32);
  CHECK(third.base.rope.mscale == 1);
  CHECK(std::abs(third.score_gain - 1.677311) < 1e-5);  // (0.08 ln 40 + 1)^2

  // Its norm_topk_prob is true, which transformers' V2 passes over.
  CHECK(stored<DeepSeekConfig>("deepseek_v2_grouped").experts ==
        ExpertsConfig{{12, 3, softmax, false, 1.75F, 4, 2}, 8, 16});
  const auto plain = stored<DeepSeekConfig>("deepseek_v3_plain");
  CHECK(plain.experts == ExpertsConfig{{8, 2, sigmoid, false, 1.5F, 1, 1}, 16, 16});
  CHECK_FALSE(plain.rope_interleaved);
  CHECK(plain.base.attention_bias);
  CHECK(plain.dense_layers == 0);
  CHECK(plain.score_gain == 1);
  CHECK(stored<DeepSeekConfig>("deepseek_v3_objective").prediction_depth == 2);
}

TEST_CASE("DeepSeek's absent and null keys mean what they do in transformers") {
  const DeepSeekConfig third = v3();
  CHECK(weights(third) == 671'026'404'352);
  CHECK(third.experts == ExpertsConfig{{256, 8, sigmoid, true, 2.5F, 8, 4}, 2048, 2048});
  CHECK(third.prediction_depth == 1);
  CHECK(third.rope_interleaved);
  CHECK(v3(R"("num_mtp_layers": 3)").prediction_depth == 3);
  CHECK(v3(R"("num_local_experts": 32)").experts.router.experts == 32);
  CHECK(v3(R"("n_shared_experts": 0)").experts.shared_width == 0);
  CHECK(v3(R"("n_shared_experts": null)").experts.shared_width == 0);
  CHECK_FALSE(v3(R"("norm_topk_prob": null)").experts.router.normalize);
  CHECK_FALSE(v3(R"("rope_interleave": null)").rope_interleaved);
  CHECK(v3(R"("rope_scaling": {"type": "yarn", "factor": 40, "mscale": 1})").score_gain == 1);

  const DeepSeekConfig second = v2(R"("n_group": 7, "topk_group": 9)");  // Greedy routing has no groups.
  CHECK(second.experts == ExpertsConfig{{64, 6, softmax, false}, 1407, 2814});
  CHECK(second.q_lora_rank == 1536);
  CHECK(second.dense_layers == 0);
  CHECK(second.prediction_depth == 0);

  CHECK_NOTHROW(v2(R"("auto_map": {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV2ForCausalLM"})"));
  CHECK_NOTHROW(v3(R"("auto_map": {"AutoModelForCausalLM": "modeling_deepseek.DeepseekV3ForCausalLM"})"));
}

TEST_CASE("a sparse config that is impossible or asks for other maths is refused by file and key") {
  for (const char* type : {"qwen3_moe", "qwen3_custom_moe"}) {
    check_refusals(type, {{R"("num_experts": 8, "num_local_experts": 16)", "'num_local_experts' is 16; keep one"},
                          {R"("num_experts": -1)", "'num_experts' is -1"},
                          {R"("num_experts": 4, "num_experts_per_tok": 5)", "is 5, but it must be from 1 to 4"},
                          {R"("moe_intermediate_size": 0)", "'moe_intermediate_size' is 0"},
                          {R"("decoder_sparse_step": 0)", "'decoder_sparse_step' is 0"},
                          {R"("mlp_only_layers": [-1])", "counted from 0"},
                          {R"("use_sliding_window": true, "max_window_layers": 99)", "only full attention"},
                          {R"("mlp_bias": true)", "'mlp_bias' is true"},
                          {R"("architectures": ["Qwen3ForCausalLM"])", "MoeForCausalLM is implemented"}});
  }
  check_refusals("qwen3_custom_moe",
                 {{R"("attention_output_dim": 64)", "must equal attention_output_dim, which is 64"},
                  {R"("attention_output_dim": 64, "moe_expert_input_dim": 32)", "'moe_expert_input_dim' is 32"},
                  {R"("num_experts": 0)", "'num_experts' is 0"},
                  {R"("mlp_only_layers": [1])", "'mlp_only_layers' is [1], but every layer"},
                  {R"("decoder_sparse_step": 2)", "'decoder_sparse_step' is 2, but every layer"}});
  check_refusals("deepseek_v3",
                 {{R"("n_group": 7)", "7 groups do not divide the 256 experts"},
                  {R"("n_group": 256, "topk_group": 8)", "scored by its two best"},
                  {R"("topk_group": 9)", "'topk_group' is 9, but it must be from 1 to 8"},
                  {R"("n_routed_experts": 16, "topk_group": 3)", "keeps 3 of 8 groups, which hold only 6 experts"},
                  {R"("n_routed_experts": 16, "num_experts": 32)", "keep one"},
                  {R"("scoring_func": "softmax")", "only sigmoid"},
                  {R"("topk_method": "greedy")", "only noaux_tc"},
                  {R"("moe_layer_freq": 2)", "'moe_layer_freq' is 2"},
                  {R"("routed_scaling_factor": 0)", "'routed_scaling_factor' is 0"},
                  {R"("n_shared_experts": -1)", "'n_shared_experts' is -1"},
                  {R"("num_key_value_heads": 8)", "null or num_attention_heads, which is 128"},
                  {R"("qk_rope_head_dim": 7)", "'qk_rope_head_dim' is 7, but rotary positions need an even"},
                  {R"("q_lora_rank": 0)", "'q_lora_rank' is 0"},
                  {R"("first_k_dense_replace": -1)", "'first_k_dense_replace' is -1"},
                  {R"("num_nextn_predict_layers": -1)", "'num_nextn_predict_layers' is -1"},
                  {R"("index_topk": 2048)", "DeepSeek-V3.2"},
                  {R"("auto_map": {"AutoModelForCausalLM": "mine.Other"})", "own code is not run"}});
  check_refusals("deepseek_v2", {{"", "'num_experts_per_tok' is not set"},
                                 {R"("hidden_size": 100)", "multiple of num_attention_heads"},
                                 {R"("mlp_bias": true)", "'mlp_bias' is true"},
                                 {R"("scoring_func": "sigmoid")", "only softmax"}});
  CHECK_THAT(refusal([] { v2(R"("topk_method": "noaux_tc")"); }), says("only greedy and group_limited_greedy"));
  CHECK_THAT(refusal([] { v2(R"("topk_method": "group_limited_greedy")"); }), says("'n_group' is not set"));
  CHECK_THAT(refusal([] { v2(R"("rope_interleave": false)"); }), says("always rotates adjacent pairs"));
}

TEST_CASE("families that are not implemented are refused by name") {
  for (const auto& [type, cause] : Refusals{{"qwen3_vl", "Qwen3-VL is not"},
                                            {"qwen3_vl_moe_text", "Qwen3-VL is not"},
                                            {"qwen3_omni_moe", "Qwen3-Omni is not"},
                                            {"deepseek_v32", "DeepSeek-V3.2 is not"},
                                            {"qwen3moe", "did you mean 'qwen3_moe'?"}}) {
    check_refusals(type, {{"", cause}});
  }
  CHECK_THAT(refusal([] { find_preset("Qwen3-VL-30B-A3B"); }), says("Qwen3-VL is not"));
  CHECK_THAT(refusal([] { find_preset("qwen3-omni-30b-a3b"); }), says("Qwen3-Omni is not"));
  CHECK_THAT(refusal([] { find_preset("deepseek3.2-671b"); }), says("DeepSeek-V3.2 is not"));
  CHECK_THAT(refusal([] { Qwen3MoeConfig::from(config_of("qwen3")); }), says("it must be qwen3_moe"));
}

TEST_CASE("sparse presets have their published numbers of parameters and attention scales") {
  const auto qwen_weights = [](const char* name) { return weights(preset(name).config.get<Qwen3MoeConfig>()); };
  CHECK(qwen_weights("qwen3-30b-a3b") == 30'532'122'624);
  CHECK(qwen_weights("qwen3-30b-a3b-base") == 30'532'122'624);
  CHECK(qwen_weights("qwen3-235b-a22b") == 235'093'634'560);
  CHECK(qwen_weights("qwen3-480b-a35b") == 480'154'875'392);
  const auto deepseek = [](const char* name) { return preset(name).config.get<DeepSeekConfig>(); };
  CHECK(weights(deepseek("deepseek2-16b")) == 15'706'484'224);
  CHECK(weights(deepseek("deepseek2-236b")) == 235'741'434'880);
  CHECK(weights(deepseek("deepseek3-671b")) == 671'026'404'352);  // Without the routers' biases.
  CHECK(deepseek("deepseek2-236b").experts.router == RouterConfig{160, 6, softmax, false, 16, 8, 3});
  CHECK(deepseek("deepseek3-671b").experts == v3().experts);
  CHECK(std::abs(deepseek("deepseek2-16b").score_gain / std::sqrt(192.0) - 0.114721) < 1e-6);
  CHECK(std::abs(deepseek("deepseek3-671b").score_gain / std::sqrt(192.0) - 0.135234) < 1e-6);
  CHECK(preset("qwen3-custom-30b-a3b").config.get<Qwen3CustomMoeConfig>().latent_size == 768);
}

TEST_CASE("every preset has only keys that its family knows, and can be cut short") {
  for (const std::string& name : preset_names()) {
    INFO(name);
    const ModelConfig config = find_preset(name).value_or(parse("{}"));
    for (const std::string& key : config.keys())
      CHECK_NOTHROW(parse("{}").check_key(key, ModelRegistry().keys(config)));
    CHECK(preset(name, {{"num_hidden_layers", "1"}}).layers == 1);
  }
  const auto trimmed = [](Settings settings) {
    return preset("deepseek3-671b", settings).config.get<DeepSeekConfig>();
  };
  CHECK(trimmed({{"num_hidden_layers", "4"}, {"first_k_dense_replace", "2"}}).dense_layers == 2);
  CHECK(trimmed({{"num_hidden_layers", "1"}}).dense_layers == 1);
  CHECK(trimmed({{"num_attention_heads", "4"}}).base.heads == 4);
  CHECK(preset("qwen3-moe-tiny", {{"mlp_only_layers", "[0,1]"}}).config.get<Qwen3MoeConfig>().dense_layers ==
        Layers{0, 1});
  CHECK_THAT(refusal([&] { trimmed({{"head_dim", "8"}}); }), says("no setting 'head_dim'"));
  CHECK_THAT(refusal([] { preset("qwen3-tiny", {{"num_experts", "8"}}); }), says("no setting 'num_experts'"));
}

}  // namespace
}  // namespace tessera::test
