// Text through the program: tokenizing, fine-tuning, run files and validation.

#include <algorithm>
#include <filesystem>

#include "result_of.hpp"
#include "tessera/text/tokenizer.hpp"

namespace tessera::test {
namespace {

std::string ids_as_json(const std::vector<std::int32_t>& ids) {
  Json list = Json::array();
  for (const std::int32_t id : ids) list.items.push_back(Json::integer(id));
  return list.dump();
}

TEST_CASE("tokenize prints ids, and special tokens only if it is asked to") {
  const ScratchFolder folder;
  const std::string text = "the sky<|im_end|>\n語",
                    file = folder.write("é t.txt", "\xEF\xBB\xBFthe sky<|im_end|>\r\n語");
  const Tokenizer tokenizer = Tokenizer::read("data/text");
  const Words tokenize{"tokenize", "--model", "data/text", "--file", file};
  CHECK(at(result_of(tokenize), "ids").dump() == ids_as_json(tokenizer.encode(text)));
  std::string plain = run_program(tokenize + Words{"--special-tokens"}).out;
  CHECK("[" + plain.replace(plain.size() - 1, 1, "]") == ids_as_json(tokenizer.encode(text, {.special_tokens = true})));
  CHECK(at(result_of({"tokenize", "--model", "qwen3-tiny", "--file", folder.write("b", "ab")}), "ids").dump() ==
        "[97,98]");
  CHECK(number(at(result_of(tokenize + Words{"--out", folder / "ids"}), "tokens")) == tokenizer.encode(text).size());
  CHECK_THAT(refusal_of({"tokenize", "--model", "data/text", "--file", file + ":2"}), says("has a weight"));
  CHECK_THAT(run_program(tokenize + Words{folder.write("c.txt", "c"), "--out", folder / "ids.npy"}).err,
             says("no boundaries between documents"));
}

TEST_CASE("A model that is tuned on chats gives the taught answers, and carries its tokenizer and template") {
  const ScratchFolder folder;
  const std::string chats = folder.write("chats.jsonl", R"({"prompt": "What colour", "completion": "blue 語"}
{"messages": [{"role": "system", "content": "mesh"}, {"role": "user", "content": "two"}, {"role": "assistant", "content": "a tensor"}]})");
  const Json result = result_of({"train",
                                 "--model",
                                 "qwen3-tiny",
                                 "--set",
                                 "num_hidden_layers=1",
                                 "--set",
                                 "vocab_size=720",
                                 "--tokenizer",
                                 "data/text/tokenizer.json",
                                 "--chat-template",
                                 "chatml",
                                 "--data",
                                 chats,
                                 "--steps",
                                 "6e1",
                                 "--batch",
                                 "2",
                                 "--lr",
                                 "1e-2",
                                 "--mesh",
                                 "tensor=2",
                                 "--out",
                                 folder / "tuned"});
  CHECK(number(at(result, "loss")) < 0.05);
  for (const std::filesystem::path& model : {folder / "tuned", folder / "tuned/checkpoints/step-60"}) {
    const Words ask{"generate", "--model", model, "--temperature", "0", "--prompt"};
    CHECK(run_program(ask + Words{"What colour"}).out == "blue 語\n");
    CHECK(at(result_of(ask + Words{"two", "--system", "mesh"}), "text").text == "a tensor");
    CHECK(run_program(ask + Words{"What", "--raw"}).out.starts_with("What"));
  }
}

TEST_CASE("A run keeps its tokenizer and template, and leaves no stale one") {
  const ScratchFolder folder;
  const Words model{"--model", "qwen3-tiny", "--set", "num_hidden_layers=1", "--set", "vocab_size=720"};
  const Words run{"train", "--data", "../LICENSE", "--seq", "8", "--steps", "1", "--out", folder / "run"};
  const Words tokenizer{"--tokenizer", "data/text"}, chatml{"--chat-template", "chatml"};
  result_of(run + model + tokenizer + chatml);
  CHECK_THAT(refusal_of(run + model + Words{"--resume", "--accept-changed", "data"}), says("without --tokenizer"));
  CHECK_THAT(refusal_of(run + model + tokenizer + Words{"--resume"}), says("without --chat-template"));
  result_of(run + Words{"--model", folder / "run", "--resume", "--config",
                        folder.write("run.json", R"({"overwrite": true})")});

  result_of(Words{"convert", "--model", folder / "run", "--out", folder / "copy"} + tokenizer);
  CHECK(read_bytes(folder / "copy/chat_template.jinja") == read_bytes(folder / "run/chat_template.jinja"));
  result_of(Words{"convert", "--out", folder / "plain"} + model + tokenizer);
  result_of({"convert", "--model", folder / "plain", "--out", folder / "copy", "--overwrite"});
  CHECK(!std::filesystem::exists(folder / "copy/chat_template.jinja"));
  CHECK_THAT(refusal_of({"tokenize", "--model", folder / "copy", "--file", "../LICENSE", "--out",
                         folder / "copy/model.safetensors"}),
             says("is not replaced"));
}

TEST_CASE("chatml ends replies with the tokenizer's own end if it has no other") {
  const ScratchFolder folder;
  std::string file = read_bytes("data/text/tokenizer.json");
  folder.write("tokenizer.json", file.replace(file.find("im_end"), 6, "unused"));
  folder.write("tokenizer_config.json", read_bytes("data/text/tokenizer_config.json"));
  const Json result = result_of({"tokenize", "--model", folder.path(), "--chat-template", "chatml", "--file",
                                 folder.write("a.jsonl", R"({"prompt": "a", "completion": "b"})")});
  CHECK_THAT(at(result, "ids").dump(), says("65,700,198]"));
}

TEST_CASE("Packed chats have the loss that they have alone") {
  const ScratchFolder folder;
  const std::string rows = folder.write("rows.jsonl", R"({"prompt": "012", "completion": "345"}
{"prompt": "6", "completion": "78 9"}
{"prompt": "1 + 1", "completion": "2"})");
  const Words eval{"eval", "--model", GENERATE("data/models/qwen3", "data/models/qwen3_5_moe"), "--data", rows};
  const Json packed = result_of(eval);
  CHECK(number(at(packed, "targets")) == 8);
  CHECK(std::abs(number(at(packed, "loss")) - number(at(result_of(eval + Words{"--no-pack"}), "loss"))) < 2e-5);
}

TEST_CASE("Validation measures what eval does, and leaves training as it was") {
  const ScratchFolder folder;
  const std::string model = "data/models/deepseek_v3", held_out = folder.write("held out.txt", "0123456789 9876543210");
  const auto metrics_of = [&](const Words& more) {
    const Json result =
        result_of(Words{"train", "--model", model, "--data", model + "/tokens.npy", "--steps", "5", "--mesh",
                        "expert=2", "--router-bias-rate", "0.01", "--metrics", folder / "metrics"} +
                  more);
    std::vector<Json> lines = json_lines(read_bytes(folder / "metrics"));
    CHECK(result["validation_loss"].text == lines.back()["validation_loss"].text);
    for (Json& line : lines) line.set("tokens_per_s", {});
    return lines;
  };
  const Words validation{"--validation", held_out, "--validate-every", "2"}, recipe{"--quantization", "fp8_delayed"};
  const std::vector<Json> alone = metrics_of(recipe);
  std::vector<Json> watched = metrics_of(recipe + validation);
  for (std::size_t i = 0; i < 5; ++i) {
    CHECK(std::erase_if(watched[i].items, [](const Json& member) { return member.key == "validation_loss"; }) ==
          (i == 0 || i == 2 ? 0 : 1));
    CHECK(watched[i].dump() == alone[i].dump());
  }
  const Json last =
      metrics_of(validation + Words{"--out", folder / "run", "--tensorboard", folder / "run/logs"}).back();
  CHECK(std::abs(number(at(last, "validation_loss")) -
                 number(at(result_of({"eval", "--model", folder / "run", "--data", held_out}), "loss"))) < 1e-5);
  CHECK_THAT(read_bytes(*std::filesystem::directory_iterator(folder / "run/logs")),
             says("train/grad_norm") && says("validation/loss"));
}

TEST_CASE("A run file gives options, and the command line wins") {
  const ScratchFolder folder;
  const std::string file = folder.write("run é.json",
                                        "\xEF\xBB\xBF"
                                        R"({"model": "qwen3-tiny", "data": ["../LICENSE"], "steps": 9, "seq": 1.6e1,
    "set": {"num_hidden_layers": 1, "hidden_size": 64}, "mesh": {"data": 2, "tensor": 1}, "no_shuffle": true, "remat": false, "warmup": null})");
  const Json from_file = result_of({"train", "--steps", "2", "--config=" + file, "--set", "hidden_size=32"});
  const Json direct =
      result_of({"train", "--model", "qwen3-tiny", "--data", "../LICENSE", "--steps", "2", "--seq", "16", "--set",
                 "num_hidden_layers=1", "--set", "hidden_size=32", "--mesh", "data=2", "--no-shuffle"});
  for (const char* key : {"loss", "steps", "ranks"}) CHECK(at(from_file, key).text == at(direct, key).text);

