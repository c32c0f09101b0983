#include <algorithm>
#include <cmath>

#include "formats/yarn_config.hpp"
#include "io/config_text.hpp"
#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/models/dense_config.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/models/registry.hpp"
#include "tessera/models/rope_reader.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::test {
namespace {

using Ids = std::vector<std::int32_t>;

DenseConfig dense(const std::string& type, const std::string& members = "") {
  return DenseConfig::from(config_of(type, members));
}

void check_dense_refusals(const std::string& type, Refusals cases) {
  for (const auto& item : cases) {
    CHECK_THAT(refusal([&] { dense(type, item.first); }), says("my.json: ") && says(item.second));
  }
}

DenseConfig dense_preset(std::string_view name) { return DenseConfig::from(find_preset(name).value_or(parse("{}"))); }

std::int64_t parameters(const DenseConfig& c) {
  const std::int64_t layer = c.hidden_size * (2 * (c.heads + c.kv_heads) * c.head_dim + 3 * c.intermediate_size + 2);
  return c.layers * (layer + (c.qk_norm ? 2 * c.head_dim : 0)) +
         c.hidden_size * (c.vocab_size * (c.tied_head ? 1 : 2) + 1);
}

TEST_CASE("getters take any spelling of a number, and no other type") {
  const ModelConfig config = parse(R"({"a": 1e4, "b": 1.5, "c": null, "d": {"e": [1, 2.0]}, "f.g": "3", "h": true})");
  CHECK(config.get<std::int64_t>("a") == 10000);
  CHECK(config.get<double>("b") == 1.5);
  CHECK(config.get<std::int64_t>("c", 7) == 7);
  CHECK(config.get<std::vector<std::int64_t>>("d.e") == std::vector<std::int64_t>{1, 2});
  CHECK(config.get<std::string>("f.g") == "3");
  CHECK(config.get<bool>("h", false));
  CHECK_FALSE(config.contains("c"));
  CHECK(refusal([&] { config.get<std::int64_t>("b", 0); }) == "my.json: 'b' is 1.5, but it must be an integer");
  CHECK(refusal([&] { config.get<double>("c"); }) == "my.json: 'c' is not set, but the model needs it");
  CHECK_THAT(refusal([&] { config.get<double>("f.g"); }), says("is \"3\", but it must be a number"));
  CHECK_THAT(refusal([&] { config.get<bool>("a"); }), says("true or false"));
  CHECK_THAT(refusal([&] { config.get<std::vector<std::string>>("d.e"); }), says("each item is a string"));

  CHECK(config.end_of_sequence_ids().empty());
  CHECK(parse(R"({"eos_token_id": 2})").end_of_sequence_ids() == Ids{2});
  CHECK(parse(R"({"eos_token_id": [5, 3]})").end_of_sequence_ids() == Ids{5, 3});
  CHECK_THAT(refusal([] { parse(R"({"eos_token_id": [3e9]})").end_of_sequence_ids(); }), says("must be a token id"));
}

TEST_CASE("a config is written as it was read, apart from what was set") {
  const ScratchFolder folder;
  const ModelConfig original = ModelConfig::read("data/models/llama");
  original.write(folder / "new");
  CHECK(read_bytes(folder / "new/config.json") == read_bytes("data/models/llama/config.json"));

  ModelConfig changed = original;
  changed.set("rope_scaling.factor", "2");
  changed.set("hidden_act", "gelu");
  changed.set("extra.list", "[1, 2]");
  changed.set_dtype(DType::float32);
  changed.write(folder.path());
  const ModelConfig read = ModelConfig::read(folder / "config.json");
  CHECK(read.get<double>("rope_scaling.factor") == 2);
  CHECK(original.get<double>("rope_scaling.factor") == 8);
  CHECK(read.get<std::string>("hidden_act") == "gelu");
  CHECK(read.get<std::vector<std::int64_t>>("extra.list").size() == 2);
  CHECK(read.get<std::string>("torch_dtype") == "float32");
  std::vector<std::string> keys = original.keys();
  keys.emplace_back("extra");
  CHECK(read.keys() == keys);

  ModelConfig recent = parse(R"({"dtype": null})");
  recent.set_dtype(DType::bfloat16);
  CHECK(recent.json() == "{\n  \"dtype\": \"bfloat16\"\n}\n");
  CHECK_THAT(refusal([&] { recent.set_dtype(DType::e4m3); }), says("not e4m3"));
  CHECK_THAT(refusal([&] { recent.set("dtype.x", "1"); }), says("'dtype' is \"bfloat16\", but it must be an object"));
  CHECK_THAT(refusal([&] { recent.set("a.", "1"); }), says("'a.' is not a key"));
}

TEST_CASE("a config file that is not a JSON object is refused with the place") {
  const ScratchFolder folder;
  CHECK_THAT(refusal([&] { ModelConfig::read(folder.path()); }), says("config.json: cannot open it"));
  CHECK(ModelConfig::read(folder.write("config.json", "\xEF\xBB\xBF{\r\n\"a\": true}\r\n")).get<bool>("a"));
  for (const auto& [text, cause] : Refusals{{"", "is empty"},
                                            {"{\n\"a\": 1,\n}", "line 3, column 1"},
                                            {"[1]", "holds [1], not a JSON object"},
                                            {R"({"a": 1, "a": 2})", "'a' appears twice"},
                                            {"\xFF\xFE{", "UTF-16 text; save it as UTF-8"}}) {
    folder.write("config.json", text);
    CHECK_THAT(refusal([&] { ModelConfig::read(folder.path()); }), says("config.json: ") && says(cause));
  }
  std::filesystem::resize_file(folder / "config.json", 33 << 20);
  CHECK_THAT(refusal([&] { ModelConfig::read(folder.path()); }), says("the limit for JSON is 33554432"));
}

TEST_CASE("Infinity and NaN are kept in keys that nothing reads, and refused in others") {
  const ScratchFolder folder;
  folder.write("config.json", R"({"a": [null, Infinity, "\" NaN", -Infinity], "null": {"b": NaN}, "c": null})");
  const ModelConfig config = ModelConfig::read(folder.path());
  std::string text = config.json();
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  const std::string expected = R"({"a":[null,Infinity,"\"NaN",-Infinity],"null":{"b":NaN},"c":null})";
  CHECK(text == expected);
  CHECK(dense("llama", R"("time_step_limit": [0.0, Infinity])").layers == 32);
  check_dense_refusals("llama", {{R"("rms_norm_eps": NaN)", "'rms_norm_eps' is NaN, but it must be a number"},
                                 {R"("rope_theta": Infinity)", "'rope_theta' is Infinity"},
                                 {R"("hidden_size": -Infinity)", "it must be an integer"},
                                 {R"("a": Infinityy)", "not valid JSON"}});
}

