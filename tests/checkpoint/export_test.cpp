#include <cmath>

#include "checkpoint/tiny_run.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/text/tokenizer.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

Words convert(const fs::path& model, const fs::path& out) { return {"convert", "--model", model, "--out", out}; }

Words eval(const fs::path& model) {
  return {"eval", "--model", model, "--data", "synthetic", "--seq", "2", "--batch", "1024", "--threads", "1", "--json"};
}

bool same_weights(const fs::path& a, const fs::path& b) {
  return read_bytes(a / "model.safetensors") == read_bytes(b / "model.safetensors");
}

}  // namespace

TEST_CASE("any kept step is a model for convert, eval and generate") {
  const Words how{"--mesh", "data=2,tensor=2", "--zero1", "--lr", "0.05"};
  const TinyRun shorter, longer;
  shorter.run(how + Words{"--steps", "2"});
  longer.run(how + Words{"--steps", "4", "--save-every", "2"});
  const fs::path step = longer.checkpoints / "step-2";
  const fs::path converted = longer.scratch / "converted";

  succeed(convert(step, converted));
  CHECK(same_weights(converted, shorter.out));
  CHECK(!same_weights(converted, longer.out));
  CHECK(read_bytes(converted / "config.json") == read_bytes(shorter.out / "config.json"));
  CHECK(result(succeed(eval(step)), "loss") == result(succeed(eval(shorter.out)), "loss"));
  const Words generate{"generate", "--prompt-ids", "1,2,3", "--max-tokens", "8", "--mesh", "tensor=2", "--model"};
  CHECK(succeed(generate + Words{step}).out == succeed(generate + Words{shorter.out}).out);
}

TEST_CASE("convert narrows weights and splits files") {
  const TinyRun run;
  run.run({"--steps", "1"});
  const auto [type, stored_type, precision] =
      GENERATE(std::tuple("bfloat16", "BF16", 0x1p-8), std::tuple("float16", "F16", 0x1p-11));
  const fs::path narrow = run.scratch / "narrow";
  succeed(convert(run.out, narrow) + Words{"--weights", type, "--max-file-size", "4KB"});
  CHECK(fs::exists(narrow / "model.safetensors.index.json"));
  CHECK(WeightFolder(narrow).file_of("model.norm.weight").at("model.norm.weight").stored_type == stored_type);
  CHECK_THAT(read_bytes(narrow / "config.json"), says('"' + std::string(type) + '"'));

  const TinyRun widened;
  succeed(convert(narrow, widened.out));
  const std::vector<float> exact = run.weights(), rounded = widened.weights();
  REQUIRE(rounded.size() == exact.size());
  CHECK(rounded != exact);
  for (std::size_t i = 0; i < exact.size(); ++i) {
    REQUIRE(std::abs(rounded[i] - exact[i]) <= precision * std::abs(exact[i]) + 0x1p-25);
  }
}

TEST_CASE("convert refuses weights that float16 cannot hold, and a checkpoint as its destination") {
  const TinyRun run;
  run.run({"--steps", "1", "--lr", "1e6"});
  const auto before = snapshot(run.out);
  check_failed(run_program(convert(run.out, run.out) + Words{"--weights", "float16", "--overwrite"}), 2,
               "too large for float16");
  check_failed(run_program(convert(run.out, run.checkpoints / "step-1")), 2, "is a checkpoint");
  CHECK((snapshot(run.out) == before));
}

TEST_CASE("the tokenizer comes along, also when the step that --model names is pruned") {
  const ScratchFolder base;
  succeed(Words{"convert", "--out", base.path()} + tiny_model());
  base.write("tokenizer.json", "{\"a\": 1}");
  base.write("chat_template.jinja", "{{ messages }}");
  const TinyRun run{{"--model", base.path()}};
  run.run({"--steps", "1"});
  fs::remove(run.out / "tokenizer.json");
  run.run({"--model", run.checkpoints / "step-1", "--steps", "3", "--save-every", "1", "--keep", "1", "--resume"});
  succeed(convert(run.checkpoints / "step-3", run.scratch / "converted"));
  for (const fs::path& folder : {run.out, run.scratch / "converted"}) {
    CHECK(read_bytes(folder / "tokenizer.json") == "{\"a\": 1}");
    CHECK(read_bytes(folder / "chat_template.jinja") == "{{ messages }}");
  }
  succeed(Words{"convert", "--out", run.out, "--overwrite"} + tiny_model());
  CHECK(names_in(run.out) == FileNames{"checkpoints", "config.json", "model.safetensors", "tessera_export.json"});
  CHECK(result(succeed(eval(run.out)), "loss") == result(succeed(eval(base.path())), "loss"));
}

