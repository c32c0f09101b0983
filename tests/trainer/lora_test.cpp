// Adapters in products, on every mesh. The obvious twin of an adapted weight is W + s B A.

#include "trainer/tuning.hpp"

namespace tessera::test {
namespace {

const LoraOptions everywhere{.rank = 3, .alpha = 5};

std::vector<float> factor_gradients(const LanguageModel& model, std::int64_t microbatches = 1) {
  TokenBatch rows = some_rows();
  rows.dropout_seed = 3;
  accumulate_gradients(model, rows, microbatches);
  std::vector<float> all;
  for (const NamedParameter& entry : adapter_parameters(model))
    std::ranges::copy(to_vector(entry.parameter.gradient()), std::back_inserter(all));
  return all;
}

TEST_CASE("An adapted model computes what its merged weights do, and starts as its base") {
  const std::string preset = GENERATE("qwen3-moe-tiny", "deepseek3-nano", "qwen3.5-tiny");
  Rank rank;
  const auto model = ModelSource(small_model(preset)).load(rank);
  const std::vector<float> base = logits_of(*model);
  add_lora(*model, everywhere);
  add_lora(*model, {.rank = 2, .targets = {"gate"}, .rank_stabilized = true});
  CHECK(largest_error(logits_of(*model), base) == 0);

  randomize_adapters(*model);
  const std::vector<float> adapted = logits_of(*model);
  const GenerateOptions greedy{.max_tokens = 5, .temperature = 0};
  const std::vector<std::int32_t> prompt{5, 9, 2}, ids = generate(*model, prompt, greedy);
  CHECK(largest_error(adapted, base) > 0.05);
  {
    const WithoutAdapters off(rank);
    CHECK(largest_error(logits_of(*model), base) == 0);
  }
  merge_adapters(*model);
  CHECK(adapter_parameters(*model).size() == 0);
  CHECK(largest_error(logits_of(*model), adapted) < 2e-5);
  CHECK(generate(*model, prompt, greedy) == ids);
}

TEST_CASE("The factors' gradients are the same on every mesh, in auto mode and under recomputation") {
  const std::string preset = GENERATE("qwen3-moe-tiny", "deepseek3-nano");
  const auto gradients_on = [&](const std::string& mesh, const char* mode, bool recompute) {
    ModelSettings settings = small_model(preset, mesh);
    settings.shard_mode = mode;
    const ModelSource source(settings);
    return on_first_rank(Mesh::parse(mesh), [&](Rank& rank) {
      const auto model = source.create(rank, {.recompute = recompute});
      source.fill(*model);
      add_lora(*model, {.rank = 2, .targets = {"self_attn"}, .dropout = 0.25});
      add_lora(*model, {.rank = 3, .targets = {"mlp"}});
      randomize_adapters(*model);
      return factor_gradients(*model, 2);
    });
  };
  const std::vector<float> expected = gradients_on("", "explicit", false);
  const double bound = 1e-4 * largest_magnitude(expected);
  CHECK(largest_error(gradients_on("fsdp=2,tensor=2", "explicit", true), expected) < bound);
  CHECK(largest_error(gradients_on("context=2,expert=2", "explicit", false), expected) < bound);
  CHECK(largest_error(gradients_on("tensor=2,expert=2", "auto", true), expected) < bound);
}

TEST_CASE("An adapter's dropout acts in training alone") {
  const auto with_dropout = [](double rate) {
    Rank rank;
    const auto model = ModelSource(small_model("qwen3-tiny")).load(rank);
    add_lora(*model, {.rank = 2, .dropout = rate});
    randomize_adapters(*model);
    return std::pair(logits_of(*model), factor_gradients(*model));
  };
  const auto plain = with_dropout(0), dropped = with_dropout(0.5);
  CHECK(plain.first == dropped.first);
  CHECK(largest_error(plain.second, dropped.second) > 0.1 * largest_magnitude(plain.second));
}

/// Weights in orders that no `Linear` has, and a use that is no product.
struct OddModule {
  explicit OddModule(Rank& rank) : in(rank, {6, 8}), across(rank, {4, 2, 4}), bare(rank, {3, 4}) {}

