#include <algorithm>
#include <random>

#include "formats/companion_files.hpp"
#include "io/refusal.hpp"
#include "small_tokenizer.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/text/chat.hpp"
#include "text/tokenizer/piecewise.hpp"

namespace tessera::test {
namespace {

const std::filesystem::path piece_fixture = "data/sentencepiece";
constexpr std::int32_t begin_piece = 1, end_piece = 2, inst_piece = 3, turn_piece = 4;

const Json& piece_references() {
  static const Json references = Json::read(piece_fixture / "expected.json");
  return references;
}

Ids listed_ids(const Json& list) {
  Ids ids;
  for (const Json& id : list.items) ids.push_back(std::stoi(id.text));
  return ids;
}

void write_tokenizer_folder(const Json& recipe, const ScratchFolder& folder) {
  for (const Json& file : at(recipe, "settings").items) folder.write(file.key, file.dump());
  const std::string& name = at(recipe, "file").text;
  std::string contents = read_bytes(piece_fixture / name);
  if (name.ends_with(".json")) {
    Json file = Json::parse(contents, name);
    for (const Json& change : at(recipe, "changes").items) {
      if (change.key != "model") file.set(change.key, change);
    }
    for (const Json& change : at(recipe, "changes")["model"].items) file.member("model").set(change.key, change);
    contents = file.dump();
  }
  folder.write(name, contents);
}

/// Those of the references' folders, in order.
const std::vector<Tokenizer>& piece_tokenizers() {
  static const std::vector<Tokenizer> tokenizers = [] {
    std::vector<Tokenizer> all;
    for (const Json& recipe : at(piece_references(), "folders").items) {
      const ScratchFolder folder;
      write_tokenizer_folder(recipe, folder);
      all.push_back(Tokenizer::read(folder.path()));
    }
    return all;
  }();
  return tokenizers;
}

Tokenizer model_alone(const std::string& name) {
  return Tokenizer::read(ScratchFolder().write(name, read_bytes(piece_fixture / name)));
}

std::string random_piece_text(std::mt19937& random, std::size_t size) {
  const std::vector<Json>& texts = at(piece_references(), "texts").items;
  std::string text;
  while (text.size() < size) {
    const std::string& piece = texts[random() % texts.size()].text;
    for (int copies = random() % 300 == 0 ? 1200 : 1; copies > 0 && text.size() < size; --copies) text += piece;
  }
  return text;
}

TEST_CASE("SentencePiece tokenizers give the ids and the texts of transformers") {
  const std::vector<Json>& texts = at(piece_references(), "texts").items;
  for (std::size_t number = 0; number < piece_tokenizers().size(); ++number) {
    const Json& wanted = at(piece_references(), "folders").items[number];
    const Tokenizer& tokenizer = piece_tokenizers()[number];
    CHECK(tokenizer.end_id() == std::stoi(at(wanted, "end").text));
    for (std::size_t i = 0; i < texts.size(); ++i) {
      INFO("folder " << number << " on " << texts[i].dump());
      CHECK(tokenizer.encode(texts[i].text, {.special_tokens = true}) == listed_ids(at(wanted, "ids").items.at(i)));
      CHECK(tokenizer.decode(tokenizer.encode(texts[i].text, {.special_tokens = true, .whole_text = false})) ==
            at(wanted, "decoded").items.at(i).text);
    }
  }
}

TEST_CASE("A tokenizer.model alone gives the ids of SentencePiece, after the token that begins a text") {
  const std::vector<Json>& texts = at(piece_references(), "texts").items;
  for (const Json& model : at(piece_references(), "alone").items) {
    const Tokenizer tokenizer = model_alone(model.key);
    CHECK(tokenizer.end_id() == end_piece);
    for (std::size_t i = 0; i < texts.size(); ++i) {
      Ids wanted = listed_ids(model.items.at(i));
      wanted.insert(wanted.begin(), begin_piece);
      INFO(model.key << " on " << texts[i].dump());
      CHECK(tokenizer.encode(texts[i].text) == wanted);
    }
  }
}

TEST_CASE("No text becomes a special token of a SentencePiece tokenizer unless that is asked for") {
  const std::string text = "a<s> </s><turn>[INST] <turn>";
  for (const Tokenizer& tokenizer : piece_tokenizers()) {
    const auto is_marker = [&](std::int32_t id) { return id != 0 && tokenizer.is_special(id); };
    for (const std::string& each : {text, std::string("<turn>"), std::string("[INST]")})
      CHECK(std::ranges::none_of(tokenizer.encode(each, {.whole_text = false}), is_marker));
    const ChatFormat format("{% for m in messages %}[INST]{{ m.content }}<turn>{% endfor %}", "template", tokenizer);
    const Ids prompt = format.prompt({{"user", text}});
    CHECK((prompt.front() == inst_piece && prompt.back() == turn_piece));
    CHECK(std::ranges::count_if(prompt, is_marker) == 2);
  }
  CHECK(piece_tokenizers().back().decode(piece_tokenizers().back().encode(text, {.whole_text = false})) == text);
}

TEST_CASE("A text that is tokenized in pieces has the ids of the whole") {
  std::vector<Tokenizer> tokenizers = piece_tokenizers();
  tokenizers.insert(tokenizers.end(), {model_alone("unigram.model"), small_tokenizer(), Tokenizer::bytes()});
  std::mt19937 random(1);
  for (std::size_t number = 0; number < tokenizers.size(); ++number) {
    const std::string text = random_piece_text(random, 20'000);
    const bool special = number % 3 != 0;
    detail::PiecewiseEncoder encoder(tokenizers[number].parts(), special);
    Ids ids;
    std::size_t done = 0;
    for (std::size_t end = 0; end < text.size(); end += random() % 3000)
      done += encoder.encode_start(text.substr(done, std::max(detail::character_start(text, end), done) - done), ids);
    encoder.encode_rest(text.substr(done), ids);
    INFO("tokenizer " << number);
    CHECK(done > 0);
    CHECK((ids == tokenizers[number].encode(text, {.special_tokens = special, .whole_text = false})));
  }
}

TEST_CASE("A long text has the same ids from a tokenizer.model as from its tokenizer.json") {
  std::mt19937 random(2);
  // Only the second has settings that make this token special.
  const std::string plain = detail::with_replaced(random_piece_text(random, 150'000), "<turn>", "");
  CHECK((model_alone("tokenizer.model").encode(plain) == piece_tokenizers().front().encode(plain)));
}

TEST_CASE("Ids that are decoded one at a time give the text, in whole characters") {
  const std::string text = " the sky 🙂 語\nblue";
  for (const Tokenizer& tokenizer : {piece_tokenizers().front(), model_alone("tokenizer.model"), small_tokenizer()}) {
    const Ids ids = tokenizer.encode(text, {.whole_text = false});
    for (const std::size_t prompt : {0, 2}) {
      StreamDecoder decoder(tokenizer, prompt > 0);
      std::string found = tokenizer.decode(std::span(ids).first(prompt));
      for (const std::int32_t id : std::span(ids).subspan(prompt)) {
        found += decoder.add(id);
        CHECK(detail::find_invalid_utf8(found) == std::string::npos);
      }
      CHECK(found == text);
      CHECK(decoder.finish().empty());
    }
  }
  StreamDecoder decoder(Tokenizer::bytes());
  CHECK(decoder.add(0xE8).empty());
  CHECK(decoder.add('a') == std::string("\xE8") + 'a');
  CHECK(decoder.add(0xE8).empty());
  CHECK(decoder.finish() == "\xE8");
}

TEST_CASE("A tokenizer gives the same ids from the export of another family's model") {
  const std::string text = " a</s> the<turn>sky";
  const auto check_export = [&](const std::filesystem::path& source) {
    detail::CompanionFiles files;
    files.take_tokenizer(source);
    const ScratchFolder out;
    files.write(out.path());
    out.write("config.json", R"({"model_type": "llama"})");
    CHECK(Tokenizer::read(out.path()).encode(text, {.special_tokens = true}) ==
          Tokenizer::read(source).encode(text, {.special_tokens = true}));
  };
  for (const Json& recipe : at(piece_references(), "folders").items) {
    if (!at(recipe, "changes").items.empty()) continue;
    const ScratchFolder folder;
    write_tokenizer_folder(recipe, folder);
    check_export(folder.path());
  }
  check_export(piece_fixture / "unigram.model");
}

TEST_CASE("A file that is no SentencePiece model is refused") {
  const std::string model = read_bytes(piece_fixture / "tokenizer.model");
  for (const std::string& bytes : {std::string("IQ== 0\nIg== 1\n"), model.substr(0, model.size() / 2 + 1)}) {
    CHECK_THAT(refusal([&] { Tokenizer::read(ScratchFolder().write("tokenizer.model", bytes)); }),
               says("tokenizer.model: ") && says("SentencePiece model") && says("tiktoken"));
  }
}

}  // namespace
}  // namespace tessera::test
