// The dense models against transformers.

#include "by_parameter.hpp"
#include "golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Floats = std::vector<float>;

/// MaxText's placement: norm scales and the stream's width are split over `tensor`.
struct NormsOnTensor : DefaultRules {
  static constexpr std::string_view stored = "heads@tensor kv@tensor mlp@tensor vocab@tensor norm@tensor embed@fsdp";
  static constexpr std::string_view stream = "batch@(data,fsdp,expert) length@context embed@tensor";
};

Tensors logits_and_gradients(const LanguageModel& model, const GoldenCase& golden, std::int64_t microbatches = 1,
                             float* loss = nullptr) {
  Tensors found{{"logits", to_vector(model.logits(golden.data.batch(0, 2), 0))}};
  const float objective = accumulate_gradients(model, golden.data.batch(0, 8), microbatches);
  if (loss != nullptr) *loss = objective;
  for (const NamedParameter& entry : ParameterList(model)) {
    if (entry.parameter.trainable() && entry.parameter.is_on_this_stage())
      found["grad." + entry.path] = to_vector(entry.parameter.gradient());
  }
  return found;
}

/// Stacks the experts' gradients as tessera's parameters do, however the case stores them.
Tensors expected_tensors(const GoldenCase& golden) {
  Tensors expected;
  for (const TensorInfo& tensor : golden.tensors.tensors()) {
    const Floats values = read_floats(golden.tensors, tensor.name);
    const std::size_t at = tensor.name.find(".experts.");
    if (at == std::string::npos) {
      expected[tensor.name] = values;
      continue;
    }
    const std::string owner = tensor.name.substr(0, at + 9), leaf = tensor.name.substr(at + 9);
    if (leaf == "down_proj") {
      expected[owner + "down_proj.weight"] = values;
    } else if (leaf == "gate_up_proj") {
      const std::size_t half = tensor.shape[1] * tensor.shape[2] / 2;
      for (std::size_t i = 0; i < values.size(); ++i)
        expected[owner + (i / half % 2 == 0 ? "gate" : "up") + "_proj.weight"].push_back(values[i]);
    } else {
      Floats& stacked = expected[owner + leaf.substr(leaf.find('.') + 1)];
      const std::size_t first = std::stoul(leaf) * values.size();
      stacked.resize(std::max(stacked.size(), first + values.size()));
      std::ranges::copy(values, &stacked[first]);
    }
  }
  return expected;
}

Tensors expected_hybrid_tensors(const GoldenCase& golden) {
  Tensors expected{{"logits", read_floats(golden.tensors, "logits")}};
  for (const auto& [path, values] : by_parameter(golden, golden.tensors, "grad.")) expected["grad." + path] = values;
  return expected;
}

void check_tensors(const std::vector<Tensors>& by_rank, const GoldenCase& golden) {
  const bool hybrid = ModelRegistry().family_of(golden.config).name == "hybrid";
  const Tensors all = hybrid ? expected_hybrid_tensors(golden) : expected_tensors(golden);
  REQUIRE(by_rank[0].size() == all.size());
  for (const auto& [name, actual] : by_rank[0]) {
    INFO(name);
    const Floats& expected = all.at(name);
    CHECK(largest_error(actual, expected) <= (name == "logits" ? 1e-3 : 2e-4 * largest_magnitude(expected)));
  }
  for (const Tensors& copy : by_rank) CHECK((copy == by_rank[0]));
}

std::vector<std::int32_t> ids_in(const Json& list) {
  std::vector<std::int32_t> ids;
  ids.reserve(list.items.size());
  for (const Json& id : list.items) ids.push_back(std::stoi(id.text));
  return ids;
}

Tensors weights_of(const LanguageModel& model) {
  Tensors weights;
  for (const NamedParameter& entry : ParameterList(model)) weights[entry.path] = to_vector(entry.parameter.value());
  return weights;
}

/// transformers adds no balance loss unless it is asked to.
std::unique_ptr<LanguageModel> load_unbalanced(Rank& rank, const std::filesystem::path& folder,
                                               ModelOptions options = {}) {
  options.decoder.balance_weight = options.decoder.balance_weight.value_or(0);
  return load_model(rank, folder, options);
}

}  // namespace

TEST_CASE("Logits and every gradient match transformers on pipeline stages") {
  const GoldenCase golden(GENERATE(from_range(dense_cases), from_range(sparse_cases), from_range(hybrid_cases)));
  const ModelOptions options{.decoder = {.pipeline = {.chunks_per_stage = GENERATE(1, 2)}}};
  INFO(golden.folder);
  std::vector<Tensors> stages = on_each_rank({{"stage", 2}}, [&](Rank& rank) {
    return logits_and_gradients(*load_unbalanced(rank, golden.folder, options), golden, 3);
  });
  // Each takes what it lacks from the other, and what both have must agree.
  stages[0].insert(stages[1].begin(), stages[1].end());
  stages[1].insert(stages[0].begin(), stages[0].end());
  check_tensors(stages, golden);
}