TEST_CASE("a mistyped key gets a suggestion") {
  const ModelConfig config = parse(R"({"custom": {"depth": 1}})");
  const auto verdict = [&](const char* key) { return refusal([&] { config.check_key(key, DenseConfig::keys()); }); };
  for (const char* key : {"custom.depth", "head_dim", "rope_scaling.beta_fast"}) CHECK(verdict(key) == "(accepted)");
  CHECK(verdict("hiden_size") == "my.json: there is no setting 'hiden_size'; did you mean 'hidden_size'?");
  CHECK_THAT(verdict("vocab"), says("did you mean 'vocab_size'?"));
  CHECK_THAT(verdict("num_layers"), says("did you mean 'num_hidden_layers'?"));
  CHECK(verdict("colour") == "my.json: there is no setting 'colour'");
  CHECK(did_you_mean("FDSP", {"data", "fsdp"}) == "; did you mean 'fsdp'?");
  CHECK(did_you_mean("", {"data"}).empty());
}

TEST_CASE("the golden configs are read in full") {
  const RopeConfig llama3{.base = 500, .kind = RopeKind::llama3, .factor = 8, .original_positions = 64};
  CHECK(DenseConfig::from(ModelConfig::read("data/models/llama")) ==
        DenseConfig{256, 64, 128, 2, 8, 4, 8, 512, 1e-5F, 0.02F, false, false, false, false, llama3});
  CHECK(DenseConfig::from(ModelConfig::read("data/models/qwen3")) ==
        DenseConfig{.hidden_size = 64, .intermediate_size = 96, .layers = 2, .heads = 8, .head_dim = 16});
}

