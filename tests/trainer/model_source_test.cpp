#include "tessera/tensor/create.hpp"
#include "tessera/train/text_files.hpp"
#include "trainer/tiny_settings.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

float loss_of(const ModelSource& source) {
  float loss = 0;
  launch({}, [&](Rank& rank) {
    loss = item(source.load(rank)->summed_loss({.rows = 1, .length = 3, .inputs = {1, 2, 3}, .targets = {2, 3, 4}}));
  });
  return loss;
}

}  // namespace

TEST_CASE("A source's export has the weights, the overrides, the tokenizer and the template") {
  const ScratchFolder folder;
  TrainSettings settings = tiny_settings();
  settings.set("--set=vocab_size=2048");
  settings.tokenizer = "data/text";
  settings.chat_template = "chatml";
  settings.mesh = "tensor=2";
  const ModelSource source(settings);
  CHECK((!source.has_weights() && source.start() == Start::from_scratch));
  const auto save = [&](Rank& rank) { source.save(*source.load(rank), folder / "model"); };
  source.launch(save);

  const ModelSource exported(folder / "model");
  CHECK((exported.has_weights() && exported.vocabulary() == 2048));
  CHECK(loss_of(exported) == loss_of(source));
  CHECK(exported.encode_prompt("Hello there") == source.encode_prompt("Hello there"));
  CHECK_FALSE(exported.tokenizer().is_bytes());
  CHECK_THROWS_WITH(source.launch(save), says("holds a model"));

  std::vector<std::int32_t> ids;
  ModelSettings named;
  named.model = folder / "model";
  TextFiles({folder.write("a.txt", "Hello there")}, named).tokenize([&](std::span<const std::int32_t> part) {
    ids.insert(ids.end(), part.begin(), part.end());
  });
  CHECK(ids == exported.tokenizer().encode("Hello there"));
}

TEST_CASE("A source tells its reporter, once, that the weights are random") {
  TrainSettings settings = tiny_settings();
  settings.mesh = "data=2";
  std::vector<std::string> notes;
  const ModelSource source(settings, {.reporter = {[&](const std::string& text) { notes.push_back(text); }}});
  source.launch([&](Rank& rank) { source.load(rank); });
  CHECK(notes == std::vector<std::string>{"qwen3-tiny is a preset and has no weights, so they are random (seed 0)"});
}