TEST_CASE("Logits and every gradient match transformers on every mesh") {
  const GoldenCase golden(GENERATE(from_range(dense_cases)));
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "data=2", "fsdp=2", "tensor=2", "tensor=4", "data=2,fsdp=2,tensor=2",
                                         "context=2", "context=2,tensor=2", "data=3,expert=2"));
  INFO(golden.folder << " on " << to_string(mesh));
  check_tensors(
      on_each_rank(mesh,
                   [&](Rank& rank) { return logits_and_gradients(*load_unbalanced(rank, golden.folder), golden); }),
      golden);
}

TEST_CASE("Windows, biases and Gemma's layers match in auto mode and when recomputed") {
  const GoldenCase golden(GENERATE("qwen2", "mistral", "gemma3"));
  INFO(golden.folder);
  const ModelOptions options{.auto_mode = true, .decoder = {.recompute = true}};
  const auto run = [&](Rank& rank) {
    return logits_and_gradients(*load_model(rank, golden.folder, options), golden, 2);
  };
  check_tensors(on_each_rank({{"context", 2}, {"tensor", 2}}, run), golden);
}

TEST_CASE("The sparse models' logits and every gradient match on every mesh") {
  const GoldenCase golden(GENERATE(from_range(sparse_cases)));
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "expert=2", "expert=4", "expert=2,tensor=2",
                                         "data=2,fsdp=2,expert=2", "data=3,context=2,expert=2"));
  const DecoderOptions options = GENERATE(DecoderOptions{}, DecoderOptions{.recompute = true, .batch_split = true},
                                          DecoderOptions{.gather_tokens = true});
  INFO(golden.folder << " on " << to_string(mesh)
                     << (options.batch_split     ? ", split"
                         : options.gather_tokens ? ", gathering"
                                                 : ""));
  check_tensors(on_each_rank(mesh,
                             [&](Rank& rank) {
                               return logits_and_gradients(*load_unbalanced(rank, golden.folder, {.decoder = options}),
                                                           golden);
                             }),
                golden);
}

TEST_CASE("The hybrid models' logits and every gradient match on every mesh") {
  const GoldenCase golden(GENERATE(from_range(hybrid_cases)));
  const auto [mesh, options, microbatches] = GENERATE(table<const char*, ModelOptions, std::int64_t>(
      {{"data=1", {}, 1},
       {"tensor=2", {.auto_mode = true}, 3},
       {"context=2", {.decoder = {.recompute = true}}, 1},
       {"context=3,tensor=2", {}, 1},
       {"expert=2,tensor=2", {.decoder = {.recompute = true, .batch_split = true}}, 1},
       {"data=2,fsdp=2,context=2", {.auto_mode = true}, 2},
       {"data=3,expert=2", {.decoder = {.gather_tokens = true}}, 1}}));
  INFO(golden.folder << " on " << mesh);
  const auto run = [&golden, settings = options, parts = microbatches](Rank& rank) {
    return logits_and_gradients(*load_unbalanced(rank, golden.folder, settings), golden, parts);
  };
  check_tensors(on_each_rank(Mesh::parse(mesh), run), golden);
}

TEST_CASE("The balance loss and multi-token prediction have their gradients however the batch is cut") {
  const GoldenCase golden("deepseek_v3_objective");
  const auto [mesh, microbatches, split] = GENERATE(table<const char*, std::int64_t, bool>(
      {{"data=1", 1, false}, {"data=2,expert=2", 3, false}, {"context=2,expert=2,tensor=2", 1, true}}));
  const DecoderOptions options{
      .recompute = split, .batch_split = split, .balance_weight = 0.05F, .prediction_weight = 0.3F};
  INFO(mesh);
  const std::int64_t parts = microbatches;
  float objective = 0;
  check_tensors(on_each_rank(Mesh::parse(mesh),
                             [&](Rank& rank) {
                               return logits_and_gradients(*load_unbalanced(rank, golden.folder, {.decoder = options}),
                                                           golden, parts, rank.is_first() ? &objective : nullptr);
                             }),
                golden);
  CHECK(std::abs(objective - number(at(golden.results, "objective"))) <= 5e-5);
}

