// Decoding with a cache, and sampling.

#include <limits>
#include <map>

#include "golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace tessera::test {
namespace {

TokenBatch positions_of(const TokenBatch& batch, std::int64_t first, std::int64_t count) {
  TokenBatch part{batch.rows, count};
  for (std::int64_t row = 0; row < batch.rows; ++row)
    std::copy_n(batch.inputs.begin() + row * batch.length + first, count, std::back_inserter(part.inputs));
  return part;
}

/// The logits of the whole batch, found piece by piece through a cache that has to grow.
std::vector<float> logits_in_pieces(const LanguageModel& model, const TokenBatch& batch) {
  DecodingCache cache(8);
  std::optional<ShardedTensor<float, Auto>> joined;
  for (const std::int64_t count : std::vector<std::int64_t>{5, 1, 1, 3, 1, batch.length - 12, 1}) {
    const auto logits = model.continued_logits(positions_of(batch, cache.length(), count), 0, cache);
    joined = joined ? concatenate<"length">(*joined, logits) : logits;
  }
  return to_vector(joined.value());
}

/// A user's model, which knows nothing of caches.
class Uncached final : public LanguageModel {
 public:
  explicit Uncached(const LanguageModel& model) : model_(model) {}

  Rank& rank() const override { return model_.rank(); }
  void visit(ParameterVisitor& visitor) const override { model_.visit(visitor); }
  Scalar summed_loss(const TokenBatch& batch) const override { return model_.summed_loss(batch); }
  ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const override {
    return model_.logits(batch, first_position);
  }

