// Runs that train an adapter.

#include "support/reference_files.hpp"
#include "trainer/tuning.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

TrainSettings lora_run(const std::string& model, const std::vector<std::string>& options = {}) {
  TrainSettings settings;
  settings.model = model;
  settings.data = {"synthetic"};
  settings.seq = 6;
  settings.steps = 4;
  settings.lr = 0.01;
  settings.lora_rank = 2;
  settings.threads = 1;
  for (const std::string& option : options) settings.set(option);
  return settings;
}

double loss_after(const TrainSettings& settings, std::int64_t last_step = 0) {
  return ModelTrainer(settings, {.hooks = {.after_step = stop_after(last_step)}}).run().loss;
}

TEST_CASE("An adapter's run resumes on other meshes, and its folder loads as a model") {
  const std::string base = "data/models/qwen3_5_moe_fp8";
  const ScratchFolder folder;
  const std::string out = "--out=" + (folder / "run").string(), whole = (folder / "whole").string();
  const double expected = loss_after(lora_run(base, {"--out=" + whole}));
  loss_after(lora_run(base, {out, "--mesh=data=2,stage=2", "--zero1", "--remat"}), 1);
  loss_after(lora_run(base, {out, "--resume", "--mesh=expert=2"}), 2);
  TrainSettings bare;
  for (const std::string& option : std::vector<std::string>{out, "--resume", "--mesh=fsdp=2"}) bare.set(option);
  CHECK(std::abs(loss_after(bare) - expected) < 1e-4);

  const std::vector<float> logits = with_model(ModelSource(whole), logits_of);
  CHECK(largest_error(with_model(ModelSource(base), logits_of), logits) > 0.05);
  CHECK(with_model(ModelSource(whole + "/checkpoints/step-4"), logits_of) == logits);
  CHECK_FALSE(Checkpoint(whole + "/checkpoints/step-4").contains("model", "model.norm.weight"));
  CHECK_FALSE(fs::exists(whole + "/config.json"));  // transformers would take the folder for a whole model.
}

TEST_CASE("An adapter knows its base") {
  const ScratchFolder folder;
  const std::string base = (folder / "base").string(), run = (folder / "run").string(), out = "--out=" + run;
  fs::copy("data/models/qwen3", base, fs::copy_options::recursive);
  CHECK_THROWS_WITH(loss_after(lora_run(base, {"--out=" + base, "--overwrite"})), says("holds the adapter's base"));
  CHECK_THROWS_WITH(loss_after(lora_run(base, {out, "--weights=fp8"})), says("merge it with convert"));
  loss_after(lora_run(base, {out}), 2);
  CHECK_THROWS_WITH(loss_after(lora_run(base, {out, "--resume", "--lora-rank=3"})), says("describe another adapter"));

  const std::string moved = (folder / "moved").string();
  fs::rename(base, moved);
  CHECK_THROWS_WITH(ModelSource(run), says("which is not here") && says("--adapter"));
  loss_after(lora_run(moved, {out, "--resume"}), 3);

  TrainSettings whole = lora_run(moved, {"--out=" + moved, "--overwrite"});
  whole.lora_rank = TrainSettings().lora_rank;
  loss_after(whole);
  CHECK_THROWS_WITH(ModelSource(run), says("was trained on other weights"));
  CHECK_THROWS_WITH(loss_after(lora_run(moved, {out, "--resume"})), says("base had other weights"));
  CHECK_THROWS_WITH(loss_after(lora_run(moved, {"--out=" + moved, "--resume"})), says("trains the whole model"));
}

TEST_CASE("An adapter on a preset keeps the base's seed and config, and leaves its routers' biases alone") {
  const ScratchFolder folder;
  const TrainSettings settings =
      lora_run("deepseek3-nano", {"--set=num_hidden_layers=2", "--seed=5", "--out=" + folder.path().string()});
  std::vector<float> trained;
  ModelTrainer(settings, {.hooks = {.on_end = [&](const RunState& run) { trained = logits_of(run.model); }}}).run();
  CHECK(with_model(ModelSource(folder.path().string()), logits_of) == trained);
  ModelSettings named;
  named.model = "deepseek3-nano";
  named.adapter = folder.path().string();
  CHECK(with_model(ModelSource(named), logits_of) == trained);
  CHECK_THROWS_WITH(loss_after(lora_run("deepseek3-nano", {"--router-bias-rate=0.1"})), says("leaves frozen"));
}