TEST_CASE("an export names the ids that end a reply, and no code") {
  const ScratchFolder base;
  succeed({"convert", "--out", base.path(), "--model", "deepseek3-nano", "--set", "num_hidden_layers=1", "--set",
           "vocab_size=720", "--tokenizer", "data/text", "--set",
           R"(auto_map={"AutoModelForCausalLM": "own.DeepseekV3ForCausalLM"})"});
  CHECK(!ModelConfig::read(base.path()).contains("auto_map"));
  base.write("generation_config.json", R"({"eos_token_id": 5, "top_k": 7})");
  const TinyRun run{{"--model", base.path(), "--chat-template", "chatml"}};
  run.run({"--steps", "1"});
  const Tokenizer tokenizer = Tokenizer::read("data/text");
  const ModelConfig settings = ModelConfig::read(run.out / "generation_config.json");
  const std::vector<std::int32_t> ids = settings.end_of_sequence_ids();
  CHECK(std::set(ids.begin(), ids.end()) ==
        std::set{5, tokenizer.end_id().value(), tokenizer.encode("<|im_end|>", {.special_tokens = true}).back()});
  CHECK(settings.get<std::int64_t>("top_k") == 7);
}

TEST_CASE("a tokenizer's settings name its code only where that code is") {
  const ScratchFolder model, other;
  succeed(Words{"convert", "--out", model.path(), "--tokenizer", "data/text"} + tiny_model() +
          Words{"--set", "vocab_size=720"});
  model.write("tokenizer_config.json", R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})");
  model.write("own.py", "");
  succeed(convert(model.path(), other.path()));
  CHECK_THAT(read_bytes(other / "tokenizer_config.json"), !says("auto_map"));
  succeed(convert(model.path(), model.path()) + Words{"--overwrite"});
  CHECK_THAT(read_bytes(model / "tokenizer_config.json"), says("own.Tokenizer"));
}

TEST_CASE("prediction modules pass through a run that does not train them, from an export or a checkpoint") {
  const TinyRun first{{"--model", "data/models/deepseek_v3_objective", "--mtp-weight", "0.3"}};
  first.run({"--steps", "1"});
  const TinyRun of_export{{"--model", first.out}}, of_step{{"--model", first.checkpoints / "step-1"}};
  of_export.run({"--steps", "2"});
  of_step.run({"--steps", "1"});
  of_step.run({"--steps", "2", "--resume"});
  const SafetensorsFile wanted(of_export.out / "model.safetensors"), found(of_step.out / "model.safetensors");
  REQUIRE(found.tensors().size() == SafetensorsFile(first.out / "model.safetensors").tensors().size());
  for (const TensorInfo& tensor : wanted.tensors())
    CHECK(read_floats(found, tensor.name) == read_floats(wanted, tensor.name));
}

TEST_CASE("delayed scales travel with an export and through convert") {
  const Words recipe{"--quantization", "fp8_delayed"};
  const TinyRun run;
  run.run(recipe + Words{"--steps", "2", "--mesh", "tensor=2"});
  succeed(convert(run.checkpoints / "step-2", run.scratch / "of step"));
  succeed(convert(run.out, run.scratch / "of export"));
  const double loss = result(succeed(eval(run.checkpoints / "step-2") + recipe), "loss");
  for (const fs::path& model : {run.out, run.scratch / "of step", run.scratch / "of export"})
    CHECK(result(succeed(eval(model) + recipe), "loss") == loss);
  fs::remove(run.scratch / "of step/tessera_export.json");
  CHECK(result(succeed(eval(run.scratch / "of step") + recipe), "loss") != loss);
}

