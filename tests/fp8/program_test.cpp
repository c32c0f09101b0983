// FP8 checkpoints and exports through the `tessera` program.

#include "checkpoint/tiny_run.hpp"
#include "fp8/raw_tensors.hpp"
#include "support/ranks.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

const std::vector<std::string> fp8_cases{"qwen3_fp8", "deepseek_v3_fp8", "qwen3_next_fp8", "qwen3_5_moe_fp8"};

fs::path reference(const std::string& name) { return "data/models/" + name; }

Words converting(const fs::path& model, const fs::path& out, const std::string& weights) {
  return {"convert", "--model", model, "--out", out, "--weights", weights};
}

Words on_own_tokens(const char* command, const fs::path& model, const fs::path& tokens_of) {
  return {command, "--model", model, "--data", tokens_of / "tokens.npy", "--batch", "8", "--threads", "1", "--json"};
}

Words training(const fs::path& model, const Words& more) {
  return on_own_tokens("train", model, model) + Words{"--lr", "1e-3", "--schedule", "constant", "--no-shuffle"} + more;
}

double loss_of(const fs::path& model, const fs::path& tokens_of) {
  return result(succeed(on_own_tokens("eval", model, tokens_of)), "loss");
}

RawTensors twin_of(const fs::path& model) {
  const auto block = ModelConfig::read(model).get<std::vector<std::int64_t>>("quantization_config.weight_block_size");
  return dequantized(read_raw(model), block[0], block[1]);
}

Words names_in(const RawTensors& tensors) {
  Words names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

Words unquantized_in(const fs::path& model) {
  const ModelConfig config = ModelConfig::read(model);
  Words modules = config.get<Words>("quantization_config.modules_to_not_convert");
  CHECK(config.get<Words>("quantization_config.ignored_layers") == modules);
  return modules;
}

TEST_CASE("FP8 models give the logits and the training losses of their dequantized twins in transformers") {
  const fs::path model = reference(GENERATE(from_range(fp8_cases)));
  const Words mesh = GENERATE(Words{}, Words{"--mesh", "fsdp=2,expert=2,tensor=2"});
  INFO(model << " on " << (mesh.empty() ? "one rank" : mesh[1]));
  const ScratchFolder out;
  const Json expected = Json::read(model / "expected.json");
  const Outcome evaluated = succeed(on_own_tokens("eval", model, model) + mesh + Words{"--logits", out / "logits"});
  CHECK(std::abs(result(evaluated, "loss") - number(at(expected, "eval_loss"))) <= 5e-5);
  const std::vector<float> wanted = read_floats(SafetensorsFile(model / "expected.safetensors"), "logits");
  std::vector<float> logits = read_floats(SafetensorsFile(out / "logits"), "logits");
  logits.resize(wanted.size());
  CHECK(largest_error(logits, wanted) <= 1e-3);

  const Words sharding = mesh.empty() ? mesh : Words{"--mesh", "data=2,expert=2,tensor=2", "--zero1"};
  succeed(training(model, sharding + Words{"--steps", "8", "--metrics", out / "metrics"}));
  const std::vector<Json> steps = json_lines(read_bytes(out / "metrics"));
  REQUIRE(steps.size() == 8);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    CHECK(std::abs(number(at(steps[i], "loss")) - number(at(expected, "train_loss").items[i])) <= 5e-4);
    CHECK(std::abs(number(at(steps[i], "grad_norm")) / number(at(expected, "grad_norm").items[i]) - 1) <= 1e-3);
  }
}

TEST_CASE("convert returns an FP8 model's bytes through the scanned layout, and dequantizes its unused tensors too") {
  const fs::path model = reference(GENERATE(from_range(fp8_cases)));
  INFO(model);
  const ScratchFolder out;
  succeed(converting(model, out / "scanned", "fp8") + Words{"--layout", "scanned"});
  succeed(converting(out / "scanned", out / "back", "fp8") + Words{"--mesh", "tensor=2"});
  succeed(converting(out / "scanned", out / "wide", "float32"));
  CHECK(differing(read_raw(out / "back"), read_raw(model)) == no_names);
  CHECK(loss_of(out / "scanned", model) == loss_of(model, model));

  CHECK_THAT(read_bytes(out / "wide/config.json"), !says("quantization_config"));
  const RawTensors twin = twin_of(model), wide = read_raw(out / "wide");
  CHECK(names_in(wide) == names_in(twin));
  CHECK(differing(dequantized(wide, 1, 1), twin) == no_names);
}

TEST_CASE("the scanned layout has one stack for each kind of layer, and for each place in a cycle") {
  const ScratchFolder out;
  const Words model{"--model", "qwen3-moe-tiny",        "--set",    "hidden_size=16", "--set", "num_hidden_layers=7",
                    "--set",   "decoder_sparse_step=2", "--layout", "scanned"};
  succeed(Words{"convert", "--out", out.path()} + model);
  const RawTensors tensors = read_raw(out.path());
  CHECK(tensors.at("model.layers.0:6:2.input_layernorm.weight").shape == Dims{3, 16});
  CHECK(tensors.at("model.layers.6:7:1.input_layernorm.weight").shape == Dims{1, 16});
  const Dims stack = tensors.at("model.layers.1:6:2.mlp.experts.0:8:1.down_proj.weight").shape;
  CHECK(stack.starts_with({3, 8, 16}));
}