 private:
  const LanguageModel& model_;
};

TEST_CASE("Every family's logits through a cache are those without one, on every mesh") {
  const GoldenCase golden(GENERATE(as<std::string>{}, "llama_biased", "qwen3", "qwen3_moe", "qwen3_custom_moe",
                                   "deepseek_v2", "deepseek_v3", "deepseek_v3_plain", from_range(hybrid_cases)));
  const auto [mesh, automatic] = GENERATE(table<const char*, bool>({{"data=1", false},
                                                                    {"context=2,tensor=2", false},
                                                                    {"data=3,expert=2", false},
                                                                    {"fsdp=2,context=2,tensor=2", true}}));
  INFO(golden.folder << " on " << mesh);
  const ModelOptions options{.auto_mode = automatic};
  const auto [cached, whole] = on_first_rank(Mesh::parse(mesh), [&](Rank& rank) {
    const auto model = load_model(rank, golden.folder, options);
    const TokenBatch batch = golden.data.batch(0, 2);
    return std::pair(logits_in_pieces(*model, batch), to_vector(model->logits(batch, 0)));
  });
  CHECK(largest_error(cached, whole) <= 1e-4);
}

TEST_CASE("A cache drops no recipe") {
  const GoldenCase golden(GENERATE("qwen3", "deepseek_v3", "qwen3_5_moe"));
  Rank rank;
  const auto model = load_model(rank, golden.folder);
  quantize(*model, Recipe::fp8_weight_only());
  const TokenBatch batch = golden.data.batch(0, 2);
  CHECK(largest_error(logits_in_pieces(*model, batch), to_vector(model->logits(batch, 0))) <= 1e-4);
}

TEST_CASE("A model without a cache generates the same tokens, also from a long prompt and past a context") {
  const GoldenCase golden("qwen3_5");
  Rank rank;
  const auto model = load_model(rank, golden.folder);
  const std::vector<std::int32_t> prompt = golden.data.batch(0, 8).inputs;
  const GenerateOptions options{.max_tokens = 6, .context = GENERATE_REF(std::ssize(prompt) + 2, 1 << 20)};
  CHECK(generate(*model, prompt, options) == generate(Uncached(*model), prompt, options));

  DecodingCache cache;
  CHECK_THROWS_WITH(Uncached(*model).continued_logits(golden.data.batch(0, 1), 0, cache), says("does not use a cache"));
}

TEST_CASE("A cache keeps only what its family needs, and a token allocates nothing that grows with the context") {
  struct Bytes {
    std::int64_t kept, transient;
  };
  const auto bytes_at = [](const char* preset, std::int64_t length) {
    Rank rank = Rank::dry_run({});
    const auto model = create_model(rank, find_preset(preset).value());
    initialize(*model, 1);
    DecodingCache cache(length + 1);
    model->continued_logits(random_batch(1, length), length - 1, cache);
    rank.device().reset_peak();
    model->continued_logits(random_batch(1, 1), 0, cache);
    const DeviceUsage usage = rank.device().usage();
    return Bytes{usage.live_bytes, usage.peak_bytes - usage.live_bytes};
  };
  // Layers that keep anything, times the floats that each keeps of a position.
  const auto [preset, floats] = GENERATE(table<const char*, std::int64_t>(
      {{"qwen3-tiny", 4 * 2 * 2 * 32}, {"deepseek3-nano", 4 * (32 + 16)}, {"qwen3.5-tiny", 1 * 2 * 2 * 32}}));
  INFO(preset);
  const Bytes shorter = bytes_at(preset, 1000), longer = bytes_at(preset, 3000);
  CHECK(longer.kept - shorter.kept == 2000 * floats * 4);
  CHECK(longer.transient == shorter.transient);
}

TEST_CASE("A cache refuses other rows, another model, documents and gradients") {
  Rank rank;
  const GoldenCase golden("qwen3_5");
  const auto model = load_model(rank, golden.folder);
  DecodingCache cache;
  model->continued_logits(golden.data.batch(0, 1), 0, cache);
  SECTION("rows") {
    CHECK_THROWS_WITH(model->continued_logits(golden.data.batch(0, 2), 0, cache), says("Start a new cache"));
  }
  SECTION("model") {
    CHECK_THROWS_WITH(load_model(rank, "data/models/deepseek_v3")->continued_logits(golden.data.batch(0, 1), 0, cache),
                      says("Start a new cache"));
  }
  SECTION("documents") {
    TokenBatch packed = golden.data.batch(0, 1);
    packed.segments.resize(packed.inputs.size());
    CHECK_THROWS_WITH(model->continued_logits(packed, 0, cache), says("segments in every pass or in none"));
  }
  SECTION("gradients") {
    const auto x = track(zeros<float, P<"batch length heads width">>(rank, {1, 1, 1, 2}));
    CHECK_THROWS_WITH(attention(x, x, x, {.cache = &cache}), says("NoGradients"));
  }
}

TEST_CASE("Sampling gives each token that it keeps its share of the draws") {
  using Shares = std::map<std::int32_t, double>;
  const auto log_of = [](double probability) { return static_cast<float>(std::log(probability)) + 50; };
  const std::vector<float> logits{log_of(0.1), log_of(0), log_of(0.4), log_of(0.3), log_of(0.1), log_of(0.1)};
  const auto check = [&](const Sampling& sampling, const Shares& expected) {
    constexpr int draws = 1000;
    Shares shares;
    for (int i = 0; i < draws; ++i) shares[sampling.choose(logits, double{1} * i / draws)] += 1.0 / draws;
    INFO("temperature " << sampling.temperature << ", top-k " << sampling.top_k << ", top-p " << sampling.top_p);
    REQUIRE(shares.size() == expected.size());
    for (const auto& [id, share] : expected) CHECK(std::abs(shares[id] - share) <= 2.0 / draws);
  };
  check({}, {{2, 1}});
  check({1}, {{0, 0.1}, {2, 0.4}, {3, 0.3}, {4, 0.1}, {5, 0.1}});
  check({1, 99}, {{0, 0.1}, {2, 0.4}, {3, 0.3}, {4, 0.1}, {5, 0.1}});
  check({1, 3}, {{0, 0.125}, {2, 0.5}, {3, 0.375}});
  check({0.5, 2}, {{2, 0.64}, {3, 0.36}});
  check({1, 0, 0}, {{2, 1}});
  check({1, 0, 0.69}, {{2, 4.0 / 7}, {3, 3.0 / 7}});
  check({1, 0, 0.71}, {{0, 0.125}, {2, 0.5}, {3, 0.375}});
  check({1, 2, 0.55}, {{2, 1}});
}

TEST_CASE("Sampling refuses settings out of range and logits that are not numbers") {
  const auto choose = [](const Sampling& sampling, const std::vector<float>& logits) {
    return sampling.choose(logits, 0);
  };
  constexpr float infinite = std::numeric_limits<float>::infinity();
  CHECK_THROWS_WITH(choose({-1}, {0}), says("temperature is -1"));
  CHECK_THROWS_WITH(choose({1, -2}, {0}), says("top-k is -2"));
  CHECK_THROWS_WITH(choose({1, 0, 1.5}, {0}), says("top-p is 1.5"));
  CHECK_THROWS_WITH(choose({}, {}), says("no logits"));
  for (const float bad : {infinite, std::numeric_limits<float>::quiet_NaN()})
    CHECK_THROWS_WITH(choose({}, {0, bad}), says("not finite"));
  CHECK_THROWS_WITH(choose({}, {-infinite}), says("not finite"));
}

}  // namespace
}  // namespace tessera::test
