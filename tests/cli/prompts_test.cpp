// Several prompts through the program.

#include "result_of.hpp"

namespace tessera::test {
namespace {

const Words on_bytes{"generate", "--model", "data/models/qwen3", "--tokenizer", "bytes", "--max-tokens", "5"};
const Words greedily{"--temperature", "0"};

/// The parts of a single prompt's result that a row has too.
std::string as_row(const Json& result) {
  Json row = result;
  std::erase_if(row.items, [](const Json& member) { return member.key != "ids" && member.key != "text"; });
  return row.dump();
}

TEST_CASE("each row of --prompts gets the answer that it gets alone, in order") {
  const ScratchFolder folder;
  const std::string file = folder.write("prompts.jsonl",
                                        "\xEF\xBB\xBF{\"prompt\": \"a longer text\", \"id\": 7}\r\n\r\n"
                                        "{\"ids\": [9, 8], \"prompt\": null}\r\n{\"prompt\": \"é\"}");
  const Json result = result_of(on_bytes + greedily + Words{"--prompts", file, "--batch", "2", "--mesh", "data=2"});
  const std::vector<Json>& rows = at(result, "rows").items;
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].dump() == as_row(result_of(on_bytes + greedily + Words{"--prompt", "a longer text"})));
  CHECK(rows[1].dump() == as_row(result_of(on_bytes + greedily + Words{"--prompt-ids", "9,8"})));
  CHECK(rows[2].dump() == as_row(result_of(on_bytes + greedily + Words{"--prompt", "é"})));
  CHECK((number(at(result, "ranks")) == 2 && number(at(result, "decode_tokens_per_s")) > 0));

  const std::string ids = at(rows[1], "ids").dump();
  CHECK_THAT(run_program(on_bytes + greedily + Words{"--prompts", file}).out,
             says("\n[2] " + ids.substr(1, ids.size() - 2) + "\n[3] "));
}

TEST_CASE("each --prompt gets an answer, and is sampled with a seed of its own") {
  const Words hot = on_bytes + Words{"--temperature", "9"};
  const Json rows = at(result_of(hot + Words{"--prompt", "{}", "--prompt=[a,b]", "--seed", "4"}), "rows");
  REQUIRE(rows.items.size() == 2);
  CHECK(rows.items[0].dump() == as_row(result_of(hot + Words{"--prompt", "{}", "--seed", "4"})));
  CHECK(rows.items[1].dump() == as_row(result_of(hot + Words{"--prompt", "[a,b]", "--seed", "5"})));
}

TEST_CASE("rows of messages go through the chat template, and --system serves those without their own") {
  const ScratchFolder folder;
  const Words chat{"generate",
                   "--model",
                   "qwen3-tiny",
                   "--set",
                   "vocab_size=720",
                   "--set",
                   "initializer_range=0.5",
                   "--tokenizer",
                   "data/text",
                   "--chat-template",
                   "chatml",
                   "--max-tokens",
                   "4",
                   "--temperature",
                   "0"};
  const std::string file = folder.write("chats.jsonl", R"({"prompt": "sky"}
{"messages": [{"role": "user", "content": "sky"}]}
{"messages": [{"role": "system", "content": "own"}, {"role": "user", "content": "sky"}]}
{"prompt": "sky", "system": "own"})");
  const std::string usual = as_row(result_of(chat + Words{"--prompt", "sky", "--system", "usual"}));
  const std::string own = as_row(result_of(chat + Words{"--prompt", "sky", "--system", "own"}));
  CHECK(usual != own);
  CHECK(at(result_of(chat + Words{"--prompts", file, "--system", "usual"}), "rows").dump() ==
        "[" + usual + "," + usual + "," + own + "," + own + "]");
}

TEST_CASE("a bad row of --prompts is named by its line before anything is generated") {
  const ScratchFolder folder;
  const auto refusal_for = [&](const std::string& contents, const Words& more = {}) {
    return refusal_of(on_bytes + Words{"--prompts", folder.write("p.jsonl", contents)} + more);
  };
  for (const auto& [row, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"prompt": "a")", "not valid JSON"},
           {R"("a")", "not an object"},
           {R"({"promt": "a"})", "did you mean 'prompt'"},
           {R"({"prompt": "a", "ids": [1]})", "has both"},
           {R"({"prompt": ""})", "is empty"},
           {R"({"prompt": 3})", "not a string"},
           {R"({"messages": []})", "is empty"},
           {R"({"ids": "1,2"})", "not a list"},
           {R"({"ids": [1.5]})", "no token id"},
           {R"({"ids": [1, 256]})", "outside the vocabulary"},
           {R"({"messages": [{"role": "user", "content": "a"}]})", "need a chat template"},
           {R"({"messages": [{"role": "assistant", "content": "a"}]})", "nothing to answer"}}) {
    CHECK_THAT(refusal_for("{\"ids\": [1]}\n\n" + row + "\n"), says("p.jsonl: line 3") && says(cause));
  }
  CHECK_THAT(refusal_for("\n\n"), says("has no prompts"));
  CHECK_THAT(refusal_for(std::string("\xFF\xFE{\0", 4)), says("UTF-16"));
  CHECK_THAT(refusal_for(R"({"ids": [1]})", {"--system", "a"}), says("line 1") && says("--system"));
  CHECK_THAT(refusal_for(R"({"ids": [1]})", {"--prompt", "a"}), says("excludes"));
}

}  // namespace
}  // namespace tessera::test