TEST_CASE("Qwen3 matches under rules that store norm scales on tensor") {
  const GoldenCase golden("qwen3");
  const Mesh mesh = Mesh::parse(GENERATE("tensor=2", "tensor=4", "data=2,fsdp=2,tensor=2"));
  INFO(to_string(mesh));
  check_tensors(on_each_rank(mesh,
                             [&](Rank& rank) {
                               const Qwen3<float, NormsOnTensor> model(rank, DenseConfig::from(golden.config));
                               if (ParameterList(model).at("model.layers.0.self_attn.q_norm.weight").layout() !=
                                   P<"head_dim@tensor">::layout) {
                                 throw Error("the scale is not split");
                               }
                               load_weights(model, golden.folder);
                               return logits_and_gradients(model, golden);
                             }),
                golden);
}

TEST_CASE("Evaluation, greedy ids and eight training steps match transformers") {
  const GoldenCase golden(GENERATE(from_range(dense_cases), from_range(sparse_cases), from_range(hybrid_cases)));
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "data=2,fsdp=2,tensor=2", "expert=2,tensor=2"));
  INFO(golden.folder << " on " << to_string(mesh));
  struct Run {
    double loss = 0;
    std::vector<std::int32_t> greedy;
    Floats losses, norms;
  };
  const Run run = on_first_rank(mesh, [&](Rank& rank) {
    const auto model = load_unbalanced(rank, golden.folder);
    Run found{evaluate(*model, golden.data, 7).loss,
              generate(*model, ids_in(at(golden.results, "prompt")), {.max_tokens = 16})};
    AdamW optimizer(*model);
    for (std::int64_t step = 0; step < 8; ++step) {
      found.losses.push_back(accumulate_gradients(*model, golden.data.batch(8 * step, 8)));
      found.norms.push_back(optimizer.step(1e-3).grad_norm);
    }
    return found;
  });
  CHECK(std::abs(run.loss - number(at(golden.results, "eval_loss"))) <= 5e-5);
  CHECK(run.greedy == ids_in(at(golden.results, "greedy")));
  for (std::size_t step = 0; step < 8; ++step) {
    CHECK(std::abs(run.losses[step] - number(at(golden.results, "train_loss").items[step])) <= 5e-4);
    CHECK(std::abs(run.norms[step] / number(at(golden.results, "grad_norm").items[step]) - 1) <= 1e-3);
  }
}

