// The way a run is sharded, cut or recomputed changes only its speed and memory.

#include <cmath>
#include <limits>
#include <numeric>

#include "golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Floats = std::vector<float>;

struct Way {
  const char* mesh = "data=1";
  ModelOptions model{};
  bool zero1 = false;
  std::int64_t microbatches = 1;
  Recipe recipe{};
  const char* golden = "qwen3";
  std::vector<std::pair<const char*, const char*>> settings{};  ///< Of the config.
};

/// The losses of four steps of 16 rows, whose rows count very different numbers of targets.
Floats losses(const Way& way) {
  const GoldenCase golden(way.golden);
  ModelConfig config = ModelConfig::read(golden.folder);
  for (const auto& [key, value] : way.settings) config.set(key, value);
  return on_first_rank(Mesh::parse(way.mesh), [&](Rank& rank) {
    const auto model = create_model(rank, config, way.model);
    load_weights(*model, golden.folder, config);
    quantize(*model, way.recipe);
    AdamW optimizer(*model, {.zero1 = way.zero1});
    Floats found;
    for (std::int64_t step = 0; step < 4; ++step) {
      TokenBatch batch = golden.data.batch(16 * step, 16);
      for (std::int64_t row = 0; row < 16; ++row) {
        std::fill_n(batch.targets.begin() + row * batch.length, std::min<std::int64_t>(3 * row, 32), ignored_target);
      }
      found.push_back(accumulate_gradients(*model, batch, way.microbatches));
      model->finish_step(optimizer.step(1e-3).applied);
    }
    return found;
  });
}

const DenseConfig small{
    .hidden_size = 32, .intermediate_size = 32, .layers = 2, .head_dim = 8, .initializer_range = 0.3F};

}  // namespace

TEST_CASE("Auto and explicit mode give the same bits") {
  const char* mesh = GENERATE("tensor=4", "data=2,fsdp=2", "context=2,tensor=2");
  CHECK(losses({mesh, {.auto_mode = true}}) == losses({mesh}));
}

TEST_CASE("Recomputing gives the same bits") {
  const Recipe recipe = GENERATE(Recipe(), Recipe::fp8_full());
  CHECK(losses({.mesh = "fsdp=2,tensor=2", .model = {.decoder = {.recompute = true}}, .recipe = recipe}) ==
        losses({.mesh = "fsdp=2,tensor=2", .recipe = recipe}));
}

TEST_CASE("ZeRO-1 and microbatches change nothing, however the targets fall") {
  const Floats plain = losses({});
  const Floats accumulated = losses({.mesh = "data=2", .microbatches = 8});
  CHECK(largest_error(accumulated, plain) <= 1e-4);
  CHECK(largest_error(losses({.mesh = "data=2", .zero1 = true, .microbatches = 8}), accumulated) <= 1e-4);
  CHECK(largest_error(losses({.mesh = "data=3,fsdp=2,tensor=2", .zero1 = true, .microbatches = 5}), plain) <= 1e-4);
}

TEST_CASE("Sparse models give the same bits in auto mode, and the same losses under ZeRO-1") {
  const auto [golden, mesh] = GENERATE(table<const char*, const char*>({{"qwen3_moe", "expert=4"},
                                                                        {"qwen3_custom_moe", "fsdp=4"},
                                                                        {"deepseek_v3", "expert=2,tensor=2"},
                                                                        {"qwen3_5_moe", "context=2,tensor=4"}}));
  INFO(golden);
  const DecoderOptions objective{.balance_weight = 0.01F, .bias_rate = 1e-3F};
  CHECK(losses({.mesh = mesh, .model = {.auto_mode = true, .decoder = objective}, .golden = golden}) ==
        losses({.mesh = mesh, .model = {.decoder = objective}, .golden = golden}));
  const Way plain{.mesh = "data=2", .model = {.decoder = objective}, .microbatches = 8, .golden = golden};
  Way sharded = plain;
  sharded.zero1 = true;
  CHECK(largest_error(losses(sharded), losses(plain)) <= 1e-4);
}