TEST_CASE("An adapter without a tokenizer of its own has its base's") {
  const ScratchFolder folder;
  TrainSettings settings = lora_run("qwen3-tiny", {"--set=num_hidden_layers=1", "--set=vocab_size=4096"});
  const std::string base = (folder / "base").string(), run = (folder / "run").string();
  Rank rank;
  settings.out = base;
  settings.tokenizer = "data/text";
  ModelSource(settings).convert(rank, settings);
  loss_after(lora_run(base, {"--out=" + run}));
  fs::remove(folder / "run/tokenizer.json");
  CHECK(ModelSource(run).tokenizer().encode("Some words") == ModelSource(base).tokenizer().encode("Some words"));
  settings.out = (folder / "merged").string();
  ModelSource(run).convert(rank, settings);
  CHECK(has_tokenizer(folder / "merged"));
}

TEST_CASE("Adapters learn under recipes, in bfloat16, with Muon, and with dropout in a pipeline") {
  const std::string base = "data/models/qwen3";
  const double plain = loss_after(lora_run(base));
  for (const char* option : {"--quantization=fp8_block", "--quantization=fp8_delayed", "--dtype=bfloat16"})
    CHECK(std::abs(loss_after(lora_run(base, {option, "--mesh=fsdp=2,tensor=2"})) - plain) < 0.2);
  const double muon = loss_after(lora_run(base, {"--optimizer=muon"}));
  CHECK(std::abs(muon - plain) > 1e-3);
  CHECK(std::abs(loss_after(lora_run(base, {"--optimizer=muon", "--mesh=fsdp=2,tensor=2"})) - muon) < 1e-3);
  const double dropped = loss_after(lora_run(base, {"--lora-dropout=0.3", "--accumulate=2"}));
  CHECK(std::abs(dropped - plain) > 1e-3);
  CHECK(std::abs(loss_after(lora_run(base, {"--lora-dropout=0.3", "--accumulate=2", "--mesh=stage=2", "--remat"})) -
                 dropped) < 1e-4);
}

TEST_CASE("A stored adapter run of format 1 opens and resumes") {
  const ScratchFolder folder;
  fs::copy("data/adapter-format-1", folder.path(), fs::copy_options::recursive);
  const std::vector<float> exported = with_model(ModelSource(folder.path().string()), logits_of);
  CHECK(with_model(ModelSource((folder / "checkpoints/step-2").string()), logits_of) == exported);
  TrainSettings settings;
  for (const std::string& option : std::vector<std::string>{"--out=" + folder.path().string(), "--resume", "--steps=3"})
    settings.set(option);
  const TrainSettings whole =
      lora_run("qwen3-tiny", {"--set=num_hidden_layers=1", "--seed=7", "--steps=3", "--schedule=constant",
                              "--lora-targets=v_proj", "--optimizer-state=bfloat16"});
  CHECK(std::abs(loss_after(settings) - loss_after(whole)) < 1e-4);
}

TEST_CASE("An adapter's default rate falls with the model's width") {
  TrainSettings settings = lora_run("data/models/qwen3");
  settings.lr = TrainSettings().lr;
  double rate = 0;
  ModelTrainer(settings, {.hooks = {.on_start = [&](const RunState& run) { rate = *run.settings.lr; }}}).run();
  CHECK(rate == 1e-3);
  CHECK(default_learning_rate({.adapter = true, .width = 2048}) == 5.3e-4);
}

TEST_CASE("An FP8 release with adapters everywhere is planned to fit one GPU") {
  TrainSettings settings;
  for (const char* option : {"--model=qwen3.5-35b-a3b-fp8", "--lora-rank=16", "--seq=4096", "--batch=1", "--remat"})
    settings.set(option);
  CHECK(TrainingPlanner(settings).plan().fits(Hardware()) == true);
}

}  // namespace
}  // namespace tessera::test