TEST_CASE("convert quantizes the linear layers, and the config lists the others") {
  const fs::path model = reference("qwen3_moe_mixed");
  const ScratchFolder out;
  const std::string notes = succeed(converting(model, out / "partial", "fp8") + Words{"--fp8-block", "12"}).err;
  CHECK_THAT(notes, says("partial FP8 blocks"));
  CHECK(succeed(converting(model, out / "separate", "fp8") + Words{"--fp8-block", "8"}).err.empty());
  CHECK(read_raw(out / "separate").at("model.layers.1.mlp.experts.7.up_proj.weight_scale_inv").shape == Dims{1, 4});
  CHECK_THAT(succeed(converting(model, out / "whole", "fp8") + Words{"--fp8-block", "8", "--experts", "stacked"}).err,
             says("a stack of FP8"));
  CHECK(loss_of(out / "whole", model) == loss_of(out / "separate", model));
  CHECK(unquantized_in(out / "whole") ==
        Words{"lm_head", "model.embed_tokens", "model.layers.1.mlp.gate", "model.layers.5.mlp.gate"});
  const RawTensors before = read_raw(model), after = read_raw(out / "whole");
  CHECK(after.at("model.layers.1.mlp.experts.gate_up_proj_scale_inv").shape == Dims{8, 2, 4});
  CHECK(after.at("model.layers.1.mlp.gate.weight") == before.at("model.layers.1.mlp.gate.weight"));
  CHECK(names_in(twin_of(out / "whole")) == names_in(before));
  CHECK(std::abs(loss_of(out / "partial", model) / loss_of(model, model) - 1) < 0.02);
  check_failed(run_program(converting(model, out / "no", "bfloat16") + Words{"--fp8-block", "8"}), 2, "--weights fp8");
}

TEST_CASE("a run from FP8 resumes to the same bits, keeps its frozen codes, and exports without its source") {
  const std::string name = GENERATE(from_range(fp8_cases));
  INFO(name);
  const ScratchFolder out;
  const fs::path model = out / "source", step = out / "parts/checkpoints/step-2";
  fs::copy(reference(name), model);
  const Words companions{"tokenizer.json", "chat_template.jinja", "generation_config.json", "preprocessor_config.json"};
  for (const std::string& file : companions) out.write("source/" + file, file);
  const Words run = training(model, {"--freeze", "down_proj", "--weights", "fp8", "--mesh", "fsdp=2,tensor=2"});
  CHECK_THAT(succeed(run + Words{"--steps", "2", "--out", out / "whole"}).err, says("rounded to FP8 again"));
  succeed(run + Words{"--steps", "1", "--out", out / "parts"});
  succeed(run + Words{"--steps", "2", "--out", out / "parts", "--resume"});
  fs::remove_all(model);
  succeed(converting(step, out / "again", "fp8"));
  succeed(converting(step, out / "narrow", "bfloat16"));

  const RawTensors source = read_raw(reference(name)), tuned = read_raw(out / "whole");
  CHECK(differing(read_raw(out / "parts"), tuned) == no_names);
  CHECK(differing(read_raw(out / "again"), tuned) == no_names);
  REQUIRE(names_in(tuned) == names_in(source));
  for (const auto& [tensor, stored] : source) {
    INFO(tensor);
    const auto has = [&text = tensor](const char* part) { return text.find(part) != std::string::npos; };
    const bool unchanged = has("down_proj") || has("layers.2.") || has("mtp.") || has("visual.");
    CHECK((tuned.at(tensor).type == stored.type && tuned.at(tensor).shape == stored.shape));
    if (unchanged || stored.type == "F8_E4M3") CHECK((tuned.at(tensor) == stored) == unchanged);
  }
  CHECK(names_in(read_raw(out / "narrow")) == names_in(twin_of(reference(name))));
  CHECK_THAT(read_bytes(out / "narrow/config.json"), !says("quantization_config"));
  CHECK(std::ranges::count(unquantized_in(out / "whole"), "lm_head") == 1);
  for (const std::string& file : companions) CHECK(read_bytes(out / "again" / file) == file);
  CHECK(loss_of(out / "narrow", reference(name)) < loss_of(reference(name), reference(name)));
  succeed(converting(step, out / "exact", "float32"));
  CHECK(beyond_rounding(twin_of(out / "whole"), read_raw(out / "exact"), 2, /*is_stochastic=*/true) == no_names);
}

