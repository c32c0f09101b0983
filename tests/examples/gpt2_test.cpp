// examples/gpt2 against what transformers computes from a tiny random GPT-2.

#include <map>

#include "gpt2/family.hpp"
#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "support/program.hpp"
#include "support/ranks.hpp"
#include "support/reference_files.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {
namespace {

const std::filesystem::path tiny_gpt2 = "data/gpt2";

ModelRegistry with_gpt2() { return ModelRegistry().add(gpt2::family()); }

TokenBatch gpt2_rows(std::int64_t count) {
  return TokenData::open(tiny_gpt2 / "tokens.npy", {.vocabulary = 67}).batch(0, count);
}

std::vector<float> gpt2_results(std::string_view key) {
  const Json results = Json::read(tiny_gpt2 / "expected.json");
  std::vector<float> values;
  for (const Json& item : at(results, key).items) values.push_back(static_cast<float>(number(item)));
  return values;
}

Outcome run_gpt2(const Words& arguments) { return Process(Words{TESSERA_GPT2} + arguments).wait(); }

/// The number after each "loss " in what the program printed.
std::vector<float> gpt2_losses(const Words& arguments) {
  const Outcome outcome = run_gpt2(arguments);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  std::vector<float> losses;
  for (std::size_t from = 0; (from = outcome.out.find("loss ", from)) != std::string::npos;)
    losses.push_back(std::stof(outcome.out.substr(from += 5)));
  return losses;
}

TEST_CASE("GPT-2 runs on pipeline stages without knowing of them, dropout included") {
  const auto loss_and_norm = [](Rank& rank) {
    ModelConfig config = ModelConfig::read(tiny_gpt2);
    config.set("resid_pdrop", "0.2");
    const auto model = create_model(rank, config, {}, with_gpt2());
    initialize(*model, 1);
    TokenBatch rows = gpt2_rows(4);
    rows.dropout_seed = 7;
    const float loss = accumulate_gradients(*model, rows, 4);
    return std::vector{loss, gradient_norm(*model)};
  };
  Rank alone;
  CHECK(largest_error(on_first_rank({{"stage", 3}}, loss_and_norm), loss_and_norm(alone)) < 1e-4);
}

TEST_CASE("GPT-2's logits and every gradient match transformers on every mesh") {
  const auto [mesh, options] =
      GENERATE(table<const char*, ModelOptions>({{"data=1", {}},
                                                 {"tensor=2", {}},
                                                 {"fsdp=2,tensor=4", {.decoder = {.recompute = true}}},
                                                 {"data=3,context=2", {.auto_mode = true}}}));
  INFO(mesh);
  const ModelOptions chosen = options;
  auto found = on_first_rank(Mesh::parse(mesh), [&](Rank& rank) {
    const auto model = load_model(rank, tiny_gpt2, chosen, with_gpt2());
    std::map<std::string, std::vector<float>> tensors{{"logits", to_vector(model->logits(gpt2_rows(2), 0))}};
    tensors["loss"] = {accumulate_gradients(*model, gpt2_rows(4))};
    for (const NamedParameter& entry : ParameterList(*model))
      tensors[entry.path] = to_vector(entry.parameter.gradient());
    return tensors;
  });
  CHECK(largest_error(found["logits"], read_floats(SafetensorsFile(tiny_gpt2 / "expected.safetensors"), "logits")) <
        1e-4);
  CHECK(std::abs(found["loss"][0] - gpt2_results("losses")[0]) < 1e-5);

  // The gradients are stored as the weights are, so a second model takes them apart.
  Rank rank;
  const ModelConfig config = ModelConfig::read(tiny_gpt2);
  const auto gradients = create_model(rank, config, {}, with_gpt2());
  CHECK(load_weights(*gradients, tiny_gpt2 / "gradients", config).empty());
  for (const NamedParameter& entry : ParameterList(*gradients)) {
    INFO(entry.path);
    const std::vector<float> expected = to_vector(entry.parameter.value());
    // A bias of the keys moves all of a query's scores alike, so its gradient is only rounding.
    const double bound = entry.path.ends_with("k_proj.bias") ? 1e-7 : 2e-4 * largest_magnitude(expected);
    CHECK(largest_error(found[entry.path], expected) <= bound);
  }
}

TEST_CASE("GPT-2's dropout follows the batch's seed, on any mesh and under recomputation") {
  const auto loss_and_gradient = [](const Mesh& mesh, std::uint64_t seed, bool recompute) {
    return on_first_rank(mesh, [&](Rank& rank) {
      const auto model = load_model(rank, tiny_gpt2, {.decoder = {.recompute = recompute}}, with_gpt2());
      TokenBatch rows = gpt2_rows(4);
      rows.dropout_seed = seed;
      const float loss = accumulate_gradients(*model, rows);
      return std::pair(loss, to_vector(ParameterList(*model).at("transformer.wpe.weight").gradient()));
    });
  };
  const auto [loss, gradient] = loss_and_gradient({}, 1, false);
  const auto [split_loss, split_gradient] = loss_and_gradient({{"data", 2}, {"tensor", 2}}, 1, true);
  CHECK(std::abs(loss - split_loss) < 1e-5);
  CHECK(largest_error(split_gradient, gradient) <= 2e-4 * largest_magnitude(gradient));
  CHECK(std::abs(loss - gpt2_results("losses")[0]) > 1e-3);
  CHECK(std::abs(loss - loss_and_gradient({}, 2, false).first) > 1e-3);
}

TEST_CASE("GPT-2 decodes with its KV cache as transformers does") {
  const std::vector<float> prompt = gpt2_results("prompt"), greedy = gpt2_results("greedy");
  const auto ids = on_first_rank({{"tensor", 2}}, [&](Rank& rank) {
    return generate(*load_model(rank, tiny_gpt2, {}, with_gpt2()),
                    std::vector<std::int32_t>(prompt.begin(), prompt.end()),
                    {.max_tokens = std::ssize(greedy), .temperature = 0});
  });
  CHECK(ids == std::vector<std::int32_t>(greedy.begin(), greedy.end()));
}

TEST_CASE("GPT-2's export has its source's tensors, without the masks") {
  const ScratchFolder alone, following, shorter;
  const ModelRegistry registry = with_gpt2();
  const ModelConfig config = ModelConfig::read(tiny_gpt2), one_layer = registry.with_layers(config, 1);
  launch({{"tensor", 2}}, [&](Rank& rank) {
    const auto model = load_model(rank, tiny_gpt2, {}, registry);
    save_model(*model, config, alone.path());
    save_model(*model, config, following.path(), {.source = tiny_gpt2});
    convert_model(*create_model(rank, one_layer, {}, registry), one_layer, shorter.path(), {.source = tiny_gpt2});
  });
  const SafetensorsFile source(tiny_gpt2 / "model.safetensors");
  for (const auto& [folder, prefix] : {std::pair{&alone, "transformer."}, {&following, ""}}) {
    const SafetensorsFile written(*folder / "model.safetensors");
    CHECK(written.tensors().size() == source.tensors().size() - 2);
    for (const TensorInfo& tensor : source.tensors()) {
      if (tensor.name.ends_with(".attn.bias")) continue;
      INFO(tensor.name);
      CHECK(written.at(prefix + tensor.name).shape == tensor.shape);
      CHECK(read_floats(written, prefix + tensor.name) == read_floats(source, tensor.name));
    }
  }
  CHECK(WeightFolder(shorter.path()).names().size() == 4 + 12);
}

TEST_CASE("GPT-2 refuses other maths and rows beyond its positions") {
  const ModelRegistry registry = with_gpt2();
  for (const std::string setting : {"activation_function=relu", "scale_attn_by_inverse_layer_idx=true", "n_embd=26"}) {
    CHECK_THAT(refusal([&] { registry.describe(registry.with_settings(ModelConfig::read(tiny_gpt2), {setting})); }),
               says("'" + setting.substr(0, setting.find('=')) + "' is"));
  }
  Rank rank;
  const TokenBatch long_row = TokenData::synthetic({.vocabulary = 67, .length = 17}).batch(0, 1);
  CHECK_THAT(refusal([&] { load_model(rank, tiny_gpt2, {}, registry)->logits(long_row, 0); }),
             says("has 16 positions, and a row has 17 tokens"));
}

TEST_CASE("the GPT-2 program trains as PyTorch does, exports, resumes and plans") {
  const ScratchFolder out;
  const std::vector<float> expected = gpt2_results("losses");
  const std::string data = "--data=data/gpt2/tokens.npy", run = (out / "run").string();
  const Words train{"train",           "--model=data/gpt2",  data,
                    "--batch=4",       "--lr=1e-3",          "--schedule=constant",
                    "--warmup=0",      "--set=embd_pdrop=0", "--set=resid_pdrop=0",
                    "--mesh=tensor=2", "--out=" + run};
  CHECK(largest_error(gpt2_losses(train + Words{"--steps=2", "--save-every=2"}), {expected[0], expected[1]}) < 1e-4);
  CHECK(largest_error(gpt2_losses(train + Words{"--steps=3", "--resume"}), {expected[2]}) < 1e-4);
  CHECK(largest_error(gpt2_losses({"eval", "--model=" + run, data}), {expected[3]}) < 1e-4);

  CHECK_THAT(run_gpt2({"plan", "--model=gpt2", "--mesh=tensor=2", "--seq=1024"}).out, says("124439808 parameters"));
  CHECK_THAT(run_gpt2({"plan", "--model=gpt2", "--set=n_layer=1"}).out, says("46473216 parameters"));
  CHECK_THAT(run_gpt2({"plan", "--model=gpt2", "--mesh=tensor=5"}).err, says("tensor is one of 1, 2, 3, 4, 6, 12."));
}

}  // namespace
}  // namespace tessera::test