TEST_CASE("A saved model has the source's tensors, and loads on another mesh") {
  // Each type is at least as wide as the case's own, so nothing is rounded.
  const auto [name, dtype, file_bytes] =
      GENERATE(table<const char*, DType, std::int64_t>({{"qwen3", DType::float32, 1 << 30},
                                                        {"llama", DType::bfloat16, 100000},
                                                        {"llama_biased", DType::float16, 20000},
                                                        {"qwen2", DType::float32, 1 << 30},
                                                        {"gemma3", DType::float32, 1 << 30},
                                                        {"qwen3_custom_moe", DType::float32, 1 << 30},
                                                        {"deepseek_v3", DType::float32, 1 << 30}}));
  const GoldenCase golden(name);
  const ScratchFolder out;
  const SaveOptions options{dtype, file_bytes};
  const Tensors before = on_first_rank({{"expert", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const auto model = load_model(rank, golden.folder);
    save_model(*model, golden.config, out.path(), options);
    return weights_of(*model);
  });
  CHECK((before ==
         on_first_rank({{"tensor", 2}}, [&](Rank& other) { return weights_of(*load_model(other, out.path())); })));

  const WeightFolder source(golden.folder), saved(out.path());
  Rank rank;
  std::vector<std::string> names = source.names();
  for (const std::string& unused : load_weights(*create_model(rank, golden.config), golden.folder))
    std::erase(names, unused);
  REQUIRE(saved.names() == names);
  for (const std::string& tensor : saved.names()) {
    CHECK(saved.file_of(tensor).at(tensor).shape == source.file_of(tensor).at(tensor).shape);
    CHECK(saved.file_of(tensor).at(tensor).dtype == dtype);
  }
  CHECK(std::filesystem::exists(out / "model.safetensors.index.json") == (dtype != DType::float32));
}

TEST_CASE("Gemma 3's text model loads from a multimodal release, whose names and other tensors an export keeps") {
  const auto [prefix, wrapper] = GENERATE(table<std::string, std::string>(
      {{"language_model.model.", ""}, {"model.language_model.", ""}, {"language_model.model.", "module."}}));
  const GoldenCase golden("gemma3");
  Rank rank;
  const auto text_model = load_model(rank, golden.folder);
  std::vector<NamedParameter> released;
  for (const NamedParameter& entry : ParameterList(*text_model))
    released.push_back({wrapper + prefix + entry.path.substr(entry.path.find('.') + 1), entry.parameter});
  const RmsNorm<DefaultRules, "embed"> vision(rank, 4, 1e-6F);
  initialize(vision, 1);
  const std::string vision_name = "vision_tower.vision_model.encoder.layers.0.layer_norm1.weight";
  released.push_back({wrapper + vision_name, ParameterList(vision).at("weight")});
  const ScratchFolder source, out;
  save_weights(released, source.path());
  source.write("config.json", R"({"model_type": "gemma3", "text_config": )" + golden.config.json() + "}");

  const auto model = load_model(rank, source.path());
  CHECK(largest_error(to_vector(model->logits(golden.data.batch(0, 2), 0)), read_floats(golden.tensors, "logits")) <=
        1e-3);
  save_model(*model, ModelConfig::read(source.path()), out.path(), {.source = source.path()});
  const WeightFolder exported(out.path());
  CHECK(exported.names().size() == released.size());
  CHECK((exported.contains(prefix + "norm.weight") && exported.contains(vision_name)));
}

TEST_CASE("Kimi-K2 loads as DeepSeek-V3, and is exported under the type that transformers knows") {
  const GoldenCase golden("deepseek_v3");
  ModelConfig kimi = golden.config;
  kimi.set("model_type", "kimi_k2");
  CHECK(ModelRegistry().same_model(kimi, golden.config));
  Rank rank;
  const auto model = create_model(rank, kimi);
  load_weights(*model, golden.folder, kimi);
  const ScratchFolder out;
  save_model(*model, kimi, out.path());
  CHECK(ModelConfig::read(out.path()).model_type() == "deepseek_v3");
}

TEST_CASE("A tied model loads from either name, but not from two that differ") {
  const GoldenCase golden("llama");
  ModelConfig tied = golden.config;
  tied.set("tie_word_embeddings", "true");
  Rank rank;
  const auto model = create_model(rank, tied);
  CHECK_THROWS_WITH(load_weights(*model, golden.folder), says("'lm_head.weight' differ") && says("model.safetensors"));

  initialize(*model, 1);
  const Tensors before = weights_of(*model);
  const ParameterList parameters(*model);
  std::vector<NamedParameter> renamed(parameters.begin(), parameters.end());
  renamed[0].path = "lm_head.weight";
  const ScratchFolder out;
  save_weights(renamed, out.path());
  initialize(*model, 2);
  CHECK(load_weights(*model, out.path()).empty());
  CHECK((weights_of(*model) == before));
}

TEST_CASE("Prediction modules load from a checkpoint that stores the shared tables again") {
  const GoldenCase golden("deepseek_v3_objective");
  Rank rank;
  const auto model = load_model(rank, golden.folder, {.decoder = {.prediction_weight = 1}});
  const ParameterList parameters(*model);
  std::vector<NamedParameter> released(parameters.begin(), parameters.end());
  released.push_back({"model.layers.2.embed_tokens.weight", parameters.at("model.embed_tokens.weight")});
  released.push_back({"model.layers.2.shared_head.head.weight", parameters.at("lm_head.weight")});
  const ScratchFolder out;
  save_weights(released, out.path());
  CHECK(load_weights(*model, out.path()).empty());
}

TEST_CASE("A config may leave out whole layers of a checkpoint, but not parts of one") {
  const GoldenCase golden("llama_biased");
  Rank rank;
  ModelConfig config = golden.config;
  config.set("num_hidden_layers", "1");
  CHECK(load_weights(*create_model(rank, config), golden.folder).size() == 16);
  config.set("mlp_bias", "false");
  CHECK_THROWS_WITH(load_weights(*create_model(rank, config), golden.folder),
                    says("model.layers.0.mlp.down_proj.bias"));
}

TEST_CASE("A mesh that does not fit is refused with the sizes that would") {
  const GoldenCase golden("qwen3");
  const auto refusal = [&](const Mesh& mesh, const char* key = "vocab_size", const char* value = "257") {
    ModelConfig config = golden.config;
    config.set(key, value);
    Rank rank = Rank::dry_run(mesh);
    create_model(rank, config);
  };
  CHECK_NOTHROW(refusal({{"tensor", 8}, {"data", 5}}));
  CHECK_THROWS_WITH(refusal({{"tensor", 3}}), says("config.json") && says("tensor is one of 1, 2, 4, 8."));
  CHECK_THROWS_WITH(refusal({{"tensor", 8}}, "intermediate_size", "100"), says("'mlp'") && says("one of 1, 2, 4."));
  CHECK_THROWS_WITH(refusal({{"fsdp", 2}, {"context", 3}}), says("fsdp x context is one of 1, 2, 4, 8, 16, 32, 64."));

  Rank three = Rank::dry_run({{"expert", 3}});
  CHECK_THROWS_WITH(create_model(three, GoldenCase("qwen3_moe").config), says("expert is one of 1, 2, 4, 8."));

  Rank rank;
  CHECK_THROWS_WITH(Qwen3<>(rank, {.heads = 4, .kv_heads = 3}), says("4 heads are no multiple of 3"));
}