TEST_CASE("a folder without an export record stands for its export, unless a checkpoint is newer") {
  const TinyRun run;
  run.run({"--steps", "1", "--weights", "bfloat16", "--lr", "0.05"});
  fs::remove(run.out / "tessera_export.json");
  const double of_step = result(succeed(eval(run.checkpoints / "step-1")), "loss");
  CHECK(result(succeed(eval(run.out)), "loss") != of_step);
  fs::last_write_time(run.out / "model.safetensors", fs::file_time_type::clock::now() - std::chrono::hours(1));
  CHECK(result(succeed(eval(run.out)), "loss") == of_step);
  fs::remove(run.out / "model.safetensors");
  CHECK(result(succeed(eval(run.out)), "loss") == of_step);
}

TEST_CASE("naming a partial or damaged checkpoint is an error, never random weights") {
  const TinyRun run;
  run.run({"--steps", "3", "--save-every", "1"});
  fs::rename(run.checkpoints / "step-1", run.checkpoints / "partial-step-1");
  check_failed(run_program(eval(run.checkpoints / "partial-step-1")), 2, "a save that did not finish");
  fs::remove(run.checkpoints / "step-2/manifest.jsonl");
  fs::remove(run.checkpoints / "step-2/shard-00000.safetensors");
  check_failed(run_program(eval(run.checkpoints / "step-2")), 2, "is a partial checkpoint");
  flip_bit(run.checkpoints / "step-3/shard-00000.safetensors", 10000);
  check_failed(run_program(eval(run.checkpoints / "step-3")), 2, "does not match its checksum");
}

TEST_CASE("a run that exported nothing is the model of its newest whole checkpoint") {
  const TinyRun run;
  run.run({"--steps", "2", "--save-every", "1"});
  for (const char* name : {"config.json", "model.safetensors"}) fs::remove(run.out / name);
  fs::remove(run.checkpoints / "step-2/manifest.jsonl");
  const Outcome outcome = succeed(eval(run.out));
  CHECK_THAT(outcome.err, says("step-2"));
  CHECK(result(outcome, "loss") == result(succeed(eval(run.checkpoints / "step-1")), "loss"));
  fs::remove(run.checkpoints / "step-1/manifest.jsonl");
  check_failed(run_program(eval(run.out)), 2, "step-1");
}

TEST_CASE("a checkpoint of format 1 exports its known weights, and resumes") {
  // Its folder has no exported model, like that of a run that was killed.
  const ScratchFolder scratch;
  const fs::path out = scratch / "run";
  fs::copy("data/checkpoint-format-1", out, fs::copy_options::recursive);
  CHECK_THAT(succeed(convert(out, scratch / "converted")).err, says("the weights are those of"));
  const SafetensorsFile expected(out / "expected.safetensors"), actual(scratch / "converted/model.safetensors");
  REQUIRE(actual.tensors().size() == expected.tensors().size());
  for (const TensorInfo& tensor : expected.tensors()) {
    CHECK(read_floats(actual, tensor.name) == read_floats(expected, tensor.name));
  }

  const Outcome resumed = succeed({"train", "--model", out, "--out", out, "--resume", "--data", "synthetic", "--seq",
                                   "8", "--seed", "5", "--freeze", "mlp", "--steps", "4", "--json"});
  CHECK(std::abs(result(resumed, "loss") - 2.860389) < 5e-5);
}

TEST_CASE("an export may be left for later, and ranks that each write some files write the same ones") {
  const Words how{"--mesh", "fsdp=2,tensor=2", "--steps", "2", "--max-file-size", "5KB", "--weights", "bfloat16"};
  const TinyRun exported, later;
  exported.run(how);
  later.run(how + Words{"--no-export"});
  CHECK(names_in(later.out) == FileNames{"checkpoints"});
  const auto converted = later.scratch / "converted";
  succeed({"convert", "--model", later.out, "--out", converted, "--max-file-size", "5KB", "--weights", "bfloat16"});
  int shards = 0;
  for (const std::string& name : names_in(converted)) {
    if (!name.starts_with("model")) continue;
    CHECK((read_bytes(converted / name) == read_bytes(exported.out / name)));
    ++shards;
  }
  CHECK(shards > 2);
}

}  // namespace tessera::test
