// From files of text and JSON Lines to rows.

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "io/refusal.hpp"
#include "rows_of.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::test {
namespace {

TEST_CASE("Texts are packed without gaps, and do not see or predict each other") {
  const ScratchFolder folder;
  const auto file = folder.write(
      "a.jsonl", "{\"text\": \"abc\"}\n{\"text\": \"\"}\n{\"text\": \"defgh\", \"url\": 1}\n{\"text\": \"ij\"}\n");
  CHECK(rows_of(TokenData::open(file, {256, 4})) == Rows{"abc|d bc.e", "efgh fgh.", "i... j..."});
  CHECK(rows_of(TokenData::open(file, {.vocabulary = 256, .length = 3, .pack = false})) ==
        Rows{"ab. bc.", "def efg", "g.. h..", "i.. j.."});
  const TokenBatch ended = everything(TokenData::open(file, with_tokenizer()));
  CHECK(std::ranges::count(ended.targets, end_of_text) == 3);
}

TEST_CASE("Examples are packed whole, and rows grow to fit them unless a length is given") {
  const ScratchFolder folder;
  const auto file = folder.write("a.jsonl", R"({"prompt": "ab", "completion": "C"}
{"prompt": "d", "completion": "EF"}
{"prompt": "g", "completion": "H"}
{"prompt": "ijklmnopq", "completion": "RSTU"})");
  const TokenData data = TokenData::open(file, {256, 5});
  CHECK(rows_of(data) == Rows{"abC|dE .C.EF", "g.... H...."});
  CHECK(data.counts().too_long.count == 1);
  const TokenData grown = TokenData::open(file, {.vocabulary = 256, .default_length = 4});
  CHECK((grown.length() == 12 && grown.counts().examples == 4));
  const TokenData beside_text = TokenData::open_all({{{file, folder.write("a.txt", std::string(99, 'x'))}}},
                                                    {.vocabulary = 256, .default_length = 4});
  CHECK((beside_text.length() == 12 && beside_text.counts().texts == 1 &&
         everything(beside_text).counted_targets() == 8 + 98));
}

TEST_CASE("However a file of chats is spelled, it gives the clean file's rows") {
  const ScratchFolder folder;
  const std::string
      first = R"({"messages": [{"role": "user", "content": "two é"}, {"role": "assistant", "content": "sky"}]})",
      second = R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})";
  const TokenData clean = TokenData::open(folder.write("clean.jsonl", first + "\n" + second + "\n"), with_tokenizer());
  Ids scored = everything(clean).targets;
  std::erase(scored, ignored_target);
  CHECK(small_tokenizer().decode(scored) == "sky<|im_end|>b<|im_end|>");
  const std::pair<std::string, std::string> spellings[] = {
      {"é t.jsonl", "\xEF\xBB\xBF" + first + "\r\n\r\n \t\r\n\xEF\xBB\xBF" + second},
      {"no ending", "\n" + first + "\r" + second},
      {"a.JSON", R"({"prompt": "two \u00e9", "completion": "sky", "text": null, "id": 1e4})"
                 "\n" +
                     second},
      {"b.jsonl",
       R"({"prompt": [{"role": "user", "content": [{"type": "text", "text": "two "}, {"type": "text", "text": "é"}]}],)"
       R"( "completion": [{"role": "assistant", "content": "sky", "tool_calls": null}], "tools": null})"
       "\n" +
           second}};
  for (const auto& [name, bytes] : spellings) {
    const TokenData data = TokenData::open(folder.write(name, bytes), with_tokenizer());
    CHECK(everything(data) == everything(clean));
    CHECK(data.fingerprint() == clean.fingerprint());
  }
}

