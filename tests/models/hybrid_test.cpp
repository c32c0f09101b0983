// What the hybrid models have of their own. golden_test.cpp compares them with transformers.

#include <map>

#include "golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace tessera::test {
namespace {

/// The delta nets forget almost nothing, so a state that leaks from one document into the next shows.
HybridModel<> slowly_forgetting(Rank& rank) {
  HybridModel<> model(rank, {.base = {.hidden_size = 16,
                                      .intermediate_size = 16,
                                      .layers = 2,
                                      .head_dim = 8,
                                      .initializer_range = 0.3F,
                                      .zero_centred_norms = true},
                             .delta_net = {.key_dim = 8, .value_dim = 4},
                             .mixers = {HybridConfig::Mixer::delta_net, HybridConfig::Mixer::attention},
                             .dense_layers = {0, 1},
                             .rotary_dim = 4});
  initialize(model, 1);
  ParameterList(model).at("model.layers.0.linear_attn.A_log").assign(full<float, P<"heads">>(rank, {4}, -7));
  return model;
}

std::map<std::string, std::vector<float>> take_gradients(const LanguageModel& model) {
  std::map<std::string, std::vector<float>> gradients;
  for (const NamedParameter& entry : ParameterList(model)) {
    gradients[entry.path] = to_vector(entry.parameter.gradient());
    entry.parameter.clear_gradient();
  }
  return gradients;
}

TEST_CASE("Each document packed through a delta net gives the logits and gradients that it gives alone") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "context=2,tensor=2", "data=2,context=4"));
  INFO(to_string(mesh));
  struct Results {
    std::vector<float> packed, apart, unbounded;
    std::map<std::string, std::vector<float>> packed_gradients, apart_gradients;
  };
  const Results results = on_first_rank(mesh, [](Rank& rank) {
    const HybridModel<> model = slowly_forgetting(rank);
    TokenBatch row = random_batch(1, 90);
    Results found{.unbounded = to_vector(model.logits(row, 0))};
    for (const auto& [first, end] : {std::pair{0, 2}, {2, 45}, {45, 46}, {46, 64}, {64, 90}}) {
      const TokenBatch document{1,
                                end - first,
                                {row.inputs.begin() + first, row.inputs.begin() + end},
                                {row.targets.begin() + first, row.targets.begin() + end}};
      std::ranges::copy(to_vector(model.logits(document, 0)), std::back_inserter(found.apart));
      backward(model.summed_loss(document));
      row.segments.resize(end, first);
    }
    found.apart_gradients = take_gradients(model);
    found.packed = to_vector(model.logits(row, 0));
    backward(model.summed_loss(row));
    found.packed_gradients = take_gradients(model);
    return found;
  });
  CHECK(largest_error(results.packed, results.apart) < 1e-4);
  CHECK(largest_error(results.unbounded, results.apart) > 0.1);
  for (const auto& [path, expected] : results.apart_gradients) {
    INFO(path);
    CHECK(largest_error(results.packed_gradients.at(path), expected) <= 2e-4 * largest_magnitude(expected));
  }
}

TEST_CASE("A hybrid model starts as transformers' does, on any mesh") {
  const auto first_values = [](const Mesh& mesh, const std::string& name) {
    return on_first_rank(mesh, [&](Rank& rank) {
      const HybridModel<> model(rank, {.base = {.hidden_size = 8, .layers = 1, .zero_centred_norms = true},
                                       .delta_net = {.value_heads = 256, .key_dim = 2, .value_dim = 2}});
      initialize(model, 1);
      return to_vector(ParameterList(model).at("model.layers.0." + name).value());
    });
  };
  CHECK(first_values({}, "input_layernorm.weight") == std::vector<float>(8, 0));
  CHECK(first_values({}, "linear_attn.norm.weight") == std::vector<float>(2, 1));
  CHECK(first_values({}, "linear_attn.dt_bias") == std::vector<float>(256, 1));
  const std::vector<float> log_rates = first_values({}, "linear_attn.A_log");
  CHECK(log_rates == first_values({{"tensor", 2}}, "linear_attn.A_log"));
  CHECK(std::ranges::min(log_rates) >= std::log(0.01F));
  CHECK(std::ranges::max(log_rates) <= std::log(16.0F));
  CHECK(std::abs(std::ranges::count_if(log_rates, [](float rate) { return rate < std::log(8.0F); }) - 128) < 32);
}

TEST_CASE("A delta net refuses more tensor ranks than key heads, and heads that do not nest") {
  Rank four = Rank::dry_run({{"tensor", 4}});
  CHECK_THROWS_WITH(create_model(four, GoldenCase("qwen3_next").config),
                    says("'key_heads' has the extent 2, which 4 shards") && says("tensor is one of 1, 2."));
  Rank rank;
  CHECK_THROWS_WITH(HybridModel<>(rank, {.delta_net = {.key_heads = 3}}), says("4 value heads are no multiple of 3"));
  CHECK_THROWS_WITH(HybridModel<>(rank, {.base = {.layers = 5}}), says("none for layer 4"));
}

TEST_CASE("The hybrid presets have as many weights as in transformers") {
  const auto weights = [](const char* name) {
    Rank rank = Rank::dry_run({});
    return ParameterList(*create_model(rank, find_preset(name).value())).weight_count();
  };
  CHECK(weights("qwen3-next-80b-a3b") == 79'674'391'296);
  CHECK(weights("qwen3.5-35b-a3b") == 34'660'610'688);
  CHECK(weights("qwen3.5-397b-a17b") == 396'346'350'336);
}

}  // namespace
}  // namespace tessera::test