  ShardedTensor<float, P<"">> loss(bool is_whole) const {
    const auto x = random_normal<float, P<"batch embed">>(in.rank(), {3, 6}, 1);
    const auto product = [&]<Text Out>(const auto& input, const auto& weight) {
      return is_whole ? einsum<Out>(input, materialize<float>(weight)) : einsum<Out>(input, weight);
    };
    const auto h =
        split<"mlp", "heads dim">(product.template operator()<"batch mlp">(x, in.as<P<"embed mlp">>()), {2, 4});
    const auto y = product.template operator()<"batch out">(tanh(h), across.as<P<"out heads dim">>());
    return sum<"batch out">(y * checked<P<"batch out">>(bare.value()));
  }
  void visit(ParameterVisitor& visitor) const {
    visitor("in", in);
    visitor("across", across);
    visitor("bare", bare);
  }

  Parameter<P<"embed mlp">> in;
  Parameter<P<"out heads dim">> across;
  Parameter<P<"batch out">> bare;
};

TEST_CASE("A module of the user's gets adapters, however it lays out and uses its weights") {
  const auto results = [](bool is_whole) {
    Rank rank;
    const OddModule module(rank);
    initialize(module, 1);
    REQUIRE(add_lora(module, everywhere) == 3);
    randomize_adapters(module);
    const auto loss = module.loss(is_whole);
    backward(loss);
    std::vector<float> all{item(loss)};
    for (const NamedParameter& entry : adapter_parameters(module)) {
      const std::vector<float> gradient = to_vector(entry.parameter.gradient());
      CHECK(largest_magnitude(gradient) > 0);
      all.insert(all.end(), gradient.begin(), gradient.end());
    }
    return all;
  };
  const std::vector<float> expected = results(true);
  CHECK(largest_error(results(false), expected) < 1e-5 * largest_magnitude(expected));
}

TEST_CASE("Targets choose modules as PEFT names them, and must match") {
  Rank rank = Rank::dry_run({});
  const ModelSource source(small_model("qwen3.5-tiny"));
  const auto factors_for = [&](std::vector<std::string> targets) {
    const auto model = source.create(rank);
    add_lora(*model, {.targets = std::move(targets)});
    for (const NamedParameter& entry : ParameterList(*model))
      CHECK(entry.parameter.trainable() == (entry.path.find(".lora_") != std::string::npos));
    return adapter_parameters(*model).size();
  };
  CHECK(factors_for({"in_proj_qkv"}) == 3 * 4);  // Three layers have one A and three parts of B.
  CHECK(factors_for({"experts"}) == 4 * 5);
  CHECK(factors_for({"experts.gate_proj", "experts.up_proj"}) == 4 * 3);
  CHECK_THROWS_WITH(factors_for({"experts.up_proj"}), says("Name the other parts too"));
  CHECK_THROWS_WITH(factors_for({"q_proj", "v_prj"}), says("'v_prj' matches no linear layer") && says("v_proj"));
  CHECK_THROWS_WITH(factors_for({"lm_head"}), says("matches no linear layer"));

  const auto model = source.create(rank);
  CHECK_THROWS_WITH(add_lora(*model, {.rank = 0}), says("rank is from 1"));
  CHECK_THROWS_WITH(add_lora(*model, {.dropout = 0.1}), says("not implemented on experts"));
  add_lora(*model, {.targets = {"q_proj"}});
  CHECK_THROWS_WITH(add_lora(*model), says("has an adapter already"));
  CHECK_THROWS_WITH(ParameterList(*model).at("model.layers.3.self_attn.q_proj.weight").set_trainable(true),
                    says("stays frozen"));
}

}  // namespace
}  // namespace tessera::test
