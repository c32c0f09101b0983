// Files of pairs.

#include "trainer/tuning.hpp"

namespace tessera::test {
namespace {

DataOptions as_bytes(bool has_template = false) {
  DataOptions options{.vocabulary = 257};
  if (has_template)
    options.text.chat_format = [] { return ChatFormat(std::string(ChatFormat::chatml), "chatml", Tokenizer::bytes()); };
  return options;
}

PreferenceData pairs_in(const std::string& text, const DataOptions& options = as_bytes(),
                        const char* name = "pairs.jsonl") {
  const ScratchFolder folder;
  return PreferenceData::open_all({DataSource::parse(folder.write(name, text))}, options);
}

/// The targets of each sequence of the first pair, as text.
std::vector<std::string> scored_in(const PreferenceData& data) {
  const TokenBatch pair = data.batch(0, 1);
  std::vector<std::string> texts(2);
  for (std::int64_t at = 0; at < std::ssize(pair.targets); ++at) {
    if (pair.targets[at] >= 0 && pair.targets[at] < 256) texts[at / pair.length] += static_cast<char>(pair.targets[at]);
  }
  return texts;
}

TEST_CASE("One set of pairs gives the same ids in any of its forms") {
  const std::string user = R"({"role": "user", "content": "Hi?"})", good = R"({"role": "assistant", "content": "Yes"})",
                    bad = R"({"role": "assistant", "content": "No"})";
  const std::string whole = R"("chosen": [)" + user + "," + good + R"(], "rejected": [)" + user + "," + bad + "]}";
  const PreferenceData expected = pairs_in(R"({"prompt": "Hi?", "chosen": "Yes", "rejected": "No"})", as_bytes(true));
  CHECK(scored_in(expected)[0].starts_with("Yes"));
  CHECK(scored_in(expected)[1].starts_with("No"));
  const std::vector<std::string> forms{
      R"({"prompt": [)" + user + R"(], "chosen": [)" + good + R"(], "rejected": )" + bad + "}",
      "{" + whole,
      R"({"prompt": "Hi?\n", )" + whole,
      R"({"prompt": "Hi?", "chosen": [)" + user + "," + good + R"(], "rejected": "No"})",
      R"({"chosen": [)" + user + "," + good + R"(], "rejected": [{"content": "Hi? ", "role": "user"}, )" + bad + "]}",
      "\xEF\xBB\xBF[\r\n{\"prompt\": [" + user + "], " + whole + "]\r\n"};
  for (const std::string& text : forms) CHECK(pairs_in(text, as_bytes(true)).fingerprint() == expected.fingerprint());
  CHECK(pairs_in("Prompt;Chosen;Rejected\r\nHi?;Yes;No\r\n", as_bytes(true), "pairs.csv").fingerprint() ==
        expected.fingerprint());
  DataOptions named = as_bytes(true);
  named.text.columns = Columns::parse("prompt=q,chosen=a,rejected=b");
  CHECK(pairs_in(R"({"q": "Hi?", "a": "Yes", "b": "No"})", named).fingerprint() == expected.fingerprint());

  const auto ids_of = [](const std::string& text, const char* columns = "") {
    DataOptions options = as_bytes(true);
    options.text.columns = Columns::parse(columns);
    return pairs_in(text, options).fingerprint();
  };
  const std::string answers = R"("chosen": "Yes", "rejected": "No"})";
  CHECK(ids_of(R"({"prompt": [{"role": "system", "content": "Be brief."}, )" + user + "], " + whole) ==
        ids_of(R"({"system": "Be brief.", "prompt": "Hi?", )" + answers));
  CHECK(ids_of(R"({"instruction": "Add", "input": "1 2", )" + answers, "prompt=instruction") ==
        ids_of(R"({"prompt": "Add\n\n1 2", )" + answers));
  CHECK_THROWS_WITH(ids_of(R"({"prompt": "Add", "input": "1 2", )" + answers), says("--columns input=input"));
  CHECK_THROWS_WITH(ids_of(R"({"prompt": "Other?", )" + whole), says("another question"));
}

TEST_CASE("Only the answers are scored") {
  using Texts = std::vector<std::string>;
  CHECK(scored_in(pairs_in(R"({"prompt": "ab", "chosen": "cd", "rejected": "e"})")) == Texts{"cd", "e"});
  CHECK(scored_in(pairs_in(R"({"chosen": "Q: sky? A: blue", "rejected": "Q: sky? A: black"})", as_bytes(true))) ==
        Texts{" blue", " black"});
  CHECK(scored_in(pairs_in(R"({"prompt_ids": [1], "chosen_ids": [65, 66], "rejected_ids": [67]})")) ==
        Texts{"AB", "C"});
}

TEST_CASE("Bad pairs are named, and few may be left out") {
  const std::string fine = "{\"prompt\": \"a\", \"chosen\": \"b\", \"rejected\": \"c\"}\n",
                    four = fine + fine + fine + fine;
  const std::string empty = R"({"prompt": "a", "chosen": "b", "rejected": null})";
  CHECK(pairs_in(four + empty).counts().without_reply.count == 1);
  CHECK_THROWS_WITH(pairs_in(fine + empty), says("line 2: an answer of it is empty"));
  DataOptions brief = as_bytes();
  brief.length = 4;
  const std::string lengthy = R"({"prompt": "a", "chosen": "b", "rejected": "cdefgh"})";
  CHECK(pairs_in(four + lengthy, brief).pairs() == 4);
  CHECK_THROWS_WITH(pairs_in(lengthy, brief), says("needs --seq"));
  CHECK_THROWS_WITH(pairs_in(fine + R"({"text": "a"})"), says("line 2: DPO needs"));
  CHECK_THROWS_WITH(pairs_in(R"({"problem": "1 + 1?", "chosen": "The b", "rejected": "The c"})"),
                    says("--columns prompt=problem"));
  CHECK_THROWS_WITH(pairs_in(R"({"prompt_ids": [1], "chosen_ids": [257], "rejected_ids": [1]})"),
                    says("outside the vocabulary"));
  CHECK_THROWS_WITH(pairs_in("Some prose.", as_bytes(), "a.txt"), says("DPO needs JSON"));
  const ScratchFolder folder;
  CHECK_THROWS_WITH(TokenData::open(folder.write("pairs.jsonl", fine), as_bytes()), says("--objective dpo"));
}

TEST_CASE("A held-out share has no pair in common with the rest, and an epoch has each pair once") {
  std::string text;
  for (int i = 0; i < 10; ++i)
    text += R"({"prompt_ids": [)" + std::to_string(i) + "], \"chosen_ids\": [1], \"rejected_ids\": [2]}\n";
  const auto [training, validation] = pairs_in(text).split(0.3);
  CHECK(validation.pairs() == 3);
  std::vector<std::int32_t> seen = training.training_batch(7, 7, 1).inputs;
  std::ranges::copy(validation.batch(0, 9).inputs, std::back_inserter(seen));
  for (int i = 0; i < 10; ++i) CHECK(std::ranges::count(seen, i) == 2);
}

}  // namespace
}  // namespace tessera::test
