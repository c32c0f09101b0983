// The two ways by which a recipe reaches a model's products.

#include "quant/passes.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {
namespace {

enum class Route : std::uint8_t { built_in, rules };

struct Trained {
  Floats losses;
  std::int64_t products = 0;  ///< With codes.
  std::string report;
};

Trained train_briefly(const std::string& golden, const char* mesh, const Recipe& recipe, Route route,
                      DecoderOptions options = {}, std::int64_t microbatches = 1) {
  const std::string folder = "data/models/" + golden;
  if (route == Route::built_in) options.recipe = recipe;
  return on_first_rank(Mesh::parse(mesh), [&](Rank& rank) {
    const auto model = create_model(rank, ModelConfig::read(folder), {.decoder = options});
    if (route == Route::rules) quantize(*model, recipe);
    initialize(*model, 1);
    AdamW optimizer(*model);
    Trained trained;
    for (std::int64_t step = 0; step < 3; ++step) {
      const TokenBatch batch = TokenData::synthetic({.vocabulary = 50, .length = 8}).batch(8 * step, 8);
      trained.losses.push_back(accumulate_gradients(*model, batch, microbatches));
      model->finish_step(optimizer.step(3e-3).applied);
    }
    trained.products = rank.device().usage().fp8_products + rank.device().usage().int8_products;
    trained.report = to_string(quantization_report(*model));
    return trained;
  });
}

struct RulesFixture {
  Rank rank = Rank::dry_run({});
  std::unique_ptr<LanguageModel> model = create_model(rank, ModelConfig::read("data/models/deepseek_v3"));

  int apply(const std::string& json) const { return quantize(*model, parse_quantization_rules(json, "rules.json")); }
  Recipe recipe_of(const std::string& module) const {
    return ParameterList(*model).at("model.layers.1." + module + ".weight").recipe();
  }
};

}  // namespace

TEST_CASE("Both routes give a DeepSeek model the same bits under every recipe") {
  const Recipe recipe = Recipe::named(GENERATE(from_range(Recipe::names())));
  INFO(recipe.name);
  const Trained by_rules = train_briefly("deepseek_v3", "expert=2", recipe, Route::rules);
  CHECK((by_rules.products > 0) == recipe.quantizes());
  const Trained built_in = train_briefly("deepseek_v3", "expert=2", recipe, Route::built_in);
  CHECK(built_in.losses == by_rules.losses);
  CHECK(built_in.products == by_rules.products);
  CHECK(built_in.report == by_rules.report);
  CHECK(train_briefly("deepseek_v3", "expert=2", recipe, Route::rules, {.recompute = true}).losses == by_rules.losses);
}

TEST_CASE("No family drops a recipe on any route") {
  for (const auto& entry : std::filesystem::directory_iterator("data/models")) {
    const std::string golden = entry.path().filename();
    INFO(golden);
    const ModelConfig config = ModelConfig::read(entry.path());
    for (const Route route : {Route::built_in, Route::rules}) {
      DecoderOptions options{.prediction_weight = golden == "deepseek_v3_objective" ? 0.1F : 0};
      if (route == Route::built_in) options.recipe = Recipe::fp8_full();
      Rank rank = Rank::dry_run({});
      const auto model = create_model(rank, config, {.decoder = options});
      if (route == Route::rules) quantize(*model, Recipe::fp8_full());
      initialize(*model, 0);
      accumulate_gradients(*model, TokenData::synthetic({.vocabulary = 50, .length = 4}).batch(0, 1));
      const auto report = quantization_report(*model);
      const auto products =
          std::ranges::count_if(report, [](const auto& line) { return line.operation != Operation::none; });
      CHECK(rank.device().usage().fp8_products == 3 * products);
    }
  }
}

TEST_CASE("The batch split runs every product of both halves in fp8, and follows the plain schedule") {
  const Recipe recipe = Recipe::fp8_full();
  const Trained plain = train_briefly("deepseek_v3", "expert=2", recipe, Route::rules);
  const Trained split = train_briefly("deepseek_v3", "expert=2", recipe, Route::rules, {.batch_split = true});
  CHECK(split.products == 2 * plain.products);
  CHECK(split.report == plain.report);
  // Forward scales are per token, so the first loss is the same. The weight gradients' scales are per half.
  CHECK(std::abs(split.losses[0] - plain.losses[0]) < 1e-5);
  CHECK(largest_error(split.losses, plain.losses) < 0.01 * plain.losses.back());
}

TEST_CASE("The first loss under a recipe does not depend on the mesh") {
  const Recipe recipe = Recipe::named(GENERATE(from_range(Recipe::names())));
  INFO(recipe.name);
  const Floats alone = train_briefly("deepseek_v3", "data=1", recipe, Route::rules).losses;
  const Floats spread = train_briefly("deepseek_v3", "fsdp=2,expert=2,tensor=2", recipe, Route::rules).losses;
  CHECK(std::abs(spread[0] - alone[0]) < 1e-3);
  CHECK(largest_error(spread, alone) < 0.01 * alone.back());
}

