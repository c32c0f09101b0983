// The `tessera` program, as a user runs it.

#include <filesystem>
#include <set>

#include "result_of.hpp"
#include "support/catch.hpp"
#include "support/program.hpp"
#include "support/ranks.hpp"
#include "support/reference_files.hpp"

using namespace tessera;
using namespace tessera::test;
namespace fs = std::filesystem;

namespace {

const std::string qwen3 = "data/models/qwen3";
const Words on_tokens{"--data", qwen3 + "/tokens.npy"};
const Words tiny{"--model", "qwen3-tiny", "--set", "num_hidden_layers=1", "--set", "hidden_size=32"};

/// A copy of the golden model that a test may spoil.
struct ModelCopy : ScratchFolder {
  ModelCopy() {
    for (const char* name : {"config.json", "model.safetensors"}) write(name, read_bytes(fs::path(qwen3) / name));
  }
  void replace(const std::string& file, const std::string& from, const std::string& to) const {
    std::string bytes = read_bytes(path() / file);
    write(file, bytes.replace(bytes.find(from), from.size(), to));
  }
  std::string refusal() const { return refusal_of(Words{"eval", "--model", path(), "--mesh", "tensor=2"} + on_tokens); }
};

}  // namespace

TEST_CASE("eval gives the loss, the logits and the traffic") {
  const ScratchFolder folder;
  const Json result = result_of(
      Words{"eval", "--model", qwen3, "--mesh", "data=3,tensor=2", "--batch", "5", "--logits", folder / "logits"} +
      on_tokens);
  CHECK(std::abs(number(at(result, "loss")) - number(at(Json::read(qwen3 + "/expected.json"), "eval_loss"))) <= 5e-5);
  CHECK(number(at(result, "ranks")) == 6);
  CHECK(number(at(at(result, "collective_bytes"), "tensor")) > 0);
  CHECK(number(at(at(result, "collective_bytes"), "fsdp")) == 0);

  const SafetensorsFile logits(folder / "logits");
  CHECK(logits.at("logits").shape == Dims{64, 32, 256});
  const std::vector<float> expected = read_floats(SafetensorsFile(qwen3 + "/expected.safetensors"), "logits");
  std::vector<float> actual = read_floats(logits, "logits");
  actual.resize(expected.size());
  CHECK(largest_error(actual, expected) <= 1e-3);
}

TEST_CASE("A model learns a text in fp8, is saved, and recites it") {
  const ScratchFolder folder;
  std::string text;
  for (int i = 0; i < 40; ++i) text += "d\xC3\xA9j\xC3\xA0 vu, \x1B all over again. ";
  const std::string data = folder.write("a text.txt", text);
  const Json trained =
      result_of(Words{"train", "--data", data, "--seq", "32", "--steps", "120", "--lr", "1e-2", "--mesh", "data=2",
                      "--quantization", "fp8_full", "--out", folder / "out", "--metrics", folder / "metrics"} +
                tiny);
  const std::vector<Json> steps = json_lines(read_bytes(folder / "metrics"));
  REQUIRE(steps.size() == 120);
  CHECK(number(at(steps.front(), "loss")) > 5);
  CHECK(number(at(steps.back(), "step")) == 120);
  CHECK(number(at(steps.back(), "tokens_per_s")) > 0);
  CHECK(number(at(trained, "loss")) == number(at(steps.back(), "loss")));
  CHECK(number(at(trained, "peak_mib")) > 0);
  CHECK(number(at(result_of({"eval", "--model", folder / "out", "--data", data, "--seq", "32"}), "loss")) < 0.2);

  const Words recite{"generate",     "--model", folder / "out",  "--prompt", "again. ",
                     "--max-tokens", "16",      "--temperature", "0"};
  CHECK(at(result_of(recite), "text").text == "d\xC3\xA9j\xC3\xA0 vu, \x1B all");
  CHECK(run_program(recite).out == "again. d\xC3\xA9j\xC3\xA0 vu, \\x1b all\n");
}