TEST_CASE("absent keys have each family's defaults, and harmless ones pass") {
  CHECK(dense("llama") ==
        DenseConfig{32000, 4096, 11008, 32, 32, 32, 128, 2048, 1e-6F, 0.02F, false, false, false, false, {}});
  CHECK(dense("qwen3") ==
        DenseConfig{151936, 4096, 22016, 32, 32, 32, 128, 32768, 1e-6F, 0.02F, true, false, false, false, {}});
  CHECK(dense("llama", R"("num_attention_heads": 64)").kv_heads == 64);
  CHECK(dense("qwen3", R"("num_attention_heads": 64)").kv_heads == 32);
  CHECK(dense("qwen3", R"("num_attention_heads": 64, "num_key_value_heads": null)").kv_heads == 64);
  CHECK(dense("llama", R"("mlp_bias": true)").mlp_bias);
  CHECK(dense("qwen3", R"("attention_bias": true)").attention_bias);
  for (const char* members :
       {R"("sliding_window": 16, "use_cache": false, "quantization_config": null, "unheard_of": {"x": 1})",
        R"("use_sliding_window": true, "max_window_layers": 32)",
        R"("use_sliding_window": true, "sliding_window": null)",
        R"("rope_scaling": {}, "rope_parameters": {"rope_type": "default"}, "partial_rotary_factor": 1.0)"}) {
    CHECK(dense("qwen3", members) == dense("qwen3"));
  }
}

TEST_CASE("a value that asks for other maths is refused by file and key") {
  check_dense_refusals("phi3", {{"", "'model_type' is \"phi3\", but it must be one of qwen3, llama"}});
  check_dense_refusals("qwen3", {{R"("hidden_act": "gelu")", "'hidden_act' is \"gelu\", but only silu"},
                                 {R"("architectures": ["Qwen3ForSequenceClassification"])", "only Qwen3ForCausalLM"},
                                 {R"("auto_map": {"AutoModelForCausalLM": "a.B"})", "own code is not run"},
                                 {R"("quantization_config": {"quant_method": "awq"})", R"(quant_method' is "awq")"},
                                 {R"("per_layer_config": {"0": {"head_dim": 8}})", "all layers must be alike"},
                                 {R"("attention_dropout": 0.1)", "'attention_dropout' is 0.1"},
                                 {R"("is_causal": false)", "'is_causal' is false"},
                                 {R"("mlp_bias": true)", "'mlp_bias' is true"},
                                 {R"("use_sliding_window": true)", "'use_sliding_window' is true"},
                                 {R"("layer_types": ["sliding_attention"])", "only full attention"},
                                 {R"("layer_types": ["full_attention"])", "each of the 32 layers"},
                                 {R"("head_dim": 7)", "'head_dim' is 7, but rotary positions need an even width"},
                                 {R"("num_key_value_heads": 5)", "multiple of num_key_value_heads, which is 5"},
                                 {R"("num_key_value_heads": 0)", "'num_key_value_heads' is 0, but it must be from 1"},
                                 {R"("hidden_size": 1e12)", "'hidden_size' is 1e12, but it must be from 1 to 1048576"},
                                 {R"("rms_norm_eps": -1)", "'rms_norm_eps' is -1"}});
  check_dense_refusals("llama", {{R"("hidden_size": 100)", "multiple of num_attention_heads, which is 32"},
                                 {R"("hidden_size": 96)", "even width, and a head has 3"},
                                 {R"("sliding_window": 16)", "'sliding_window' is 16"},
                                 {R"("rope_interleaved": true)", "'rope_interleaved' is true"}});
}

TEST_CASE("a suggestion never leads to other maths") {
  const auto check_no_suggestion = [](const auto& action) {
    CHECK_THAT(refusal(action), says("my.json: ") && !says("did you mean"));
  };
  for (const char* type :
       {"qwen", "qwen4", "qwen33", "qwen4_moe", "llama4", "llava", "mllama", "deepseek_v4", "deepseek"})
    check_no_suggestion([&] { ModelRegistry().describe(config_of(type)); });
  for (const std::string members : {R"("type": "llama4")", R"("type": "llama")", R"("type": "yarn", "scale": 2)",
                                    R"("type": "yarn", "beta": 2)", R"("type": "yarn", "attention_scale": 2)",
                                    R"("type": "yarn", "atten_factor": 2)", R"("type": "llama3", "freq_factor": 2)"})
    check_no_suggestion([&] { dense("llama", R"("rope_scaling": {)" + members + "}"); });
  for (const char* key : {"moe_intermediate_size", "num_heads", "v_head_dim", "rope_scaling.beta"})
    check_no_suggestion([&] { parse("{}").check_key(key, DenseConfig::keys()); });
  for (const char* key : {"hidden-size", "HIDDEN_SIZE", "hiddden_size", "hidden_szie", "hidden_sise", "hidden_siz"})
    CHECK_THAT(refusal([&] { parse("{}").check_key(key, DenseConfig::keys()); }), says("did you mean 'hidden_size'?"));
}