TEST_CASE("Sparse models in fp8 and with fp8 on the wire follow float32") {
  // Every token takes every expert, since a choice that rounding flips would move these tiny models by chance amounts.
  const Way sparse =
      GENERATE(Way{.golden = "qwen3_moe", .settings = {{"num_experts_per_tok", "8"}}},
               Way{.golden = "deepseek_v3", .settings = {{"num_experts_per_tok", "16"}, {"topk_group", "4"}}},
               Way{.golden = "qwen3_5_moe", .settings = {{"text_config.num_experts_per_tok", "4"}}});
  const Floats plain = losses(sparse);
  for (Way way : {Way{.recipe = Recipe::fp8_full()}, Way{.model = {.decoder = {.fp8_dispatch = true}}}}) {
    way.mesh = "expert=2,tensor=2";
    way.golden = sparse.golden;
    way.settings = sparse.settings;
    const double error = largest_error(losses(way), plain);
    CAPTURE(way.golden, error);
    CHECK((1e-4 < error && error < 0.15));
  }
}

TEST_CASE(
    "The router's bias moves by the counts of all ranks and microbatches, even where bfloat16 could not hold the "
    "move") {
  const GoldenCase golden("deepseek_v3");
  const auto run = [&](const Mesh& mesh, std::int64_t microbatches, DecoderOptions options, DType compute,
                       bool applied) {
    options.bias_rate = 0.001F;
    return on_first_rank(mesh, [&](Rank& rank) {
      const auto model = load_model(rank, golden.folder, {.compute = compute, .decoder = options});
      const AnyParameter bias = ParameterList(*model).at("model.layers.1.mlp.gate.e_score_correction_bias");
      bias.assign(full<float, P<"options">>(rank, {16}, 7));
      evaluate(*model, golden.data, 64);
      accumulate_gradients(*model, golden.data.batch(0, 8), microbatches);
      const ExpertLoad load = model->finish_step(applied).at(0);
      return std::pair(load, to_vector(bias.value()));
    });
  };
  const auto alone = run({}, 1, {}, DType::float32, true);
  CHECK(run({{"data", 2}, {"expert", 2}, {"tensor", 2}}, 3, {.recompute = true, .batch_split = true}, DType::float32,
            true) == alone);
  CHECK(run({}, 1, {}, DType::float32, false).second == Floats(16, 7));

  const auto [load, bias] = run({{"expert", 2}}, 1, {}, DType::bfloat16, true);
  constexpr std::int64_t mean = 8 * 32 * 4 / 16;
  CHECK(std::accumulate(load.begin(), load.end(), std::int64_t{0}) == 16 * mean);
  for (std::size_t i = 0; i < 16; ++i) CHECK(bias[i] == 7 + (load[i] < mean ? 0.001F : load[i] > mean ? -0.001F : 0));
}

TEST_CASE("The library balances new routers, and trained ones as their config says") {
  const auto balanced = [](const char* golden, float weight, float bias_rate) {
    return losses({.model = {.decoder = {.balance_weight = weight, .bias_rate = bias_rate}}, .golden = golden});
  };
  CHECK(losses({.golden = "qwen3_moe"}) == balanced("qwen3_moe", 0.01F, 0));
  CHECK(losses({.golden = "deepseek_v3"}) == balanced("deepseek_v3", 0, 0.001F));

  const GoldenCase golden("qwen3_moe");
  Rank rank;
  const auto loss_of = [&](const DecoderOptions& options) {
    return accumulate_gradients(*load_model(rank, golden.folder, {.decoder = options}), golden.data.batch(0, 2));
  };
  CHECK(loss_of({}) == loss_of({.balance_weight = 0.001F}));
  CHECK(loss_of({}) > loss_of({.balance_weight = 0}));
  const ModelConfig v2 = GoldenCase("deepseek_v2").config;
  CHECK(default_balancing(v2, Start::from_trained).weight ==
        static_cast<float>(0.001 / v2.get<double>("num_experts_per_tok")));
}