TEST_CASE("convert rounds FP8 weights again only when it is given a block size, and then says so") {
  const ScratchFolder out;
  const Words stacking =
      converting(reference("qwen3_5_moe_fp8"), out / "stacked", "fp8") + Words{"--experts", "stacked"};
  CHECK_THAT(refusal_of(stacking), says("gate_up_proj' cannot keep its FP8 codes"));
  CHECK_THAT(succeed(stacking + Words{"--fp8-block", "8"}).err, says("rounded to FP8 again"));
  CHECK(succeed(converting(reference("qwen3_fp8"), out / "finer", "fp8") + Words{"--fp8-block", "8"}).err.empty());
  CHECK(std::abs(loss_of(out / "finer", reference("qwen3_fp8")) -
                 loss_of(reference("qwen3_fp8"), reference("qwen3_fp8"))) < 1e-5);
}

TEST_CASE("generate stops at the generation config's ids, unless --set names others") {
  const ScratchFolder model;
  fs::copy(reference("qwen3_5_moe_fp8"), model.path());
  model.write("generation_config.json", R"({"eos_token_id": [3, 13]})");
  const Words run{
      "generate", "--model", model.path(), "--temperature", "0", "--prompt-ids", "50,57,60,57,36,9,20,21,36,8,43,8,60"};
  CHECK(succeed(run).out == "30,40,7,13\n");
  CHECK(succeed(run + Words{"--set", "eos_token_id=40"}).out == "30,40\n");
}

TEST_CASE("the FP8 preset's random weights take little more than a byte each, and are the same on any mesh") {
  Rank dry = Rank::dry_run({{"expert", 2}, {"tensor", 2}});
  const ModelConfig release = find_preset("qwen3.5-35b-fp8").value();
  const auto large = create_model(dry, release);
  initialize_as_stored(*large, release, 1);
  // The embedding and the head, which are 3% of the weights, stay float32.
  CHECK(static_cast<double>(dry.device().usage().live_bytes) <
        1.12 * static_cast<double>(ParameterList(*large).weight_count()) / 4);

  const ScratchFolder config;
  fs::copy(reference("qwen3_5_moe_fp8") / "config.json", config.path());
  const Words run = on_own_tokens("eval", config.path(), reference("qwen3_5_moe_fp8"));
  CHECK(std::abs(result(succeed(run), "loss") - result(succeed(run + Words{"--mesh", "fsdp=2,tensor=2"}), "loss")) <
        1e-5);
}

TEST_CASE("a checkpoint of format 2 has the codes that were frozen, and resumes with its delayed scales") {
  const ScratchFolder out;
  const fs::path source = reference("qwen3_fp8"), run = out / "run";
  fs::copy("data/checkpoint-format-2", run, fs::copy_options::recursive);
  succeed(converting(run, out / "converted", "fp8"));
  const Words changed = differing(read_raw(out / "converted"), read_raw(source));
  CHECK(changed == Words{"model.layers.1.self_attn.k_proj.weight", "model.layers.1.self_attn.k_proj.weight_scale_inv"});
  CHECK(std::abs(loss_of(run, source) - 5.103622) < 5e-5);

  const Words resuming{"--out", run, "--resume", "--steps", "3", "--no-shuffle", "--freeze", "^(?!.*1.self_attn.k_p)"};
  CHECK_THAT(succeed(on_own_tokens("train", run, source) + resuming).err, says("e4m3/tensor/delayed"));
  Rank rank;
  const AmaxHistory history(rank);
  const std::vector<NamedParameter> wanted{{"amax_history.model.layers.0.mlp.up_proj.weight", history.values()}};
  Checkpoint(run / "checkpoints/step-3").load("optimizer", wanted);
  const std::vector<float> kept = to_vector(history.values().value());
  // The activations' row has its range, and then one magnitude for each of the three steps.
  CHECK(std::count(kept.begin(), kept.begin() + 1025, 0.0F) == 1025 - 4);
}

TEST_CASE("an export repeats the trained tables in a prediction module, and drops the layers that --set did") {
  const fs::path original = reference("deepseek_v3_fp8");
  const std::string repeat = "model.layers.2.embed_tokens.weight";
  const ScratchFolder model, out;
  fs::copy(original, model.path());
  RawTensors tensors = read_raw(original);
  tensors[repeat] = tensors.at("model.embed_tokens.weight");
  write_raw(model.path(), tensors);
  CHECK_THAT(succeed(training(model.path(), {"--steps", "1", "--out", out / "tuned"})).err, says("passing over 5"));
  const RawTensors tuned = read_raw(out / "tuned");
  CHECK(tuned.at(repeat) == tuned.at("model.embed_tokens.weight"));
  succeed(converting(out / "tuned/checkpoints/step-1", out / "again", "float32"));
  CHECK(differing(read_raw(out / "again"), tuned) == no_names);

  succeed(converting(model.path(), out / "trimmed", "fp8") + Words{"--set", "num_hidden_layers=1"});
  std::erase_if(tensors, [](const auto& item) {
    return item.first.starts_with("model.layers.") && !item.first.starts_with("model.layers.0.");
  });
  CHECK(differing(read_raw(out / "trimmed"), tensors) == no_names);
}

}  // namespace
}  // namespace tessera::test
