// SentencePiece tokenizers through the program.

#include <filesystem>

#include "result_of.hpp"
#include "tessera/text/tokenizer.hpp"

namespace tessera::test {
namespace {

TEST_CASE("A model that is tuned with a tokenizer.model gives the taught answers, with their spaces") {
  const ScratchFolder folder;
  const std::string rows = folder.write("rows.jsonl", R"({"prompt": "What colour", "completion": "sky blue 🙂"}
{"text": "two of the mesh"})");
  const std::string layout =
      folder.write("chat.jinja",
                   "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}\n"
                   "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}");
  const Words model{"--model", "qwen3-tiny", "--set", "num_hidden_layers=1", "--set", "vocab_size=384"};
  result_of(
      Words{"train", "--tokenizer", "data/sentencepiece/tokenizer.model", "--chat-template", layout} + model +
      Words{"--data", rows, "--no-pack", "--steps", "60", "--batch", "2", "--lr", "1e-2", "--out", folder / "tuned"});
  CHECK((read_bytes(folder / "tuned/tokenizer.model") == read_bytes("data/sentencepiece/tokenizer.model")));
  CHECK(!std::filesystem::exists(folder / "tuned/tokenizer.json"));
  const Words ask{"generate", "--model", folder / "tuned", "--temperature", "0", "--prompt"};
  CHECK(run_program(ask + Words{"What colour"}).out == "sky blue 🙂\n");
  CHECK(run_program(ask + Words{"two of", "--raw"}).out == "two of the mesh\n");
  CHECK(at(result_of(ask + Words{"two of", "--raw"}), "text").text == " the mesh");
}

TEST_CASE("A text file of several blocks gets SentencePiece's space only at its start") {
  std::string text;
  while (text.size() < 600'000) text += "the sky, 語。blue\n" + std::to_string(text.size()) + "  ";
  const ScratchFolder folder;
  const Json result =
      result_of({"tokenize", "--tokenizer", "data/sentencepiece", "--file", folder.write("a.txt", text)});
  std::vector<std::int32_t> ids;
  for (const Json& id : at(result, "ids").items) ids.push_back(std::stoi(id.text));
  CHECK((ids == Tokenizer::read("data/sentencepiece").encode(text)));
}

}  // namespace
}  // namespace tessera::test
