// The examples that are left out, and those that are held out.

#include <algorithm>
#include <random>
#include <set>
#include <utility>

#include "io/refusal.hpp"
#include "rows_of.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

std::string pair_line(const std::string& prompt, const std::string& completion) {
  return R"({"prompt": ")" + prompt + R"(", "completion": ")" + completion + "\"}\n";
}

/// Each reply is a number and a full stop.
std::multiset<std::string> replies_in(const TokenData& data) {
  std::multiset<std::string> replies;
  std::string reply;
  for (const std::int32_t id : everything(data).targets) {
    if (id != ignored_target) reply += static_cast<char>(id);
    if (id == '.') replies.insert(std::exchange(reply, {}));
  }
  return replies;
}

TEST_CASE("Examples that are too long are left out, as if the file did not have them") {
  std::mt19937 random(3);
  const ScratchFolder folder;
  for (int trial = 0; trial < 30; ++trial) {
    std::string all = pair_line("a", "b"), fitting = all;
    std::int64_t too_long = 0;
    for (int row = 0; row < 20; ++row) {
      const std::string prompt(1 + random() % 7, 'p'), completion(1 + random() % 5, 'C');
      const bool is_text = random() % 9 == 0, fits = is_text || prompt.size() + completion.size() <= 9;
      const std::string line = is_text ? "{\"text\": \"longer than any row\"}\n" : pair_line(prompt, completion);
      all.insert(trial % 2 == 0 ? all.size() : 0, line);
      if (fits) fitting.insert(trial % 2 == 0 ? fitting.size() : 0, line);
      too_long += fits ? 0 : 1;
    }
    const DataOptions options{.vocabulary = 256, .length = 8, .pack = trial % 3 > 0, .text = {.max_left_out = 1}};
    const TokenData clean = TokenData::open(folder.write("fitting.jsonl", fitting), options);
    write_tokens({folder.write("all.jsonl", all)}, {}, folder / "all.tokens");
    for (const char* name : {"all.jsonl", "all.tokens"}) {
      const TokenData data = TokenData::open(folder / name, options);
      REQUIRE(rows_of(data) == rows_of(clean));
      REQUIRE(data.fingerprint() == clean.fingerprint());
      REQUIRE((data.counts().too_long.count == too_long && data.counts().examples == clean.counts().examples));
    }
  }
}

TEST_CASE("A source that would lose more than a quarter of its examples is refused") {
  const ScratchFolder folder;
  const std::string good = pair_line("a", "b"), three = good + good + good, big = pair_line("abcdefgh", "ij");
  const auto open = [&](const std::string& lines) { return TokenData::open(folder.write("a.jsonl", lines), {256, 4}); };
  CHECK_THAT(open(three + big).counts().too_long.instance, says("a.jsonl: line 4: the longest needs --seq 9"));
  CHECK_THAT(refusal([&] { open(three + big + big); }),
             says("2 of 5 examples are longer than 4 tokens") && says("--seq 9"));
  CHECK_THAT(refusal([&] { open(three + big + R"({"prompt": "a"})"); }), says("1 more have no reply"));
  CHECK_THAT(refusal([&] {
               TokenData::open(folder.write("a.jsonl", big),
                               {.vocabulary = 256, .length = 4, .text = {.max_left_out = 1}});
             }),
             says("1 of 1 examples"));
}