TEST_CASE("Key and value heads that do not nest with the ranks give the one-rank gradients") {
  const auto gradient = [](const Mesh& mesh) {
    return on_first_rank(mesh, [](Rank& rank) {
      const Qwen3<> model(rank, {.hidden_size = 12,
                                 .intermediate_size = 12,
                                 .layers = 1,
                                 .heads = 6,
                                 .kv_heads = 2,
                                 .head_dim = 10,
                                 .initializer_range = 0.3F});
      initialize(model, 1);
      accumulate_gradients(model, random_batch(2, 9));
      return to_vector(ParameterList(model).at("model.layers.0.self_attn.k_proj.weight").gradient());
    });
  };
  const Floats expected = gradient({});
  CHECK(largest_error(gradient({{"tensor", GENERATE(3, 6)}}), expected) <= 2e-4 * largest_magnitude(expected));
}

TEST_CASE("bfloat16 and fp8 follow float32, and are not float32") {
  const Floats plain = losses({});
  const char* mesh = GENERATE("data=1", "data=2,fsdp=2,tensor=2");
  // The case's weights are large, which makes its loss sensitive: a step takes off more than 0.3.
  const double narrow =
      largest_error(losses({.mesh = mesh, .model = {.compute = DType::bfloat16}, .zero1 = true}), plain);
  const double fp8 = largest_error(losses({.mesh = mesh, .zero1 = true, .recipe = Recipe::fp8_full()}), plain);
  CHECK((1e-4 < narrow && narrow < 0.03));
  CHECK((1e-3 < fp8 && fp8 < 0.15));
}

TEST_CASE("Each packed document gives what it gives alone") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "context=2,tensor=2"));
  const auto [packed, apart] = on_first_rank(mesh, [](Rank& rank) {
    const Qwen3<> model(rank, small);
    initialize(model, 1);
    TokenBatch row = random_batch(1, 11);
    row.segments = {0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 2};
    Floats alone;
    for (const auto& [first, end] : {std::pair{0, 3}, {3, 10}, {10, 11}}) {
      const Floats logits =
          to_vector(model.logits({1, end - first, {row.inputs.begin() + first, row.inputs.begin() + end}}, 0));
      alone.insert(alone.end(), logits.begin(), logits.end());
    }
    return std::pair(to_vector(model.logits(row, 0)), alone);
  });
  CHECK(largest_error(packed, apart) < 1e-4);
}

TEST_CASE("Initial weights depend on the seed, not on the mesh") {
  const auto draw = [](const Mesh& mesh, std::uint64_t seed, const char* path) {
    return on_first_rank(mesh, [&](Rank& rank) {
      const Qwen3<> model(rank, small);
      initialize(model, seed);
      return to_vector(ParameterList(model).at(path).value());
    });
  };
  const Floats first = draw({}, 1, "model.layers.0.mlp.up_proj.weight");
  CHECK(first == draw({{"fsdp", 2}, {"tensor", 2}}, 1, "model.layers.0.mlp.up_proj.weight"));
  CHECK(first != draw({}, 2, "model.layers.0.mlp.up_proj.weight"));
  CHECK(first != draw({}, 1, "model.layers.1.mlp.up_proj.weight"));
}

TEST_CASE("A batch without targets has no loss and no gradient, and a step of only such batches is skipped") {
  Rank rank;
  const Qwen3<> model(rank, small);
  initialize(model, 1);
  TokenBatch batch = random_batch(2, 4);
  std::ranges::fill(batch.targets, GENERATE(-1, -100));
  CHECK(batch.counted_targets() == 0);
  AdamW optimizer(model);
  const Floats before = to_vector(ParameterList(model).at("lm_head.weight").value());
  CHECK(std::isnan(accumulate_gradients(model, batch, 2)));
  CHECK(gradient_norm(model) == 0);
  const StepResult skipped = optimizer.step(1);
  CHECK((skipped.empty && !skipped.applied && optimizer.updates() == 0));
  CHECK(to_vector(ParameterList(model).at("lm_head.weight").value()) == before);

  accumulate_gradients(model, batch);
  accumulate_gradients(model, random_batch(2, 4));
  CHECK(optimizer.step(1).applied);
}

