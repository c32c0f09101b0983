#include "io/config_text.hpp"
#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "tessera/models/hybrid/config.hpp"
#include "tessera/models/presets.hpp"

namespace tessera::test {
namespace {

constexpr auto delta_mixer = HybridConfig::Mixer::delta_net;
constexpr auto attention_mixer = HybridConfig::Mixer::attention;

ModelConfig nested_release() { return ModelConfig::read("data/models/qwen3_5_moe"); }

HybridConfig hybrid(const std::string& type, const std::string& members = "") {
  return ModelRegistry().describe(config_of(type, members)).config.get<HybridConfig>();
}

TEST_CASE("a hybrid config means the same nested and flat") {
  HybridConfig nested = HybridConfig::from(nested_release());
  CHECK(nested.nested);
  CHECK(nested.media == MediaMarks{59, 61, 62});
  CHECK(nested.delta_net == DeltaNetConfig{4, 4, 6, 6, 4});
  CHECK(nested.rotary_dim == 6);
  CHECK(nested_release().end_of_sequence_ids() == std::vector{2});
  nested.nested = false;
  nested.media.reset();
  CHECK(nested == HybridConfig::from(nested_release().text_settings()));

  CHECK(hybrid("qwen3_5", R"("text_config": {}, "tie_word_embeddings": true)").base.tied_head);
  CHECK(hybrid("qwen3_5", R"("text_config": {"tie_word_embeddings": false}, "tie_word_embeddings": true)")
            .base.tied_head);
  CHECK(hybrid("qwen3_5", R"("text_config": {"tie_word_embeddings": true}, "tie_word_embeddings": false)")
            .base.tied_head);
}

TEST_CASE("the hybrid families have transformers' defaults") {
  const HybridConfig next = hybrid("qwen3_next"), dense = hybrid("qwen3_5_text"), sparse = hybrid("qwen3_5_moe_text");
  CHECK(next.experts == ExpertsConfig{{.experts = 512, .top_k = 10}, 512, 512, true});
  CHECK(sparse.experts == ExpertsConfig{{.experts = 256, .top_k = 8}, 512, 512, true});
  CHECK(dense.dense_layers.size() == 32);
  CHECK(sparse.delta_net == DeltaNetConfig{16, 32, 128, 128, 4});
  CHECK(sparse.rotary_dim == 64);
  CHECK(hybrid("qwen3_next", R"("num_hidden_layers": 5)").mixers ==
        std::vector{delta_mixer, delta_mixer, delta_mixer, attention_mixer, delta_mixer});
  CHECK(hybrid("qwen3_5_moe_text", R"("mlp_only_layers": [0], "norm_topk_prob": false)") == sparse);
}

TEST_CASE("a hybrid config that asks for other maths is refused") {
  for (const auto& [members, cause] :
       Refusals{{R"("linear_num_value_heads": 20)", "a multiple of linear_num_key_heads"},
                {R"("linear_conv_kernel_dim": 0)", "linear_conv_kernel_dim"},
                {R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "not sliding_attention"},
                {R"("layer_types": ["linear_attention"])", "each of the 40 layers"},
                {R"("head_dim": 12)", "selects 3 of a head's 12"},
                {R"("attn_output_gate": false)", "attention is gated"},
                {R"("text_config": {"hidden_act": "gelu"})", "my.json, text_config: 'hidden_act'"},
                {R"("text_config": {"model_type": "llama"})", "it must be qwen3_5_moe"},
                {R"("text_config": 3)", "not a JSON object"},
                {R"("text_config": {}, "architectures": ["Other"])", "architectures"}}) {
    const std::string text = members;
    CHECK_THAT(refusal([&] { hybrid("qwen3_5_moe", text); }), says(cause));
  }
}

TEST_CASE("settings reach into text_config, and the config keeps its form") {
  ModelConfig config = nested_release();
  for (const auto& [key, value] : {std::pair{"num_hidden_layers", "3"},
                                   {"text_config.num_experts", "8"},
                                   {"tie_word_embeddings", "true"},
                                   {"partial_rotary_factor", "0.5"},
                                   {"rope_theta", "50"},
                                   {"image_token_id", "7"}}) {
    ModelRegistry().apply_setting(config, key, value);
  }
  config.set_dtype(DType::float32);
  const HybridConfig changed = HybridConfig::from(config);
  CHECK(changed.mixers == std::vector{delta_mixer, attention_mixer, delta_mixer});
  CHECK(changed.experts.router.experts == 8);
  CHECK(changed.rotary_dim == 4);
  CHECK(changed.base.rope.base == 50);
  CHECK(changed.media == MediaMarks{59, 7, 62});
  CHECK((changed.base.tied_head && config.get<bool>("tie_word_embeddings")));
  CHECK(config.get<std::string>("text_config.dtype") == "float32");
  CHECK_FALSE(config.contains("num_hidden_layers"));
  CHECK_THAT(refusal([&] { ModelRegistry().apply_setting(config, "hiden_size", "8"); }),
             says("did you mean 'hidden_size'"));

  ModelConfig irregular = ModelConfig::read("data/models/qwen3_5");
  ModelRegistry().apply_setting(irregular, "num_hidden_layers", "2");
  CHECK(HybridConfig::from(irregular).mixers == std::vector{attention_mixer, delta_mixer});
  ModelRegistry().apply_setting(irregular, "num_hidden_layers", "3");
  CHECK_THAT(refusal([&] { HybridConfig::from(irregular); }), says("each of the 3 layers"));
  ModelRegistry().apply_setting(irregular, "full_attention_interval", "3");
  CHECK(HybridConfig::from(irregular).mixers == std::vector{delta_mixer, delta_mixer, attention_mixer});
}

TEST_CASE("Qwen3.5 in FP8 has three names") {
  const ModelConfig config = find_preset("qwen3.5-35b-a3b-fp8").value();
  CHECK(config.get<std::string>("quantization_config.quant_method") == "fp8");
  for (const char* name : {"qwen3.5-35b-fp8", "Qwen/Qwen3.5-35B-A3B-FP8"})
    CHECK(find_preset(name).value().json() == config.json());
}

}  // namespace
}  // namespace tessera::test