TEST_CASE("Each training option changes the run") {
  const auto final_loss = [](const Words& options) {
    return number(at(result_of(Words{"train", "--model", qwen3, "--steps", "4", "--batch", "2", "--lr", "1e-2"} +
                               on_tokens + options),
                     "loss"));
  };
  const double usual = final_loss({});
  CHECK(final_loss({"--aux-loss", "1", "--router-bias-rate", "1", "--remat", "--shard-mode", "auto"}) == usual);
  for (const Words& option : std::vector<Words>{{"--warmup", "2"},
                                                {"--final-lr", "0"},
                                                {"--optimizer", "muon"},
                                                {"--beta1", "0.5"},
                                                {"--beta2", "0.5"},
                                                {"--weight-decay", "0"},
                                                {"--clip", "0"},
                                                {"--freeze", "mlp"},
                                                {"--seed", "1"},
                                                {"--no-shuffle"},
                                                {"--schedule", "constant"},
                                                {"--dtype", "bfloat16"},
                                                {"--quantization", "fp8_full"},
                                                {"--document-end", "0"}}) {
    INFO(option[0]);
    CHECK(final_loss(option) != usual);
  }
}

TEST_CASE("A sparse run reports its load, writes a trace, and resumes to the same bits") {
  const ScratchFolder folder;
  const Words run{"train",      "--model",   "data/models/deepseek_v3_objective",
                  "--data",     "synthetic", "--seq",
                  "8",          "--mesh",    "data=2,expert=2",
                  "--schedule", "constant",  "--zero1"};
  const Words objective{"--aux-loss", "0.01",          "--router-bias-rate", "0.01",          "--mtp-weight",
                        "0.1",        "--batch-split", "--dispatch",         "all-to-all-fp8"};
  result_of(
      run + objective +
      Words{"--steps", "4", "--out", folder / "whole", "--metrics", folder / "metrics", "--trace", folder / "trace"});
  result_of(run + objective + Words{"--steps", "2", "--out", folder / "parts"});
  result_of(run + Words{"--steps", "4", "--out", folder / "parts", "--resume", "--batch-split"});
  CHECK((read_bytes(folder / "parts/model.safetensors") == read_bytes(folder / "whole/model.safetensors")));
  CHECK_THAT(refusal_of(run + Words{"--out", folder / "parts", "--resume", "--mtp-weight", "0"}),
             says("drops the prediction modules"));
  result_of({"eval", "--model", folder / "whole", "--data", "data/models/deepseek_v3_objective/tokens.npy",
             "--dispatch", "gather", "--mesh", "expert=2"});

  result_of({"convert", "--model", folder / "whole", "--out", folder / "copy"});
  CHECK((read_bytes(folder / "copy/model.safetensors") == read_bytes(folder / "whole/model.safetensors")));
  const Words adding{"train",
                     "--model",
                     "data/models/deepseek_v3",
                     "--data",
                     "synthetic",
                     "--seq",
                     "8",
                     "--steps",
                     "1",
                     "--set",
                     "num_nextn_predict_layers=1",
                     "--mtp-weight",
                     "1",
                     "--set",
                     "routed_scaling_factor=2",
                     "--out",
                     folder / "added"};
  CHECK_THAT(run_program(adding).err, says("no prediction modules"));
  CHECK(at(Json::read(folder / "added/config.json"), "routed_scaling_factor").text == "2.0");

  const Json step = json_lines(read_bytes(folder / "metrics")).back();
  CHECK(number(at(step, "expert_imbalance")) >= 1);
  CHECK(at(step, "expert_load").items.size() >= 3);
  std::set<std::string> ranks, names;
  const Json trace = Json::read(folder / "trace");
  for (const Json& event : at(trace, "traceEvents").items) {
    ranks.insert(at(event, "pid").text);
    names.insert(at(event, "name").text.substr(0, 11));
  }
  CHECK(ranks.size() == 4);
  CHECK((names.contains("GroupedGemm") && names.contains("all-to-all ") && names.contains("wait for al")));
}

