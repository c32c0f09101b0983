#include <algorithm>
#include <map>
#include <random>

#include "io/refusal.hpp"
#include "small_tokenizer.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "text/tokenizer/merges.hpp"

namespace tessera::test {
namespace {

Tokenizer changed_tokenizer(const Json& changes) {
  Json file = Json::read("data/text/tokenizer.json");
  for (const Json& change : changes.items) file.set(change.key, change);
  return Tokenizer::read(ScratchFolder().write("other.json", file.dump()));
}

TEST_CASE("Each pipeline gives the ids of the tokenizers library") {
  const std::vector<Json>& texts = at(text_references(), "texts").items;
  for (const Json& variant : at(text_references(), "tokenizers").items) {
    const Tokenizer tokenizer = changed_tokenizer(at(variant, "changes"));
    for (const bool special : {true, false}) {
      for (std::size_t i = 0; i < texts.size(); ++i) {
        Ids wanted;
        for (const Json& id : at(variant, special ? "as_tokens" : "as_text").items.at(i).items)
          wanted.push_back(std::stoi(id.text));
        INFO(at(variant, "changes").excerpt() << " on " << texts[i].dump());
        CHECK(tokenizer.encode(texts[i].text, {.special_tokens = special}) == wanted);
      }
    }
  }
}

TEST_CASE("Decoding returns the text") {
  const Tokenizer tokenizer = changed_tokenizer(Json::parse(R"({"normalizer": null})", ""));
  for (const Json& text : at(text_references(), "texts").items) {
    if (text.text.find("[fill]") != std::string::npos) continue;  // It swallows spaces.
    for (const Tokenizer& each : {tokenizer, Tokenizer::bytes()})
      CHECK(each.decode(each.encode(text.text)) == text.text);
  }
  CHECK(tokenizer.decode(Ids{turn_end, 9999, -1}) == "<|im_end|><9999><-1>");
  CHECK(small_tokenizer().end_id() == end_of_text);
  CHECK_THAT(refusal([&] { tokenizer.encode("ab\xFF"); }), says("not UTF-8 at byte 2"));
}

TEST_CASE("The tokens that begin and end a text are found wherever transformers finds them") {
  using TextsByName = std::map<std::string, std::string>;
  const auto end_id = [](const TextsByName& files) {
    const ScratchFolder folder;
    folder.write("tokenizer.json", read_bytes("data/text/tokenizer.json"));
    for (const auto& [name, contents] : files) folder.write(name + ".json", contents);
    return Tokenizer::read(folder.path()).end_id();
  };
  const std::string map = R"({"eos_token": {"content": "<|im_end|>"}})", gpt2 = R"({"model_type": "gpt2"})";
  CHECK(!end_id({}));
  CHECK(end_id({{"special_tokens_map", map}, {"tokenizer_config", R"({"eos_token": "<think>"})"}}) == turn_end);
  CHECK(end_id({{"special_tokens_map", map},
                {"tokenizer_config", R"({"eos_token": "<think>", "added_tokens_decoder": {}})"}}) == think);
  CHECK(end_id({{"config", gpt2}}) == end_of_text);
  CHECK(end_id({{"tokenizer_config", R"({"tokenizer_class": "Qwen2Tokenizer"})"}}) == end_of_text);
  CHECK(!end_id({{"config", gpt2}, {"tokenizer_config", R"({"eos_token": null})"}}));
}

TEST_CASE("Words of any length merge as the rule says, whatever the order of the merges") {
  std::mt19937 random(1);
  const auto below = [&](int count) { return static_cast<std::int32_t>(random() % count); };
  for (int round = 0; round < 200; ++round) {
    detail::Merges merges;
    std::map<std::pair<int, int>, std::pair<int, int>> rules;
    for (int rank = 0; rank < 40; ++rank) {
      const std::int32_t left = below(7), right = below(7), result = 2 + below(6);
      merges.add(left, right, result);
      rules[{left, right}] = {rank, result};
    }
    Ids found(1 + below(120));
    for (std::int32_t& id : found) id = below(3);
    Ids wanted = found;
    for (;;) {
      std::tuple best{99, 0, 0};
      for (int i = 1; i + 1 < std::ssize(wanted); ++i) {
        const auto rule = rules.find({wanted[i], wanted[i + 1]});
        if (rule != rules.end()) best = std::min(best, {rule->second.first, i, rule->second.second});
      }
      const auto [rank, place, result] = best;
      if (rank == 99) break;
      *wanted.erase(wanted.begin() + place) = result;
    }
    merges.apply(found, 1);
    REQUIRE(found == wanted);
  }
}

TEST_CASE("A very long word, space or run of marks is tokenized whole") {
  for (const std::string piece : {"a", " ", "\n", "\u0323"}) {
    std::string text;
    while (text.size() < 300'000) text += piece;
    CHECK((small_tokenizer().decode(small_tokenizer().encode(text)) == text));
  }
}

TEST_CASE("What a tokenizer asks for and is not implemented is refused by name") {
  const auto with_pattern = [](const std::string& pattern) {
    return R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" + pattern +
           R"("}}})";
  };
  const std::pair<std::string, const char*> cases[] = {
      {R"({"model": {"type": "Unigram"}})", "\"Unigram\" is not implemented"},
      {R"({"model": {"vocab": {"a": 0}, "merges": [], "byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"vocab": {"a": 0}, "merges": [], "dropout": 0.1}})", "dropout"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a b"]}})", "needs 'b'"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a"]}})", "is not a pair"},
      {R"({"model": {"vocab": {"a": 0}, "merges": [], "unk_token": "a"}})", "unk_token"},
      {R"({"post_processor": {"type": "RobertaProcessing", "cls": ["a", 9999], "sep": ["a", 0]}})", "9999 in place of"},
      {R"({"model": {"vocab": {"a": 0, "b": 0}, "merges": []}})", "id 0 is given to two"},
      {R"({"model": {"vocab": {"a": 4000000000}, "merges": []}})", "has the id 4000000000"},
      {R"({"normalizer": {"type": "Lowercase"}})", "normalizer \"Lowercase\""},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre_tokenizer \"Whitespace\""},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "__"}})", "must be one character"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"}})", "prepend_scheme"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "a*"}, "content": "b"}})", "empty matches"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"String": "a"}, "content": ")" + std::string(65, 'a') + "\"}}",
       "more than 64 times longer"},
      {R"({"pre_tokenizer": null})", "no ByteLevel"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Contiguous", "pattern": {"String": "a"}}})", "Contiguous"},
      {with_pattern(R"(\\w+)"), "has \\w"},
      {with_pattern("[a&&b]"), "a class within a class"},
      {with_pattern("(a"), "cannot be read"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder \"WordPiece\""},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"},
      {R"({"added_tokens": [{"id": 700, "content": "x", "single_word": true}]})", "single_word"},
      {R"({"added_tokens": [{"id": 700, "content": ""}]})", "no content"}};
  for (const auto& item : cases) {
    CHECK_THAT(refusal([&] { changed_tokenizer(Json::parse(item.first, "")); }),
               says("other.json: ") && says(item.second));
  }
  CHECK_THAT(refusal([] { Tokenizer::read("data/models/qwen3"); }), says("has no tokenizer.json"));
}

}  // namespace
}  // namespace tessera::test
