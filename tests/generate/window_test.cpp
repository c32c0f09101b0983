// Whole models with sliding windows: their work, and their KV cache.

#include "models/golden_case.hpp"
#include "prompts.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

std::unique_ptr<LanguageModel> shapes_of(Rank& rank, const char* name, const std::vector<std::string>& settings = {}) {
  auto model = create_model(rank, ModelRegistry().with_settings(GoldenCase(name).config, settings));
  initialize(*model, 1);
  return model;
}

TEST_CASE("With a window, a training step's work is linear in the length") {
  const auto curvature = [](const std::vector<std::string>& settings) {
    const auto flops = [&](std::int64_t length) {
      Rank rank = Rank::dry_run({});
      accumulate_gradients(*shapes_of(rank, "mistral", settings), random_batch(1, length));
      return rank.device().usage().product_flops;
    };
    return flops(3000) - 2 * flops(2000) + flops(1000);
  };
  CHECK(curvature({}) == 0);
  CHECK(curvature({"sliding_window=null"}) > 0);
}

TEST_CASE("Only the layers without a window keep more as a text grows") {
  // The floats that those layers keep of a position.
  const auto [name, floats] =
      GENERATE(table<const char*, std::int64_t>({{"mistral", 0}, {"gemma3", 2 * 16}, {"qwen2", 2 * 2 * 2 * 8}}));
  const auto kept_bytes = [name = name](std::int64_t length) {
    Rank rank = Rank::dry_run({});
    const auto model = shapes_of(rank, name);
    DecodingCache cache;
    cache.select({cache.add_sequence(length)});
    while (cache.length() < length) model->continued_logits(random_batch(1, 100), 0, cache);
    return rank.device().usage().live_bytes;
  };
  CHECK(kept_bytes(3000) - kept_bytes(1000) == 2000 * floats * 4);
}

TEST_CASE("Rows that drop their old keys at different times decode as they do without a cache") {
  Rank rank;
  const auto model = load_model(rank, GoldenCase(GENERATE("mistral", "gemma3")).folder);
  const std::vector<Ids> prompts = prompts_of_lengths({250, 253, 300, 4});
  const std::vector<Ids> answers = generate_batch(*model, prompts, {.max_tokens = 10});
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    Ids text = prompts[row];
    text.insert(text.end(), answers[row].begin(), answers[row].end() - 1);
    const std::vector<float> logits =
        to_vector(model->logits({1, std::ssize(text), text}, std::ssize(prompts[row]) - 1));
    Ids expected;
    for (std::size_t i = 0; i < 10; ++i)
      expected.push_back(Sampling().choose(std::span(logits).subspan(i * 256, 256), 0));
    CHECK(answers[row] == expected);
  }
}

}  // namespace
}  // namespace tessera::test