TEST_CASE("An output never replaces an input") {
  const ModelCopy model;
  const std::string data = model.write("text.txt", "some text to learn");
  const Words job{"--model", model.path(), "--data", data};
  CHECK_THAT(refusal_of(Words{"train", "--metrics", data} + job), says("would overwrite"));
  CHECK_THAT(refusal_of(Words{"eval", "--logits", model / "model.safetensors"} + job), says("would overwrite"));
  CHECK_THAT(refusal_of(Words{"train", "--out", model.path()} + job), says("--overwrite"));
  CHECK_THAT(refusal_of(Words{"train", "--out", model.path(), "--resume"} + job), says("--overwrite"));
  CHECK_THAT(refusal_of({"convert", "--model", qwen3, "--out", model.path()}), says("--overwrite"));
  CHECK_THAT(refusal_of(Words{"train", "--metrics", model / "log", "--trace", model / "log"} + job),
             says("the same file"));
  CHECK_THAT(refusal_of(Words{"train", "--out", model / "run", "--metrics", model / "run/config.json"} + job),
             says("would overwrite"));
  CHECK_THAT(refusal_of(Words{"train", "--trace", model / "nowhere/trace"} + job), says("nowhere") && !says("step 1"));
  result_of(Words{"train", "--out", model / "run", "--steps", "2", "--save-every", "1"} + job);
  CHECK_THAT(refusal_of({"train", "--model", model / "run/checkpoints/step-1", "--data", data, "--out", model / "run",
                         "--resume"}),
             says("branch off"));
  const std::string checkpoint = model / "run/checkpoints/step-1";
  CHECK_THAT(refusal_of({"train", "--model", checkpoint, "--data", data, "--metrics", checkpoint + "/manifest.jsonl"}),
             says("would overwrite"));
  const std::string merges = model.write("merges.txt", "a b");
  CHECK_THAT(refusal_of(Words{"train", "--metrics", merges} + job), says("would overwrite"));
  CHECK(read_bytes(merges) == "a b");
  CHECK(read_bytes(data) == "some text to learn");
  CHECK(number(at(result_of(Words{"train", "--out", model.path(), "--overwrite", "--steps", "010"} + job), "steps")) ==
        10);
}

TEST_CASE("generate sees the whole prompt unless it is given a context") {
  const auto continuation = [](const std::string& ids, const Words& options) {
    return at(result_of(Words{"generate", "--model", qwen3, "--set", "max_position_embeddings=2", "--prompt-ids", ids,
                              "--temperature", "0", "--max-tokens", "8"} +
                        options),
              "ids")
        .dump();
  };
  CHECK(continuation("9,8,7,6,5", {}) != continuation("6,5", {}));
  CHECK(continuation("9,8,7,6,5", {"--context", "2"}) == continuation("6,5", {"--context", "2"}));
}

TEST_CASE("generate streams its ids, and top-k and top-p narrow its choice") {
  const Words run{"generate", "--model", qwen3, "--prompt-ids", "9,8", "--max-tokens", "8", "--ignore-eos"};
  const std::string greedy = at(result_of(run + Words{"--temperature", "0"}), "ids").dump();
  const Words hot = run + Words{"--temperature", "9"};
  CHECK(at(result_of(hot), "ids").dump() != greedy);
  CHECK(at(result_of(hot + Words{"--top-k", "1"}), "ids").dump() == greedy);
  CHECK(Json::parse("[" + run_program(hot + Words{"--top-p", "0.001"}).out + "]", "output").dump() == greedy);
  CHECK_THAT(refusal_of(run + Words{"--top-p", "2"}), says("--top-p"));
}

TEST_CASE("No value of a repeated option is dropped in silence") {
  const Words generate = Words{"generate", "--max-tokens", "1"} + tiny;
  for (const std::string name : {"--prompt-ids", "--prompts", "--system", "--config"})
    CHECK_THAT(refusal_of(generate + Words{name, "1", name, "2"}), says(name + " is given twice"));
  CHECK_THAT(refusal_of({"explain", "--rows", "a", "--rows", "b"}), says("--rows is given twice"));

  const Outcome replaced =
      run_program(generate + Words{"--prompt-ids", "1", "--max-tokens=3", "--ignore-eos", "--json"});
  CHECK_THAT(replaced.err, says("--max-tokens is given twice: '3' replaces '1'") && !says("--set is given"));
  CHECK(at(json_lines(replaced.out).back(), "ids").items.size() == 3);
  CHECK_THAT(run_program(generate + Words{"--prompt", "--prompt", "--max-tokens", "1"}).err, !says("twice"));
}

TEST_CASE("Multimodal input is refused") {
  const Words model{"--model", "data/models/qwen3_5_moe"};
  CHECK_THAT(refusal_of(Words{"generate", "--prompt-ids", "1", "--image", "cat.png"} + model),
             says("--image") && says("multimodal"));
  CHECK_THAT(refusal_of(Words{"generate", "--prompt-ids", "1,59,62,62"} + model), says("position 1 open a video"));
  const ScratchFolder folder;
  const std::string data = folder.write("ids.txt", "01;==2");  // The bytes 59 and 61 open an image.
  CHECK_THAT(refusal_of(Words{"train", "--data", data} + model), says("ids.txt") && says("position 2 open an image"));
  CHECK(at(result_of(Words{"generate", "--prompt-ids", "1,61", "--max-tokens", "1"} + model), "ids").items.size() == 1);
}

