// The configs of the families with sliding windows: Qwen2, Mistral and Gemma 3.

#include "config_text.hpp"
#include "refusal.hpp"
#include "support/catch.hpp"
#include "tessera/models/gemma3/config.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/models/registry.hpp"

namespace tessera::test {
namespace {

using Windows = std::vector<std::optional<std::int64_t>>;
constexpr std::nullopt_t no_window = std::nullopt;

Windows windows_of(const std::string& type, const std::string& members, const std::vector<std::string>& settings = {}) {
  const ModelRegistry registry;
  const ModelConfig config = config_of(type, R"("num_hidden_layers": 3)" + (members.empty() ? "" : "," + members));
  return registry.describe(registry.with_settings(config, settings)).windows;
}

Gemma3Config gemma(const std::string& members = "") { return Gemma3Config::from(config_of("gemma3_text", members)); }

const std::string middle_is_full = R"("layer_types": ["sliding_attention", "full_attention", "sliding_attention"])";

TEST_CASE("each family's keys give its layers the windows that transformers gives them") {
  CHECK(windows_of("qwen2", R"("sliding_window": 8, "max_window_layers": 1)").empty());
  CHECK(windows_of("qwen2", R"("use_sliding_window": true, "max_window_layers": 1)") == Windows{no_window, 4096, 4096});
  CHECK(windows_of("qwen2", R"("use_sliding_window": true, "sliding_window": null, "max_window_layers": 0)").empty());
  CHECK(windows_of("qwen2", R"("use_sliding_window": true, "sliding_window": 8,)" + middle_is_full) ==
        Windows{8, no_window, 8});
  CHECK(windows_of("mistral", "") == Windows{4096, 4096, 4096});
  CHECK(windows_of("mistral", R"("sliding_window": null)").empty());
  for (const char* type : {"mistral", "ministral", "gemma3_text"})
    CHECK(windows_of(type, R"("sliding_window": 8,)" + middle_is_full) == Windows{8, no_window, 8});
  CHECK(windows_of("gemma3_text", R"("sliding_window_pattern": 3)") == Windows{4096, 4096, no_window});
}

TEST_CASE("a setting that places the windows is not overridden by the config's layer_types") {
  CHECK(windows_of("gemma3_text", middle_is_full, {"sliding_window_pattern=3"}) == Windows{4096, 4096, no_window});
  const std::string all_full = R"("layer_types": ["full_attention", "full_attention", "full_attention"])";
  CHECK(windows_of("qwen2", all_full, {"use_sliding_window=true", "max_window_layers=2"}) ==
        Windows{no_window, no_window, 4096});
  CHECK(windows_of("mistral", middle_is_full, {"num_hidden_layers=2"}) == Windows{4096, no_window});
}

TEST_CASE("Gemma 3's rotary settings mean the same in either spelling") {
  const Gemma3Config older =
      gemma(R"("rope_theta": 500, "rope_local_base_freq": 50, "rope_scaling": {"rope_type": "linear", "factor": 8})");
  CHECK(older.base.rope == RopeConfig{500, RopeKind::linear, 8});
  CHECK(older.local_rope == RopeConfig{50});
  const std::string newer = R"("rope_parameters": {"sliding_attention": {"rope_type": "default", "rope_theta": 50},
      "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 500}})";
  CHECK(gemma(newer) == older);
  CHECK((gemma().base.rope == RopeConfig{1e6} && gemma().local_rope == RopeConfig{1e4}));

  const auto changed = Gemma3Config::from(
      ModelRegistry().with_settings(config_of("gemma3_text", newer), {"rope_theta=7", "rope_local_base_freq=9"}));
  CHECK((changed.base.rope == RopeConfig{7, RopeKind::linear, 8} && changed.local_rope == RopeConfig{9}));
}

TEST_CASE("a setting of Gemma 3's rope_scaling replaces the newer spelling") {
  const ModelConfig saved = config_of("gemma3_text", R"("rope_parameters": {"sliding_attention": {"rope_theta": 50},
      "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 500}})");
  const auto with = [&](const std::string& setting) {
    return Gemma3Config::from(ModelRegistry().with_settings(saved, {setting}));
  };
  CHECK(with("rope_scaling=null") == gemma(R"("rope_theta": 500, "rope_local_base_freq": 50)"));
  CHECK(with(R"(rope_scaling={"rope_type": "linear", "factor": 2})").base.rope == RopeConfig{500, RopeKind::linear, 2});
  // transformers cannot read a rope_scaling beside only the other section.
  const ModelConfig local = ModelRegistry().with_settings(find_preset("gemma3-4b").value(),
                                                          {"rope_parameters.sliding_attention.rope_type=default"});
  CHECK(local.contains("rope_parameters.full_attention"));
  CHECK(Gemma3Config::from(local) == Gemma3Config::from(find_preset("gemma3-4b").value()));
}

TEST_CASE("a multimodal Gemma 3 that leaves most keys to their defaults is its preset") {
  const ModelConfig released = config_of("gemma3", R"("architectures": ["Gemma3ForConditionalGeneration"],
      "text_config": {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240,
                      "num_hidden_layers": 34, "sliding_window": 1024,
                      "rope_scaling": {"factor": 8.0, "rope_type": "linear"}})");
  Gemma3Config expected = Gemma3Config::from(find_preset("gemma3-4b").value());
  expected.media = {255999, 262144};
  CHECK(Gemma3Config::from(released) == expected);
  CHECK_FALSE(gemma(R"("pad_token_id": null)").base.padding_id);
}

TEST_CASE("these families refuse what asks for other maths") {
  const auto check = [](const std::string& type, Refusals cases) {
    for (const auto& item : cases) CHECK_THAT(refusal([&] { windows_of(type, item.first); }), says(item.second));
  };
  check("qwen2", {{middle_is_full, "needs a sliding_window that is in use"}});
  check("mistral", {{R"("sliding_window": 0)", "'sliding_window' is 0"},
                    {R"("attention_bias": true)", "has no biases"},
                    {R"("layer_types": ["full_attention"])", "each of the 3 layers"},
                    {R"("layer_types": ["full_attention", "full_attention", "chunked_attention"])", "not chunked"}});
  check("gemma3_text", {{R"("final_logit_softcapping": 30)", "no soft caps"},
                        {R"("attn_logit_softcapping": 50)", "no soft caps"},
                        {R"("use_bidirectional_attention": true)", "only causal"},
                        {R"("hidden_activation": "gelu")", "only gelu_pytorch_tanh"},
                        {R"("sliding_window": null)", "need one"},
                        {R"("rope_parameters": {"rope_theta": 5})", "belong under full_attention"}});
  check("gemma3",
        {{"", "one without is gemma3_text"}, {R"("text_config": {"model_type": "gemma2"})", "it must be gemma3_text"}});
}

TEST_CASE("a null rope_scaling also removes the scaling that transformers 5 keeps among the rope_parameters") {
  const ModelRegistry registry;
  const auto with_rope = [](const std::string& settings) {
    return config_of("qwen2", R"("rope_parameters": {"rope_theta": 500, )" + settings + "}");
  };
  const ModelConfig plain = with_rope(R"("rope_type": "default")"),
                    scaled = with_rope(R"("rope_type": "linear", "factor": 4)");
  CHECK_FALSE(registry.same_model(scaled, plain));
  CHECK(registry.same_model(registry.with_settings(scaled, {"rope_scaling=null"}), plain));
}

TEST_CASE("a relative with other maths is refused, and never sent to a shipped family") {
  for (const char* type :
       {"qwen", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "mixtral", "mistral3", "mistral4", "ministral3", "gemma",
        "gemma2", "gemma3n", "gemma3n_text", "gemma4_text", "kimi_k25", "kimi_linear"}) {
    CHECK_THAT(refusal([&] { ModelRegistry().describe(config_of(type)); }),
               says("'model_type'") && !says("did you mean"));
  }
}

}  // namespace
}  // namespace tessera::test
