#include "io/config_text.hpp"
#include "io/refusal.hpp"
#include "models/golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/models/dense_reader.hpp"

namespace tessera::test {
namespace {

struct SplitNormRules : DefaultRules {
  static constexpr std::string_view stored = "heads@tensor kv@tensor mlp@tensor vocab@tensor norm@tensor embed@fsdp";
};

/// Llama's maths under another type, with other defaults and with files of its own.
ModelFamily alpaca_family() {
  const auto describe = [](const ModelConfig& config) {
    const DenseConfig base = read_dense_config(config, {.architectures = {"AlpacaForCausalLM"},
                                                        .vocab_size = 32,
                                                        .hidden_size = 16,
                                                        .intermediate_size = 24,
                                                        .layers = 2,
                                                        .heads = 2,
                                                        .max_positions = 64});
    return describe_dense(FamilyConfig(base), base);
  };
  const auto table = [](const ModelConfig&) -> WeightTable {
    return {.transposed = {"o_proj.weight"}, .prefixes = {{"model.", {"alpaca."}}}};
  };
  return {.name = "alpaca",
          .model_types = {"alpaca"},
          .describe = describe,
          .build = model_builder<DenseModel, DenseConfig>(),
          .keys = dense_keys_and({}),
          .weight_table = table,
          .presets = {{"Alpaca-Tiny", R"({"model_type": "alpaca"})", "herd/alpaca-tiny", {"cria"}}}};
}

TEST_CASE("a registry with one more family reaches it by type and by preset, and changes no other registry") {
  const ModelRegistry before;
  ModelRegistry registry = before;
  registry.add(alpaca_family());
  const ModelConfig config = registry.with_settings(find_preset("alpaca-tiny", registry).value(), {"vocab_size=40"});
  CHECK(registry.describe(config).vocab_size == 40);
  CHECK(registry.describe(registry.with_layers(config, 5)).layers == 5);
  CHECK(preset_hub_id("CRIA", registry) == "herd/alpaca-tiny");
  CHECK(preset_names(registry).back() == "Alpaca-Tiny");
  CHECK_THAT(refusal([&] { registry.with_settings(config, {"hiden_size=8"}); }), says("did you mean 'hidden_size'"));
  CHECK_THAT(refusal([&] { registry.describe(config_of("alpacca")); }), says("did you mean 'alpaca'"));

  CHECK_FALSE(find_preset("alpaca-tiny"));
  CHECK_THAT(refusal([&] { before.describe(config); }), says("it must be one of qwen3, llama"));
  const ModelRegistry alone({alpaca_family()});
  CHECK_THAT(refusal([&] { alone.describe(config_of("llama")); }), says("it must be one of alpaca"));
}

TEST_CASE("a registered family's model is saved and loaded by its table, which nobody has to pass on") {
  const ModelRegistry registry = ModelRegistry().add(alpaca_family());
  const ModelConfig config = config_of("alpaca");
  const TokenBatch batch = TokenData::synthetic({.vocabulary = 32, .length = 8}).batch(0, 2);
  const ScratchFolder whole, bare;
  Rank rank;
  const auto model = create_model(rank, config, {}, registry);
  initialize(*model, 3);
  const float loss = accumulate_gradients(*model, batch);
  save_model(*model, config, whole.path());
  CHECK(WeightFolder(whole.path()).contains("alpaca.norm.weight"));
  CHECK(has_all_weights(*model, whole.path(), config));
  CHECK_FALSE(
      has_all_weights(*create_model(rank, registry.with_layers(config, 3), {}, registry), whole.path(), config));
  CHECK(accumulate_gradients(*load_model(rank, whole.path(), {}, registry), batch) == loss);

  save_weights(*model, bare.path());
  const auto twin = create_model(rank, config, {}, registry);
  load_weights(*twin, bare.path());
  CHECK(accumulate_gradients(*twin, batch) == loss);
}

TEST_CASE("a shipped family can be registered under one's own rules") {
  ModelRegistry registry;
  ModelFamily qwen3 = registry.family("qwen3");
  qwen3.build = model_builder<DenseModel, DenseConfig, SplitNormRules>();
  registry.add(qwen3);
  CHECK(registry.families().size() == ModelRegistry().families().size());

  const GoldenCase golden("qwen3");
  const auto run = [&](const ModelRegistry& chosen) {
    return on_first_rank({{"tensor", 2}}, [&](Rank& rank) {
      const auto model = load_model(rank, golden.folder, {}, chosen);
      return std::pair(to_string(ParameterList(*model).at("model.norm.weight").layout()),
                       accumulate_gradients(*model, golden.data.batch(0, 2)));
    });
  };
  const auto [own_layout, own_loss] = run(registry);
  const auto [usual_layout, usual_loss] = run({});
  CHECK(own_layout == "embed@tensor");
  CHECK(usual_layout == "embed");
  CHECK(std::abs(own_loss - usual_loss) < 1e-5);
}

TEST_CASE("a family that is incomplete, or that claims another's names, is refused") {
  const auto verdict = [](const std::function<void(ModelFamily&)>& change) {
    ModelFamily family = alpaca_family();
    change(family);
    return refusal([&] {
      Rank rank;
      create_model(rank, config_of("alpaca"), {}, ModelRegistry().add(family));
    });
  };
  CHECK_THAT(verdict([](ModelFamily& family) { family.build = {}; }), says("'alpaca' needs all of"));
  CHECK_THAT(verdict([](ModelFamily& family) { family.model_types.emplace_back("deepseek_v3"); }),
             says("model_type 'deepseek_v3', which belongs to 'deepseek'"));
  CHECK_THAT(verdict([](ModelFamily& family) { family.presets[0].aliases = {"Qwen3-8B"}; }),
             says("preset 'qwen3-8b', which belongs to 'qwen3'"));
  CHECK_THAT(verdict([](ModelFamily& family) { family.build = ModelRegistry().family("hybrid").build; }),
             says("another type of config"));
  CHECK_THAT(verdict([](ModelFamily& family) {
               family.describe = [](const ModelConfig&) { return ModelDescription{FamilyConfig(DenseConfig())}; };
             }),
             says("must describe a model's `vocab_size`"));
  CHECK_THAT(refusal([] { ModelRegistry().family("lama"); }), says("did you mean 'llama'"));
}

TEST_CASE("every shipped family passes its recipe on without the help of create_model") {
  const ModelRegistry registry;
  for (const auto& folder : std::filesystem::directory_iterator("data/models")) {
    const ModelConfig config = ModelConfig::read(folder.path());
    Rank rank = Rank::dry_run({});
    const DecoderOptions options{.prediction_weight = 0.1F, .recipe = Recipe::fp8_full()};
    const auto model = registry.family_of(config).build(rank, registry.describe(config), {.decoder = options});
    for (const ProductReport& line : quantization_report(*model)) {
      INFO(folder.path() << ": " << line.path);
      CHECK(line.recipe.quantizes() == options.recipe.covers(line.operation));
    }
  }
}

TEST_CASE("a description answers for its family") {
  const ModelRegistry registry;
  const ModelConfig nano = find_preset("deepseek3-nano").value();
  const ModelDescription description = registry.describe(nano);
  CHECK(description.is_prediction_parameter(description.prediction_marker));
  CHECK(description.is_prediction_parameter("model.layers.4.eh_proj.weight"));
  CHECK_FALSE(description.is_prediction_parameter("model.layers.3.mlp.gate.weight"));
  CHECK(registry.describe(GoldenCase("qwen3_5_moe").config).media == MediaMarks{59, 61, 62});

  CHECK(registry.same_model(nano, registry.with_settings(nano, {"initializer_range=0.5", "use_cache=false"})));
  CHECK_FALSE(registry.same_model(nano, registry.with_settings(nano, {"routed_scaling_factor=2"})));
  CHECK_FALSE(registry.same_model(nano, find_preset("qwen3-tiny").value()));
}

}  // namespace
}  // namespace tessera::test