TEST_CASE("Random weights are announced") {
  CHECK_THAT(run_program(Words{"generate", "--prompt-ids", "1,2", "--max-tokens", "1"} + tiny).err, says("random"));
}

TEST_CASE("A broken model folder is refused with the file and the item") {
  const ModelCopy model;
  const std::string weights = model / "model.safetensors", config = model / "config.json";
  SECTION("a missing tensor") {
    model.replace("model.safetensors", "layers.1.mlp.up_proj", "layers.1.mlp.xx_proj");
    CHECK_THAT(model.refusal(), says(weights) && says("model.layers.1.mlp.up_proj.weight"));
  }
  SECTION("a truncated tensor") {
    fs::resize_file(weights, fs::file_size(weights) - 10);
    CHECK_THAT(model.refusal(), says(weights) && says("model.norm.weight"));
  }
  SECTION("a tensor of the right size and the wrong shape") {
    model.replace("model.safetensors", "[64,96]", "[96,64]");
    CHECK_THAT(model.refusal(), says(weights) && says("down_proj.weight") && says("[96, 64]") && says("[64, 96]"));
  }
  SECTION("a config value that changes the maths") {
    model.replace("config.json", "silu", "gelu");
    CHECK_THAT(model.refusal(), says(config) && says("hidden_act") && says("gelu"));
  }
  SECTION("ids outside the vocabulary") {
    model.replace("config.json", "\"vocab_size\": 256", "\"vocab_size\": 200");
    CHECK_THAT(model.refusal(), says("tokens.npy") && says("200"));
  }
  SECTION("a tokenizer that is not implemented, but only once there is text") {
    model.write("tokenizer.json", R"({"model": {"type": "Unigram"}})");
    CHECK_THAT(refusal_of({"eval", "--model", model.path(), "--data", "../LICENSE"}), says("Unigram"));
    CHECK_THAT(refusal_of({"generate", "--model", model.path(), "--prompt", "a"}), says("Unigram"));
    result_of({"generate", "--model", model.path(), "--prompt-ids", "1"});
  }
}

TEST_CASE("Bad arguments are refused with their cause") {
  const auto [arguments, cause] = GENERATE(table<Words, const char*>({
      {{"--mesh", "tensr=2"}, "did you mean 'tensor'"},
      {{"--mesh", "tensor=3"}, "1, 2, 4, 8"},
      {{"--set", "hiden_size=8"}, "did you mean 'hidden_size'"},
      {{"--model", "qwen2-8b"}, ")\n"},  // Nothing follows the presets, since qwen3-8b is another model.
      {{"--model", "qwen3-tin"}, "did you mean 'qwen3-tiny'"},
      {{"--model", qwen3 + "/config.json"}, "is a file. Name the folder"},
      {{"--data", "nowhere.txt"}, "nowhere.txt"},
      {{"--data", "synthetic"}, "cannot be mixed"},
      {{"--quantization", "fp4"}, "fp8_full"},
      {{"--lr", "nan"}, "--lr"},
      {{"--steps", "0"}, "--steps"},
      {{"--beta2", "1"}, "beta2"},
      {{"--accumulate", "9"}, "a batch of 8"},
      {{"--freeze", "."}, "no parameter is trainable"},
      {{"--seq", "16"}, "32"},
      {{"--metrics", "/nowhere/metrics"}, "/nowhere/metrics"},
      {{"--mtp-weight", "1"}, "needs a model with prediction modules"},
      {{"--model", "deepseek3.2-671b"}, "DeepSeek-V3.2"},
      {{"--wrong"}, "--wrong"},
  }));
  CHECK_THAT(refusal_of(Words{"train", "--model", qwen3} + on_tokens + arguments), says(cause));
}

TEST_CASE("A prompt must have ids in the vocabulary") {
  CHECK_THAT(refusal_of({"generate", "--model", qwen3, "--prompt-ids", "1,256"}), says("id 256 at position 1"));
  CHECK_THAT(refusal_of({"generate", "--model", qwen3, "--prompt", ""}), says("at least one token"));
}