TEST_CASE("YaRN's attn_factor multiplies the usual amplitude") {
  const auto yarn = [](const std::string& more) {
    return config_of("qwen3", R"("rope_scaling": {"rope_type": "yarn", "factor": 4.0, )" + more + "}");
  };
  const auto amplitude = [](const ModelConfig& config) {
    return rope_table(DenseConfig::from(config).rope, 8).amplitude;
  };
  ModelConfig released = yarn(R"("attn_factor": 0.8782488562869419)");  // DeepSeek-R1-0528-Qwen3-8B's.
  CHECK(amplitude(released) == 1);
  CHECK(amplitude(yarn(R"("attn_factor": 2)")) == static_cast<float>(2 * (0.1 * std::log(4) + 1)));
  CHECK(amplitude(yarn(R"("attn_factor": 2, "mscale": 0.7, "mscale_all_dim": 0.7)")) == 2);
  CHECK_THAT(refusal([&] { amplitude(yarn(R"("attn_factor": 2, "attention_factor": 2)")); }), says("makes it 2.277"));

  const RopeConfig before = DenseConfig::from(released).rope;
  detail::spell_out_yarn_amplitude(released);
  CHECK(static_cast<float>(released.get<double>("rope_scaling.attention_factor")) == 1);
  CHECK(DenseConfig::from(released).rope == before);
}

TEST_CASE("rotary settings that are unknown or ambiguous are refused") {
  check_dense_refusals(
      "llama",
      {{R"("rope_scaling": {"type": "dynamic", "factor": 2})", "'rope_scaling.type' is \"dynamic\", but only"},
       {R"("rope_scaling": {"type": "yarn", "beta_fst": 2})", "no such setting; did you mean 'beta_fast'?"},
       {R"("rope_scaling": {"factor": 2})", "without a rope_type"},
       {R"("rope_scaling": {"type": "linear"})", "'rope_scaling.factor' is not set"},
       {R"("rope_scaling": {"type": "linear", "factor": 0})", "'rope_scaling.factor' is 0"},
       {R"("rope_scaling": {"type": "linear", "rope_type": "yarn"})", "'rope_scaling.type' is linear; keep one"},
       {R"("rope_scaling": {"type": "yarn", "beta_slow": 64})", "must not be below beta_slow"},
       {R"("rope_scaling": {"type": "llama3", "factor": 8, "low_freq_factor": 4, "high_freq_factor": 1})",
        "must not be below low_freq_factor"},
       {R"("rope_scaling": "yarn")", "it must be an object"},
       {R"("rope_scaling": {"type": "yarn"}, "rope_parameters": {"rope_theta": 500})", "says otherwise"},
       {R"("rope_theta": 100, "rope_parameters": {"rope_theta": 500})", "'rope_theta' is 100; keep one"},
       {R"("rope_theta": 0)", "'rope_theta' is 0"},
       {R"("partial_rotary_factor": 0.5)", "'partial_rotary_factor' is 0.5"},
       {R"("rope_parameters": {"partial_rotary_factor": 0.5})", "'rope_parameters.partial_rotary_factor' is 0.5"}});
  const ModelConfig partial = parse(R"({"rope_parameters": {"partial_rotary_factor": 0.5, "mrope_section": [1]}})");
  CHECK(read_rope(partial, 64, {"partial_rotary_factor", "mrope_section"}) == RopeConfig{});
  CHECK_THAT(refusal([] { rope_table({}, 7); }), says("positive and even, not 7"));
  CHECK_THAT(refusal([] { rope_table({.kind = RopeKind::yarn}, 8); }), says("original_positions must be positive"));
}

TEST_CASE("every spelling of the rotary settings gives the same model") {
  const RopeConfig expected{.base = 500, .kind = RopeKind::yarn, .factor = 4, .original_positions = 2048};
  for (const char* members :
       {R"("rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4})",
        R"("rope_theta": 5e2, "rope_scaling": {"rope_type": "yarn", "type": "yarn", "factor": 4})",
        R"("rope_theta": 500, "rope_parameters": {"type": "yarn", "factor": 4.0})",
        R"("rope_parameters": {"rope_type": "yarn", "rope_theta": 500, "factor": 4})"}) {
    CHECK(dense("llama", members).rope == expected);
  }
}

