// A decoder with ends of its own: learned positions, LayerNorm, dropout and a tied head.

#include "gradients.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

class LearnedPositions : public DecoderBase<float, DefaultRules> {
 public:
  LearnedPositions(Rank& rank, const DecoderOptions& options = {})
      : DecoderBase(rank, options),
        tokens_(rank, 32, 16, 0.3F),
        positions_(rank, 8, 16, 0.3F),
        block_{
            {rank, 16, 1e-5F, /*bias=*/false},
            {rank,
             {.width = 16, .heads = 2, .kv_heads = 2, .head_dim = 8, .linear = {.deviation = 0.3F}, .rotary_dim = 0}}},
        norm_(rank, 16, 1e-5F) {
    initialize(*this, 1);
  }

  void visit(ParameterVisitor& visitor) const final {
    visitor("tokens", tokens_);
    visitor("positions", positions_);
    visitor("block.norm", block_.norm);
    visitor("block.attention", block_.attention);
    visitor("norm", norm_);
  }
  bool uses_cache() const override { return true; }

  Stream embed(const Batch& batch, const Pass& pass) const override {
    using Ids = InUse<DefaultRules, "batch length">;
    const auto tokens = lookup<float>(tokens_.weight(), batch.ids<Ids>());
    return reshard<Stream::spec>(tokens +
                                 lookup<float>(positions_.weight(), batch.positions<Ids>(pass.first_position())));
  }
  std::int64_t layer_count() const override { return 1; }
  Stream layer(std::int64_t /*index*/, const Stream& x, Pass& pass) const override {
    return remat_layer(block_, x, pass);
  }
  ModelOutput head(const Stream& x, const Batch& batch) const override {
    return {batch, reshard<BlockInputSpec<DefaultRules>>(norm_(x)), tokens_.weight()};
  }

 private:
  struct Block {
    LayerNorm<DefaultRules, "embed"> norm;
    SelfAttention<float> attention;

    Stream operator()(const Stream& x, const Pass& pass) const {
      const Stream y = attention(reshard<BlockInputSpec<DefaultRules>>(norm(x)), pass.attention);
      return x + (pass.random ? dropout(y, 0.5F, pass.random->key("attention", 0)) : y);
    }
  };

  TokenTable<DefaultRules> tokens_, positions_;
  Block block_;
  LayerNorm<DefaultRules, "embed"> norm_;
};

}  // namespace

TEST_CASE("LayerNorm scales and shifts by its own parameters") {
  Rank rank;
  const LayerNorm<DefaultRules, "embed"> norm(rank, 2, 0.0F);
  initialize(norm, 1);
  const auto x = distribute<StreamSpec<DefaultRules>>(rank, {1, 1, 2}, std::vector{1.0F, 5.0F});
  CHECK(largest_error(to_vector(norm(x)), {-1, 1}) < 1e-6);
  ParameterList(norm).at("weight").assign(full<float, P<"embed">>(rank, {2}, 3));
  ParameterList(norm).at("bias").assign(full<float, P<"embed">>(rank, {2}, 10));
  CHECK(largest_error(to_vector(norm(x)), {7, 13}) < 1e-5);
}

TEST_CASE("A decoder with its own ends and dropout trains alike on a mesh and when it recomputes") {
  const auto step = [](const Mesh& mesh, bool recompute, std::optional<std::uint64_t> seed) {
    return on_first_rank(mesh, [&](Rank& rank) {
      const LearnedPositions model(rank, {.recompute = recompute});
      TokenBatch rows = tiny_rows(4);
      rows.dropout_seed = seed;
      const float held_out = evaluate(model, Batch(rank, rows));
      return std::pair(take_step(model, accumulate_gradients(model, rows, 2)), held_out);
    });
  };
  const auto [expected, held_out] = step({}, false, 7);
  const StepTrace actual = step({{"fsdp", 2}, {"context", 2}, {"tensor", 2}}, true, 7).first;
  CHECK(std::abs(actual.loss - expected.loss) < 1e-5);
  CHECK(gradient_error(actual, expected) < 2e-4);
  CHECK(gradient_error(step({}, false, 8).first, expected) > 1e-2);
  CHECK(std::abs(step({}, false, {}).first.loss - held_out) < 1e-5);

  Rank rank;
  TokenBatch rows = tiny_rows(2);
  rows.dropout_seed = 7;
  const std::vector<Batch> parts = Batch(rank, rows).microbatches(2);
  CHECK(parts[0].host_rows().dropout_seed != parts[1].host_rows().dropout_seed);
}

TEST_CASE("A model that does not pass its recipe on gets it from create_model, or else refuses to run") {
  const DecoderOptions options{.recipe = Recipe::fp8_full()};
  Rank rank;
  const auto fp8_products = [&](const LanguageModel& model) {
    const std::int64_t before = rank.device().usage().fp8_products;
    accumulate_gradients(model, tiny_rows(2));
    return rank.device().usage().fp8_products - before;
  };
  ModelRegistry registry;
  ModelFamily forgetful = registry.family("qwen3");
  forgetful.build = [](Rank& own, const ModelDescription&, const ModelOptions& chosen) {
    return std::make_unique<LearnedPositions>(own, chosen.decoder);
  };
  registry.add(forgetful);
  CHECK(fp8_products(*create_model(rank, find_preset("qwen3-tiny").value(), {.decoder = options}, registry)) == 4 * 3);

  const LearnedPositions model(rank, options);
  CHECK_THROWS_WITH(fp8_products(model), says("block.attention.q_proj.weight was built without it"));
  quantize(model, {{.module_path = ".*o_proj"}, {.recipe = options.recipe}});
  CHECK(fp8_products(model) == 3 * 3);
}

TEST_CASE("Learned positions go on from the KV cache, and start again in each document") {
  Rank rank;
  const LearnedPositions model(rank);
  const auto expected = to_vector(model.logits({1, 3, {4, 5, 6}}, 2));
  DecodingCache cache;
  model.continued_logits({1, 2, {4, 5}}, 0, cache);
  CHECK(largest_error(to_vector(model.continued_logits({1, 1, {6}}, 0, cache)), expected) < 1e-5);
  const TokenBatch packed{.rows = 1, .length = 5, .inputs = {9, 9, 4, 5, 6}, .segments = {0, 0, 1, 1, 1}};
  CHECK(largest_error(to_vector(model.logits(packed, 4)), expected) < 1e-5);
}

}  // namespace tessera::test
