// PEFT's folders. data/peft holds what PEFT itself wrote, and the logits that it gives.

#include "support/reference_files.hpp"
#include "trainer/tuning.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

const fs::path peft_cases = "data/peft";

ModelSource adapted(const fs::path& adapter, const std::string& base, const std::string& mesh = "") {
  ModelSettings settings;
  settings.model = "data/models/" + base;
  settings.adapter = adapter.string();
  settings.mesh = mesh;
  return ModelSource(settings);
}

std::vector<float> logits_on_fixed_ids(const LanguageModel& model) {
  const NoGradients untracked(model.rank());
  return to_vector(model.logits({.rows = 1, .length = 6, .inputs = {3, 41, 7, 7, 20, 11}}, 5));
}

std::vector<float> pefts_logits(const std::string& name) {
  return read_floats(SafetensorsFile(peft_cases / "logits.safetensors"), name);
}

/// A copy of a case, with one member of its config replaced.
fs::path with_setting(const ScratchFolder& folder, const std::string& name, const std::string& key,
                      const std::string& value) {
  fs::copy(peft_cases / name, folder.path(), fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  Json config = Json::read(folder / "adapter_config.json");
  config.set(key, Json::parse(value, key));
  folder.write("adapter_config.json", config.dump());
  return folder.path();
}

TEST_CASE("PEFT's adapters give PEFT's logits, also when written again or merged") {
  using Case = std::pair<std::string, std::string>;
  const Case own = GENERATE(Case{"ranks", "qwen3"}, Case{"stacked", "qwen3_moe"}, Case{"swapped", "qwen3_moe"},
                            Case{"separate", "qwen3_moe"}, Case{"fused", "qwen3_next"});
  const std::string &name = own.first, &base = own.second;
  CAPTURE(name);
  const std::vector<float> expected = pefts_logits(name);
  const auto error_of = [&](const ModelSource& source) {
    return largest_error(with_model(source, logits_on_fixed_ids), expected);
  };
  CHECK(error_of(ModelSource("data/models/" + base)) > 0.05);
  const ModelSource source = adapted(peft_cases / name, base, "stage=2,tensor=2");
  CHECK(error_of(source) < 2e-4);

  const ScratchFolder folder;
  const auto converted = [&](const char* out, const ConvertOptions& options) {
    ExportSettings output;
    output.out = (folder / out).string();
    source.launch([&](Rank& rank) { source.convert(rank, output, options); });
    return ModelSource(*output.out);
  };
  CHECK(error_of(converted("again", {.merge_adapter = false})) < 2e-4);
  CHECK(error_of(converted("apart", {.stack_experts = false, .merge_adapter = false, .multimodal_names = true})) <
        2e-4);
  const ModelSource merged = converted("merged", {});
  CHECK_FALSE(merged.has_adapter());
  CHECK(error_of(merged) < 2e-4);
  if (name == "swapped") return;
  // The tensors that PEFT would look for are the ones that it wrote.
  const SafetensorsFile theirs(peft_cases / name / "adapter_model.safetensors"),
      ours(folder / "again/adapter_model.safetensors");
  REQUIRE(ours.tensors().size() == theirs.tensors().size());
  for (const TensorInfo& tensor : theirs.tensors())
    CHECK(read_floats(ours, tensor.name) == read_floats(theirs, tensor.name));
}

TEST_CASE("Settings that change the maths are refused by name") {
  const ScratchFolder folder;
  for (const auto& [key, value] : std::map<std::string, std::string>{{"use_dora", "true"},
                                                                     {"lora_bias", "true"},
                                                                     {"bias", R"("all")"},
                                                                     {"fan_in_fan_out", "true"},
                                                                     {"modules_to_save", R"(["lm_head"])"},
                                                                     {"layer_replication", "[[0, 1]]"},
                                                                     {"trainable_token_indices", "[0]"},
                                                                     {"init_lora_weights", R"("pissa")"},
                                                                     {"a_later_config", R"({"k": 1})"},
                                                                     {"peft_type", R"("IA3")"},
                                                                     {"lora_alpha", R"("big")"}})
    CHECK_THROWS_WITH(adapted(with_setting(folder, "ranks", key, value), "qwen3"), says(key));
  CHECK_NOTHROW(adapted(with_setting(folder, "ranks", "a_later_note", "true"), "qwen3"));
  CHECK_THROWS_WITH(adapted(with_setting(folder, "ranks", "r", "7"), "qwen3"), says("rank of 7"));
}

TEST_CASE("An adapter that does not fit its model is an error") {
  CHECK_THROWS_WITH(adapted(peft_cases / "stacked", "qwen3"), says("matches no linear layer"));
  CHECK_THROWS_WITH(adapted("data/models/qwen3", "qwen3"), says("is no PEFT adapter"));
  CHECK_THROWS_WITH(ModelSource((peft_cases / "ranks").string()), says("names no base"));
}

TEST_CASE("An adapter's folder takes no whole model's place, and holds all that was trained") {
  const ScratchFolder folder;
  Rank rank;
  const auto model = ModelSource(small_model("qwen3-tiny")).load(rank);
  CHECK_THROWS_WITH(save_adapter(*model, folder / "a"), says("has no adapter"));
  save_weights(*model, folder / "base");
  add_lora(*model);
  CHECK_THROWS_WITH(save_adapter(*model, folder / "base"), says("holds a whole model"));
  ParameterList(*model).at("model.norm.weight").set_trainable(true);
  CHECK_THROWS_WITH(save_adapter(*model, folder / "a"), says("model.norm.weight: is trained beside the adapter"));
}

TEST_CASE("Merging into FP8 keeps an update that is far smaller than a code") {
  const ScratchFolder folder;
  Rank rank;
  ExportSettings output;
  output.out = (folder / "base").string();
  output.weights = "fp8";
  ModelSource(small_model("qwen3-tiny")).convert(rank, output);
  const ModelSource source(*output.out);
  const auto model = source.load(rank);
  const std::string path = "model.layers.0.mlp.up_proj.weight";
  const auto weights_of = [&](const LanguageModel& of) { return to_vector(ParameterList(of).at(path).value()); };
  const std::vector<float> before = weights_of(*model);
  add_lora(*model, {.rank = 4, .alpha = 0.08});
  randomize_adapters(*model);
  output.out = (folder / "merged").string();
  source.save(*model, output);
  const std::vector<float> exact = weights_of(*model), written = weights_of(*ModelSource(*output.out).load(rank));
  double kept = 0, wanted = 0;
  for (std::size_t i = 0; i < before.size(); ++i) {
    kept += double{written[i] - before[i]} * (exact[i] - before[i]);
    wanted += double{exact[i] - before[i]} * (exact[i] - before[i]);
  }
  CHECK(largest_error(exact, before) < 0.01 * largest_magnitude(before));
  CHECK(std::abs(kept / wanted - 1) < 0.1);
}

}  // namespace
}  // namespace tessera::test
