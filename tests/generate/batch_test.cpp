// Many prompts at once.

#include "generate/decoding_batch.hpp"
#include "models/golden_case.hpp"
#include "prompts.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace tessera::test {
namespace {

TEST_CASE("Each prompt of a batch gets the greedy ids that it gets alone, in every family and on every mesh") {
  const GoldenCase golden(GENERATE("llama", "qwen3", "qwen2", "mistral", "gemma3", "qwen3_moe", "qwen3_custom_moe",
                                   "deepseek_v3", "qwen3_5_moe"));
  const std::vector<Ids> prompts = prompts_of_lengths({5, 1, 37, 2, 12, 5, 9});
  Rank one;
  const auto alone = load_model(one, golden.folder);
  GenerateOptions options{.max_tokens = 7};
  // Some answers then end early, so that rows leave and others join in the middle of the rest.
  const std::vector<Ids> unstopped = each_alone(*alone, prompts, options);
  options.stop_ids = {unstopped[0][2], unstopped[3][0]};
  const std::vector<Ids> expected = each_alone(*alone, prompts, options);

  for (const char* mesh : {"data=1", "context=2,tensor=2", "data=3", "stage=2,expert=2", "fsdp=2,tensor=2"}) {
    INFO(golden.folder << " on " << mesh);
    const auto found = on_each_rank(Mesh::parse(mesh), [&](Rank& rank) {
      const auto model = load_model(rank, golden.folder, {.auto_mode = rank.mesh().size("fsdp") > 1});
      return std::pair(detail::keeps_sequences_apart(*model), generate_batch(*model, prompts, options, 4));
    });
    for (const auto& [is_batched, answers] : found) {
      CHECK(is_batched);
      CHECK(answers == expected);
    }
  }
}

TEST_CASE("A batch samples each prompt with its own seed, and takes long prompts and texts that outgrow the context") {
  Rank rank;
  const auto model = load_model(rank, GoldenCase("qwen3_5").folder);
  std::vector<Ids> prompts = prompts_of_lengths({3, 513, 8, 10, 14});
  prompts.push_back(prompts[0]);
  const GenerateOptions options =
      GENERATE(GenerateOptions{.max_tokens = 6, .temperature = 5, .top_k = 20, .seed = 3},
               GenerateOptions{.max_tokens = 6, .context = 10}, GenerateOptions{.max_tokens = 0});
  const std::vector<Ids> answers = generate_batch(*model, prompts, options, 4);
  CHECK(answers == each_alone(*model, prompts, options));
  CHECK((answers.front() != answers.back()) == (options.temperature > 0));
}

TEST_CASE("Threads share out the rows of a batch, and the keys of a row that is far longer than the rest") {
  const GoldenCase golden("qwen3");
  const std::vector<Ids> prompts = prompts_of_lengths({3, 9, 4, 900, 6, 2, 8, 5, 7, 3, 11, 4, 2, 6, 10});
  std::vector<Ids> answers;
  launch({}, {.threads = 3},
         [&](Rank& rank) { answers = generate_batch(*load_model(rank, golden.folder), prompts, {.max_tokens = 4}); });
  Rank one;
  CHECK(answers == each_alone(*load_model(one, golden.folder), prompts, {.max_tokens = 4}));
}

TEST_CASE("A batch computes nothing for padding or for rows that have ended, and its rows share their kernels") {
  Rank rank;
  const auto model = load_model(rank, GoldenCase("qwen3").folder);
  const std::vector<Ids> prompts = prompts_of_lengths({30, 2, 9, 4, 17, 6, 3, 11});
  const auto work_of = [&](std::size_t count, std::int64_t batch) {
    const DeviceUsage before = rank.device().usage();
    std::size_t asked = 0;
    const auto next_request = [&]() -> std::optional<GenerateRequest> {
      if (asked == count) return std::nullopt;
      const std::size_t index = asked++;
      return GenerateRequest{prompts[index], {.max_tokens = index % 2 == 0 ? 40 : 3}};
    };
    generate_stream(*model, next_request, [](const Ids&) {}, batch);
    const DeviceUsage after = rank.device().usage();
    return std::pair(after.product_flops - before.product_flops, after.kernels - before.kernels);
  };
  const auto [flops, kernels] = work_of(prompts.size(), 8);
  const auto [flops_alone, kernels_alone] = work_of(prompts.size(), 1);
  CHECK(flops - work_of(0, 8).first == flops_alone);
  CHECK(kernels < kernels_alone / 2);
}

TEST_CASE("A long stream of prompts needs no more memory than a short one") {
  Rank rank;
  const auto model = load_model(rank, GoldenCase("qwen3").folder);
  const auto peak_of = [&](int count) {
    rank.device().reset_peak();
    int asked = 0, answered = 0, most_open = 0;
    const auto next_request = [&]() -> std::optional<GenerateRequest> {
      if (asked == count) return std::nullopt;
      most_open = std::max(most_open, ++asked - answered);
      return GenerateRequest{{1, 2, 3}, {.max_tokens = 4}};
    };
    generate_stream(*model, next_request, [&](const Ids&) { ++answered; }, 3);
    CHECK((answered == count && most_open == 3));
    return rank.device().usage().peak_bytes;
  };
  const std::int64_t of_few = peak_of(6);
  CHECK(peak_of(60) == of_few);
}

TEST_CASE("generate_batch refuses what it cannot answer") {
  Rank rank;
  const auto model = load_model(rank, GoldenCase("qwen3").folder);
  CHECK(generate_batch(*model, {}).empty());
  CHECK_THROWS_WITH(generate_batch(*model, {{1}, {}}), says("prompt 1 is empty"));
  CHECK_THROWS_WITH(generate_batch(*model, {{1}}, {}, 0), says("at least one prompt"));
  CHECK_THROWS_WITH(generate_batch(*model, {{1}}, {.on_token = [](std::int32_t) {}}), says("generate_stream"));
}

TEST_CASE("A list of prompts gives them back after they have gone to a file") {
  PromptList list;
  for (std::int32_t i = 0; i < 70'000; ++i) list.add({Ids(i % 9, i), i == 3});
  CHECK((list.size() == 70'000 && list.longest() == 8 && list.has_text()));
  for (const std::int32_t i : {0, 3, 65'535, 65'536, 69'999})
    CHECK((list.at(i).ids == Ids(i % 9, i) && list.at(i).is_text == (i == 3)));
  CHECK_THROWS_WITH(list.at(70'000), says("no prompt 70000"));
}

}  // namespace
}  // namespace tessera::test