TEST_CASE_METHOD(RulesFixture, "The first rule that matches a path and an operation wins") {
  apply(R"([{"module_path": "lm_head|.*o_proj"},
            {"op_names": ["ragged_dot"], "recipe": "fp8_block"},
            {"module_path": ".*\\.self_attn\\..*", "recipe": "fp8_full", "weight_calibration_method": "fixed,-224,224"},
            {"module_path": ".*\\.weight", "weight_qtype": "int8", "act_qtype": "int8", "tile_size": 32}])");
  CHECK(recipe_of("self_attn.o_proj") == Recipe());
  CHECK(recipe_of("mlp.experts.up_proj") == Recipe::fp8_block());
  CHECK(recipe_of("self_attn.kv_b_proj").weights.calibration == Calibration::fixed(-224, 224));
  CHECK(recipe_of("self_attn.kv_b_proj").activations == Recipe::fp8_full().activations);
  CHECK(describe(recipe_of("mlp.gate")) ==
        "forward int8/1x32 x int8/1x32, input gradient unquantized x unquantized, weight gradient unquantized x "
        "unquantized");
  CHECK_THAT(to_string(quantization_report(*model)),
             says("not quantized\n  model.embed_tokens.weight\n  model.layers.{0-1}.self_attn.o_proj.weight\n  "
                  "lm_head.weight\n") &&
                 says("fp8_block: forward e4m3/1x128 x e4m3/128x128"));
}

TEST_CASE_METHOD(RulesFixture, "A rule chooses what is saved for the backward pass, and null takes a type away") {
  const Residuals residuals = GENERATE(Residuals::codes, Residuals::requantized, Residuals::original);
  apply(R"([{"recipe": "fp8_full", "residuals": ")" + std::string(to_string(residuals)) + "\"}]");
  CHECK(recipe_of("self_attn.o_proj").residuals == residuals);
  apply(R"([{"recipe": "fp8_full", "bwd_qtype": null}])");
  CHECK(!recipe_of("self_attn.o_proj").gradients.quantizes());
  CHECK(recipe_of("self_attn.o_proj").weights == Recipe::fp8_full().weights);
}

TEST_CASE_METHOD(RulesFixture, "Rules that are impossible or have no effect are refused, and change nothing") {
  const auto [rule, reason] = GENERATE(table<std::string, const char*>({
      {R"("module_path": "mlp", "recipe": "int8")", "rule 2: 'mlp' matches nothing"},
      {R"("module_path": ".*(mlp", "recipe": "int8")", "is not a regular expression"},
      {R"("module_path": ".*1.*o_proj", "recipe": "int8")", "earlier rules take all"},
      {R"("module_path": "lm_head", "recipe": "int8")", "output heads are never quantized"},
      {R"("module_path": ".*gate", "recipe": "fp8_block")", "leaves routers out"},
      {R"("module_path": ".*q_a_proj", "op_names": ["gmm"])", "another operation"},
      {R"("op_names": ["conv"])", "it must be one of dot"},
      {R"("op_names": "dot")", "it must be a list"},
      {R"("recipe": "fp8")", "there is no quantization recipe"},
      {R"("recipe": 8)", "it must be a string"},
      {R"("recipe": "fp8_full", "act_calibration_method": "minmax")", "needs a zero point"},
      {R"("recipe": "fp8_full", "bwd_calibration_method": "fixed,-1,2")", "needs a zero point"},
      {R"("recipe": "aqt_int8", "act_calibration_method": "minmax")", "symmetric codes"},
      {R"("recipe": "fp8_full", "bwd_stochastic_rounding": true)", "is for int8 gradients"},
      {R"("recipe": "int8", "act_calibration_method": "rms")", "rms needs a factor"},
      {R"("recipe": "int8", "act_calibration_method": "absmax,nan")", "finite factor"},
      {R"("recipe": "int8", "act_calibration_method": "fixed,1,2")", "holds 0"},
      {R"("recipe": "int8", "act_calibration_method": "absmax,1x")", "not a float32 number"},
      {R"("recipe": "int8", "act_calibration_method": "abs_max")", "did you mean 'absmax'"},
      {R"("act_calibration_method": "fixed,1")", "no type of codes"},
      {R"("recipe": "int8", "tile_size": 0.5)", "whole number"},
      {R"("recipe": "fp8_block", "tile_size": 9223372036854775806)", "a tile has from 2 to"},
      {R"("tile_size": 32)", "is an exclusion"},
      {R"("recipe": "fp8_delayed", "act_granularity": "tile")", "one scale for the tensor"},
      {R"("module_path": "(.*)*(.*)*#", "recipe": "int8")", "matches nothing"},
      {R"("weight_qtype": "int4")", "it must be one of"},
      {R"("weigth_qtype": "int8")", "rules.json: rule 2: there is no key 'weigth_qtype'; did you mean 'weight_qtype'"},
  }));
  CHECK_THROWS_WITH(apply(R"([{"module_path": ".*o_proj", "recipe": "int8"}, {)" + rule + "}]"), says(reason));
  CHECK(recipe_of("self_attn.o_proj") == Recipe());
}

}  // namespace tessera::test