TEST_CASE("A gradient that is not finite on one rank reaches no rank's weights, and the next step is as without it") {
  const float poison = GENERATE(std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity());
  const auto run = [&](bool poisoned) {
    return on_each_rank({{"data", 2}, {"tensor", 2}}, [&](Rank& rank) {
      const Qwen3<> model(rank, small);
      initialize(model, 1);
      AdamW optimizer(model, {.zero1 = true});
      if (poisoned) {
        backward(model.summed_loss(random_batch(4, 8)) * (rank.index() == 3 ? poison : 1));
        if (optimizer.step(1e-2).applied) throw Error("the step was applied");
      }
      accumulate_gradients(model, random_batch(4, 8));
      optimizer.step(1e-2);
      return to_vector(ParameterList(model).at("lm_head.weight").value());
    });
  };
  CHECK((run(true) == run(false)));
}

TEST_CASE("Frozen parameters stay, and have no optimizer state") {
  Rank rank;
  const Qwen3<> model(rank, small);
  initialize(model, 1);
  const ParameterList parameters(model);
  CHECK(freeze(model, R"(layers\.0\.|lm_head)") == 12);
  CHECK_THROWS_WITH(freeze(model, "layers.7"), says("is found in no parameter"));
  CHECK_THROWS_WITH(freeze(model, "("), says("not a regular expression"));
  AdamW optimizer(model);
  CHECK(ParameterList(optimizer).size() == 2 * (parameters.size() - 12));

  std::vector<ShardedTensor<float, Auto>> before;  // They share the weights' memory, and must not change with them.
  for (const NamedParameter& entry : parameters) before.push_back(entry.parameter.value());
  accumulate_gradients(model, random_batch(2, 8));
  optimizer.step(1e-2);
  auto old = before.begin();
  for (const NamedParameter& entry : parameters) {
    INFO(entry.path);
    CHECK((to_vector(entry.parameter.value()) != to_vector(*old++)) == entry.parameter.trainable());
  }
  parameters.at("lm_head.weight").set_trainable(true);
  CHECK_THROWS_WITH(optimizer.step(1e-2), says("was frozen when this optimizer was made"));
}

TEST_CASE("An id outside the vocabulary stops every rank with its message") {
  const bool is_target = GENERATE(false, true);
  CHECK_THROWS_WITH(launch({{"data", 2}, {"tensor", 2}},
                           [&](Rank& rank) {
                             const Qwen3<> model(rank, small);
                             initialize(model, 1);
                             TokenBatch batch = random_batch(2, 4);
                             (is_target ? batch.targets : batch.inputs).back() = 999;
                             accumulate_gradients(model, batch);
                           }),
                    says("999") && says("256"));
}

TEST_CASE("The schedule warms up, peaks, and ends at its final rate") {
  const Schedule schedule{.peak_rate = 1, .final_rate = 0.2, .warmup_steps = 4, .total_steps = 10};
  CHECK(schedule.rate(1) == 0.25);
  CHECK(schedule.rate(4) == 1);
  CHECK(std::abs(schedule.rate(7) - 0.6) < 1e-12);
  CHECK(schedule.rate(10) == 0.2);
  CHECK(schedule.rate(99) == 0.2);
  CHECK(Schedule::cosine(1, 1).rate(1) == 1);
  CHECK(Schedule::constant(0.5).rate(1) == Schedule::constant(0.5).rate(1000));
}

TEST_CASE("Sampling repeats for a seed on any mesh, and stops where it is told to") {
  const auto sample = [](const Mesh& mesh, const GenerateOptions& options) {
    return on_first_rank(mesh, [&](Rank& rank) {
      const Qwen3<> model(rank, small);
      initialize(model, 1);
      return generate(model, {5}, options);
    });
  };
  const auto ids = sample({}, {.max_tokens = 12, .temperature = 1, .seed = 3});
  CHECK(ids == sample({{"data", 2}, {"context", 2}}, {.max_tokens = 12, .temperature = 1, .seed = 3}));
  CHECK(ids != sample({}, {.max_tokens = 12, .temperature = 1, .seed = 4}));
  CHECK(sample({}, {.max_tokens = 12, .temperature = 1, .seed = 3, .stop_ids = {ids[0]}}) == std::vector{ids[0]});
  CHECK(sample({}, {.max_tokens = 12, .temperature = 1e-6}) == sample({}, {.max_tokens = 12}));
}