TEST_CASE("rotary tables equal those of transformers") {
  struct Case {
    const char* config;
    float amplitude;
    std::vector<float> frequencies;
  };
  // From LlamaRotaryEmbedding in transformers 5.27, with head_dim 12 and max_position_embeddings 2048.
  const Case cases[] = {
      {R"({})", 1.0F, {1.0F, 0.21544345F, 0.046415884F, 0.01F, 0.0021544343F, 0.00046415895F}},
      {R"({"rope_theta": 1000000.0})", 1.0F, {1.0F, 0.099999994F, 0.009999999F, 0.001F, 9.999997e-05F, 1.0000003e-05F}},
      {R"({"rope_scaling": {"type": "linear", "factor": 3}})",
       1.0F,
       {0.33333334F, 0.071814485F, 0.015471961F, 0.0033333332F, 0.00071814476F, 0.00015471964F}},
      {R"({"rope_theta": 500, "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
           "high_freq_factor": 4, "original_max_position_embeddings": 64}})",
       1.0F,
       {1.0F, 0.31515002F, 0.026161287F, 0.00559017F, 0.0019842512F, 0.0007043174F}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 512}})",
       1.1386294F,
       {1.0F, 0.16158257F, 0.02320794F, 0.0025F, 0.0005386086F, 0.00011603974F}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 512,
           "truncate": false}})",
       1.1386294F,
       {1.0F, 0.18745363F, 0.024966637F, 0.0025F, 0.0005386086F, 0.00011603974F}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 512, "beta_fast": 8,
           "beta_slow": 2, "attention_factor": 1.5}})",
       1.5F,
       {1.0F, 0.21544345F, 0.029009927F, 0.0025F, 0.0005386086F, 0.00011603974F}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 512, "mscale": 1,
           "mscale_all_dim": 0.707}})",
       1.0369928F,
       {1.0F, 0.16158257F, 0.02320794F, 0.0025F, 0.0005386086F, 0.00011603974F}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 512, "mscale": 0.5,
           "beta_fast": 0, "truncate": null}})",
       1.1386294F,
       {1.0F, 0.18745363F, 0.024966637F, 0.0025F, 0.0005386086F, 0.00011603974F}},
      {R"({"rope_parameters": {"rope_type": "yarn", "rope_theta": 100000.0, "factor": null,
           "original_max_position_embeddings": 256}})",
       1.2079442F,
       {1.0F, 0.082563706F, 0.002693043F, 0.00039528473F, 5.8019843e-05F, 8.516153e-06F}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 2}})",
       1.0693147F,
       {1.0F, 0.21544345F, 0.0386799F, 0.0066666664F, 0.0010772172F, 0.00023207947F}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 0.5, "original_max_position_embeddings": 6}})",
       1.0F,
       {1.0F, 0.4308869F, 0.09283177F, 0.02F, 0.0043088687F, 0.0009283179F}},
  };
  for (const Case& expected : cases) {
    INFO(expected.config);
    const RopeTable table = rope_table(read_rope(parse(expected.config), 2048), 12);
    CHECK(table.amplitude == expected.amplitude);
    REQUIRE(table.frequencies.size() == expected.frequencies.size());
    for (std::size_t i = 0; i < table.frequencies.size(); ++i) {
      CHECK(std::abs(table.frequencies[i] / expected.frequencies[i] - 1) < 3e-7F);  // Two units in the last place.
    }
  }
}

TEST_CASE("a dense model's list of layers follows a setting of fewer layers") {
  ModelConfig config =
      config_of("qwen3", R"("num_hidden_layers": 2, "layer_types": ["full_attention", "full_attention"])");
  ModelRegistry().apply_setting(config, "num_hidden_layers", "1");
  CHECK(DenseConfig::from(config).layers == 1);
}

TEST_CASE("presets have their published numbers of parameters") {
  const std::pair<std::string_view, std::int64_t> published[] = {
      {"llama2-7b", 6'738'415'616}, {"qwen3-0.6b", 596'049'920}, {"qwen3-1.7b", 1'720'574'976},
      {"qwen3-4b", 4'022'468'096},  {"qwen3-8b", 8'190'735'360}, {"qwen3-14b", 14'768'307'200},
      {"qwen3-32b", 32'762'123'264}};
  for (const std::string& name : preset_names()) {
    const std::string type = find_preset(name).value_or(parse("{}")).model_type();
    if (name == "qwen3-tiny" || (type != "qwen3" && type != "llama")) continue;
    INFO(name);
    const auto* size = std::ranges::find_if(published, [&](const auto& item) { return name.starts_with(item.first); });
    REQUIRE(size != std::end(published));
    CHECK(parameters(dense_preset(name)) == size->second);
  }
  CHECK(dense_preset("Qwen3-Tiny") == DenseConfig{});
  CHECK_FALSE(find_preset("qwen3"));
}

}  // namespace
}  // namespace tessera::test