  const auto refused = [&](const char* text) {
    return refusal_of({"train", "--config", folder.write("bad.json", text)});
  };
  CHECK_THAT(refused("{\n\"stesp\": 1}"), says("bad.json: line 2") && says("did you mean 'steps'"));
  CHECK_THAT(refused("[1]"), says("is not an object of options"));
  CHECK_THAT(refused(R"({"remat": 1})"), says("true or false"));
  CHECK_THAT(refused(R"({"lr": [1]})"), says("a string or a number"));
  CHECK_THAT(refused(R"({"save-every": 1, "save_every": 2})"), says("given twice"));
  CHECK_THAT(refused(R"({"model": "qwen3-tiny", "data": "synthetic", "steps": -1})"),
             says("bad.json") && says("--steps"));
}

TEST_CASE("A run file's false turns off what a resumed run would inherit, and clashes with nothing") {
  const ScratchFolder folder;
  const Words run{"train",  "--model",   "qwen3-tiny", "--set", "num_hidden_layers=1",
                  "--data", "synthetic", "--seq",      "8"};
  const auto with_file = [&](const char* text) { return run + Words{"--config", folder.write("run.json", text)}; };
  const Words out{"--out", folder / "run"};
  result_of(with_file(R"({"steps": 1, "resume": false, "overwrite": false, "think": false, "no_think": false})"));
  result_of(with_file(R"({"steps": 1, "resume": false, "overwrite": true, "zero1": true, "remat": true})") + out);
  const char* resuming = R"({"steps": 2, "resume": true, "overwrite": false, "zero1": false, "json": false})";
  result_of(Words{"train", "--config", folder.write("run.json", resuming)} + out);
  const std::string manifest = read_bytes(folder / "run/checkpoints/step-2/manifest.jsonl");
  CHECK_THAT(manifest, says(R"(--remat\":1)") && !says(R"(--zero1\":1)"));
}

TEST_CASE("A mistyped command or option gets a suggestion") {
  CHECK_THAT(refusal_of({"trian"}), says("did you mean 'train'"));
  CHECK_THAT(refusal_of({"train", "--modle=x"}), says("did you mean '--model'"));
  CHECK_THAT(refusal_of({"generate", "--model", "qwen3-tiny", "--prompt", "--fine", "--max_tokens", "1"}),
             says("did you mean '--max-tokens'"));
}

TEST_CASE("Memory does not grow with the corpus") {
  const ScratchFolder folder;
  const auto peaks = [&](int megabytes) {
    std::string words;
    while (words.size() < 500) words += "語् 12 ";
    std::ofstream text(folder / "a.txt"), rows(folder / "a.jsonl");
    for (int i = 0; i < 1000 * megabytes; ++i) {
      text << words;
      rows << R"({"prompt": "a", "completion": ")" << words << "\"}\n";
    }
    text.close();
    rows.close();
    result_of({"tokenize", "--tokenizer", "data/text", "--file", folder / "a.txt", "--out", folder / "a.npy"});
    const Words train =
        Words{"train", "--model",        "qwen3-tiny", "--set", "num_hidden_layers=1",
              "--set", "vocab_size=720", "--steps",    "1",     "--batch",
              "1",     "--seq",          "320"} +
        Words{"--tokenizer", "data/text", "--data", folder / "a.txt", folder / "a.jsonl", folder / "a.npy"};
    return number(at(result_of(train), "peak_mib"));
  };
  const double small = peaks(2);
  CHECK(peaks(24) <= small + 8);  // Each file has about 25 MB of ids.
}

}  // namespace
}  // namespace tessera::test