TEST_CASE("A row without a reply is left out and counted, wherever it stands") {
  const ScratchFolder folder;
  const std::string good = pair_line("a", "b"), three = good + good + good;
  const auto open = [&](const std::string& lines) {
    return TokenData::open(folder.write("a.jsonl", lines), with_tokenizer());
  };
  const TokenBatch clean = everything(open(three));
  for (const std::string row :
       {R"({"messages": [{"role": "user", "content": "a"}]})", R"({"messages": []})",
        R"({"input": "", "output": "b", "instruction": null})",
        R"({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": null}]})",
        R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": null, "tool_calls": []}]})",
        R"({"prompt": "a", "completion": [{"role": "assistant", "content": null, "name": "b", "weight": 1}]})",
        R"({"prompt": [{"role": "assistant", "content": null, "function_call": {"name": null}}], "completion": "b"})",
        R"({"prompt": "a", "completion": ""})", R"({"messages": null, "id": 1})", R"({"prompt": "a"})",
        R"({"prompt": "a", "completion": null})", R"({"instruction": "a", "output": ""})",
        R"({"conversations": [{"from": "human", "value": "a"}]})",
        R"({"prompt": "a", "completion": [{"role": "assistant", "content": "b", "weight": 0}]})"}) {
    INFO(row);
    const std::string line = row + "\n";
    const TokenData data = open(line + three);
    CHECK(everything(data) == clean);
    CHECK((data.counts().examples == 3 && data.counts().without_reply.count == 1));
    CHECK_THAT(data.counts().without_reply.instance, says("a.jsonl: line 1: "));
    CHECK_THAT(refusal([&] { open(good + line); }),
               says("a.jsonl: line 2: ") && says("1 of 2 examples have nothing to learn"));
  }
}

TEST_CASE("A held-out share is whole examples from all over the data, and the rest is trained on") {
  const ScratchFolder folder;
  std::string lines = pair_line(std::string(99, 'x'), "too long.");
  for (int i = 0; i < 200; ++i) lines += pair_line(std::string(1 + i % 5, 'p'), std::to_string(1000 + i) + ".");
  const std::filesystem::path file = folder.write("a.jsonl", lines);
  const TokenData data = TokenData::open(file, {256, 32});
  const auto [training, validation] = data.split(0.05);
  CHECK((training.counts().examples == 190 && training.counts().too_long.count == 1 && validation.length() == 32));
  std::multiset<std::string> replies = replies_in(validation);
  // Saved runs depend on this choice.
  CHECK(replies == std::multiset<std::string>{"1049.", "1060.", "1070.", "1107.", "1117.", "1128.", "1139.", "1163.",
                                              "1178.", "1195."});
  replies.merge(replies_in(training));
  CHECK(replies == replies_in(data));
  CHECK(training.fingerprint() != data.fingerprint());

  write_tokens({file}, {}, folder / "a.tokens");
  CHECK(
      everything(
          TokenData::open(folder / "a.tokens", {.vocabulary = 256, .length = 32, .seed = 9}).split(0.05).validation) ==
      everything(validation));
  CHECK(data.split(1e-9).validation.counts().examples == 1);
  CHECK_THAT(refusal([&] { data.split(1); }), says("between 0 and 1, not 1"));
  CHECK_THAT(refusal([&] { TokenData::open(folder.write("b.jsonl", pair_line("ab", "cd")), {256}).split(0.5); }),
             says("too small"));
}

TEST_CASE("A text holds out its end, stored rows stay whole, and sources keep their weights") {
  const ScratchFolder folder;
  const std::filesystem::path letters = folder.write("a.txt", "abcdefghij"),
                              digits = folder.write("b.txt", "0123456789");
  const DataSplit text = TokenData::open(letters, {256, 3}).split(0.3);
  CHECK(rows_of(text.training) == Rows{"abc bcd", "def efg"});
  CHECK(rows_of(text.validation) == Rows{"hi. ij."});

  const DataSplit mixed = TokenData::open_all({{{letters}, 3}, {{digits}, 1}}, {256, 1}).split(0.2);
  CHECK(rows_of(mixed.validation) == Rows{"i j", "8 9"});
  CHECK(std::ranges::count_if(mixed.training.training_batch(0, 40, 1).inputs, [](int id) { return id >= 'a'; }) == 30);

  const TokenData stored = TokenData::open("data/models/qwen3/tokens.npy", {256});
  const DataSplit rows = stored.split(0.25);
  CHECK((rows.training.rows() == 48 && rows.validation.rows() == 16));
  Rows joined = rows_of(rows.training);
  std::ranges::copy(rows_of(rows.validation), std::back_inserter(joined));
  CHECK(std::ranges::is_permutation(joined, rows_of(stored)));
}

}  // namespace
}  // namespace tessera::test