TEST_CASE("A row that is broken or ambiguous is refused with the file, the line and the cause") {
  const ScratchFolder folder;
  const std::pair<const char*, const char*> cases[] = {
      {R"({"text": "a")", "not valid JSON: column 13"},
      {R"([{"text": "a"}])", "not an object"},
      {R"("a")", "not an object"},
      {R"({"txt": "a"})", "did you mean 'text'"},
      {R"({"text": 5})", "is 5, not a string"},
      {R"({"prompt": "a"})", "this has \"prompt\""},
      {R"({"text": "a", "messages": []})", "not clear what to train on"},
      {R"({"messages": "a"})", "not a list of messages"},
      {R"({"messages": [{"from": "human"}]})", "message 1: {\"from\":\"human\"} has no \"role\""},
      {R"({"messages": [{"role": "user", "content": "a"}, {"role": "asistant"}]})", "did you mean 'assistant'"},
      {R"({"messages": [{"role": "user"}]})", "\"content\" is missing"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "multimodal"},
      {R"({"messages": [{"role": "user", "content": "a"}]})", "has no reply"},
      {R"({"prompt": "a", "completion": [{"role": "assistant", "tool_calls": [{"name": "add"}]}]})",
       "leaves out a message's tool_calls"},
      {R"({"prompt": "a", "completion": [{"role": "assistant", "content": "b", "weight": 0}]})", "nothing to learn"},
      {R"({"prompt": "a", "completion": "b", "tools": "[{"})", "\"tools\": not valid JSON"},
      {"{\"text\": \"\xE9\"}", "is not UTF-8"}};
  for (const auto& item : cases) {
    const auto file = folder.write("a.jsonl", std::string("{\"text\": \"a\"}\r\n\r\n") + item.first + "\n");
    CHECK_THAT(refusal([&] { TokenData::open(file, with_tokenizer()); }), says("a.jsonl: line 3") && says(item.second));
  }
  CHECK_THAT(refusal([&] { TokenData::open(folder.write("b.jsonl", "\n\n"), {256}); }), says("has no row"));
  CHECK_THAT(refusal([&] { TokenData::open(folder.write("c.jsonl", R"({"messages": []})"), {256}); }),
             says("need a chat template"));
}

TEST_CASE("A text that is read in blocks has the ids of the whole, in memory, on the disk and from a token file") {
  std::mt19937 random(1);
  const std::vector<std::string> pieces{"the", " ", "  ",      "\n",     "語",  "e\u0301",   "123",
                                        "'ll", ".", "<think>", "[fill]", "a_b", "<|im_end|>"};
  std::string text;
  while (text.size() < 900'000) text += pieces[random() % pieces.size()];
  const ScratchFolder folder;
  const std::vector files{folder.write("a.txt", text)};
  const TokenData whole = TokenData::from_ids(small_tokenizer().encode(text), {708, 999});
  REQUIRE(whole.rows() > 300);
  for (const char* name : {"a.npy", "a.tokens"}) write_tokens(files, with_tokenizer().text, folder / name);
  for (const char* name : {"a.txt", "a.npy", "a.tokens"}) {
    const TokenData data = TokenData::open(folder / name, with_tokenizer(999));
    CHECK((everything(data) == everything(whole)));
    CHECK(data.fingerprint() == whole.fingerprint());
  }
}

TEST_CASE("A token file keeps boundaries and replies, and format 1 opens") {
  const ScratchFolder folder;
  const std::vector<std::filesystem::path> rows{"data/tokens-format-1/rows.jsonl"};
  const TokenCounts counts = write_tokens(rows, with_tokenizer().text, folder / "a.tokens");
  const TokenData direct = TokenData::open(rows[0], with_tokenizer(40));
  CHECK(counts.documents == 3);
  CHECK(counts.scored - 1 == everything(direct).counted_targets());  // The text's first token is no target.
  for (const std::filesystem::path& file :
       {folder / "a.tokens", std::filesystem::path("data/tokens-format-1/rows.tokens")}) {
    CHECK(everything(TokenData::open(file, with_tokenizer(40))) == everything(direct));
  }
  CHECK_THAT(refusal([&] { write_tokens(rows, with_tokenizer().text, folder / "a.npy"); }),
             says("which tokens are replies"));
  CHECK(!std::filesystem::exists(folder / "a.npy"));
  const auto text = folder.write("t.txt", "text");
  CHECK_THAT(refusal([&] { write_tokens({text}, {}, text); }), says("also an input"));
  write_tokens({text}, {}, folder / "bytes");
  CHECK_THAT(refusal([&] { TokenData::open(folder / "bytes", with_tokenizer()); }), says("another tokenizer"));
  CHECK_THAT(refusal([] { TokenData::open("data/quant.safetensors", {256}); }),
             says("not one that 'tessera tokenize' wrote"));
}

TEST_CASE("A token file of a later format and a word without end are refused") {
  const ScratchFolder folder;
  const auto refusal_of = [&](const std::string& name, const std::string& bytes) {
    return refusal([&] { TokenData::open(folder.write(name, bytes), with_tokenizer(40)); });
  };
  std::string later = read_bytes("data/tokens-format-1/rows.tokens");
  later[later.find(R"(":"1")") + 3] = '2';
  CHECK_THAT(refusal_of("later.tokens", later), says("token format 2, which needs a newer tessera"));
  CHECK_THAT(refusal_of("word.txt", "a\n" + std::string(17 << 20, 'x')), says("more than 16777216 bytes follow"));
}

TEST_CASE("Sources are globs with weights, and each gets its share of every stretch") {
  const ScratchFolder folder;
  folder.write("a2.txt", "cd");
  folder.write("a1.txt", "ab");
  folder.write("b[1]:2", "0123456789");
  const auto open = [&](std::initializer_list<const char*> names) {
    std::vector<DataSource> sources;
    for (const char* name : names) sources.push_back(DataSource::parse(folder / name));
    return TokenData::open_all(sources, {.vocabulary = 256, .length = 1, .pack = false});
  };
  CHECK(rows_of(open({"a*.txt"})) == Rows{"a b", "c d"});
  CHECK(open({"a*.txt", "b[1]:2"}).rows() == 11);

  const TokenData mixed = open({"a?.txt:1", "b[1]:2:3e0"});
  const Ids stream = mixed.training_batch(0, 360, 7).inputs;
  for (std::int64_t first = 0; first + 4 <= 360; ++first) {
    REQUIRE(std::count_if(stream.begin() + first, stream.begin() + first + 4, [](int id) { return id >= 'a'; }) == 1);
    REQUIRE(mixed.training_batch(first, 1, 7).inputs[0] == stream[first]);
  }
  for (const char id : std::string("ac012345678")) CHECK(std::ranges::count(stream, id) == (id >= 'a' ? 45 : 30));
  CHECK(mixed.fingerprint() == open({"a?.txt:0.25", "b[1]:2:0.75"}).fingerprint());
  CHECK(mixed.fingerprint() != open({"a?.txt:1", "b[1]:2:2"}).fingerprint());

  CHECK_THAT(refusal([&] { open({"c*"}); }), says("matches no file"));
  CHECK_THAT(refusal([&] { open({"a1.txt:2", "a2.txt"}); }), says("a2.txt: has no weight"));
  CHECK_THAT(refusal([&] { open({"a1.txt:0"}); }), says("positive number, not 0"));
}

}  // namespace
}  // namespace tessera::test
