// FP8 and composite tensors through the library, on one layer that has every kind.

#include <random>

#include "fp8/raw_tensors.hpp"
#include "io/refusal.hpp"
#include "parameter/parameter_state.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/io/weights.hpp"
#include "tessera/tensor.hpp"

namespace tessera::test {
namespace {

constexpr std::int64_t key_heads = 2, key_dim = 6, value_heads = 4, value_dim = 5, embed = 20, experts = 4, inner = 10;
constexpr std::int64_t keys = key_heads * key_dim, value_rows = value_heads * value_dim, taps = 3, whole = 1 << 20;
const std::string delta_net = "model.layers.0.linear_attn.", routed = "model.layers.0.mlp.experts.";

ParameterList composite_layer(Rank& rank) {
  using PerHead = Parameter<P<"heads@tensor dim embed@fsdp">>;
  std::vector<NamedParameter> list;
  for (const std::string part : {"q", "k", "v", "z"}) {
    const auto [heads, dim] = part < "v" ? std::pair(key_heads, key_dim) : std::pair(value_heads, value_dim);
    const auto path = [&part](const char* prefix) { return (delta_net + prefix).append(part) += ".weight"; };
    list.push_back({path("in_proj_"), PerHead(rank, {heads, dim, embed}, {.saved_shape = Dims{heads * dim, embed}})});
    if (part == "z") continue;
    list.push_back({path("conv_"), Parameter<P<"heads@tensor dim taps">>(rank, {heads, dim, taps})});
  }
  for (const char* name : {"in_proj_b.weight", "in_proj_a.weight"}) {
    list.push_back({delta_net + name, Parameter<P<"heads@tensor embed@fsdp">>(rank, {value_heads, embed})});
  }
  list.push_back({delta_net + "out_proj.weight",
                  Parameter<P<"embed@fsdp heads@tensor dim">>(rank, {embed, value_heads, value_dim},
                                                              {.saved_shape = Dims{embed, value_rows}})});
  for (const int part : {0, 1}) {
    list.push_back({routed + (part == 0 ? "gate_proj.weight" : "up_proj.weight"),
                    Parameter<P<"experts@expert mlp@tensor embed@fsdp">>(
                        rank, {experts, inner, embed}, {.experts = ExpertStorage{"gate_up_proj", part, 2}})});
  }
  list.push_back(
      {routed + "down_proj.weight", Parameter<P<"experts@expert embed@fsdp mlp@tensor">>(
                                        rank, {experts, embed, inner}, {.experts = ExpertStorage{"down_proj"}})});
  return list;
}

using LayerShapes = std::map<std::string, Dims>;

/// Qwen3-Next's files with stacked experts, or Qwen3.5's with separate ones and its prefix.
LayerShapes layer_shapes(bool next) {
  const std::string layer = next ? "model.layers.0." : "model.language_model.layers.0.";
  const std::string mixer = layer + "linear_attn.", mlp = layer + "mlp.experts.";
  LayerShapes shapes{{mixer + "conv1d.weight", {2 * keys + value_rows, 1, taps}},
                     {mixer + "out_proj.weight", {embed, value_rows}}};
  if (next) {
    shapes[mixer + "in_proj_qkvz.weight"] = {2 * keys + 2 * value_rows, embed};
    shapes[mixer + "in_proj_ba.weight"] = {2 * value_heads, embed};
    shapes[mlp + "gate_up_proj"] = {experts, 2 * inner, embed};
    shapes[mlp + "down_proj"] = {experts, embed, inner};
    return shapes;
  }
  shapes[mixer + "in_proj_qkv.weight"] = {2 * keys + value_rows, embed};
  shapes[mixer + "in_proj_z.weight"] = {value_rows, embed};
  shapes[mixer + "in_proj_b.weight"] = shapes[mixer + "in_proj_a.weight"] = {value_heads, embed};
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    const std::string own = mlp + std::to_string(expert);
    shapes[own + ".gate_proj.weight"] = shapes[own + ".up_proj.weight"] = {inner, embed};
    shapes[own + ".down_proj.weight"] = {embed, inner};
  }
  return shapes;
}

struct ScaleScheme {
  std::int64_t rows, columns;
  std::string suffix, type;
  std::size_t dropped_dims = 0;  ///< The scales lack so many last extents of 1.
  std::string config{};          ///< By default that of the block.
};

const std::string per_channel_config =
    R"({"quant_method": "compressed-tensors", "format": "float-quantized", "ignore": ["re:.*conv1d"], "config_groups":
        {"group_0": {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 8, "strategy": "channel"}}}})";
const std::string per_tensor_config = R"({"quant_method": "fp8", "activation_scheme": "static"})";

const std::vector<ScaleScheme> scale_schemes{{4, 8, "_scale_inv", "F32"},
                                             {7, 3, "_scale", "BF16"},
                                             {2, 1, "_scale_inv", "U8"},
                                             {128, 128, "_scale_inv", "F8_E8M0"},
                                             {1, whole, "_scale", "BF16", 0, per_channel_config},
                                             {1, whole, "_scale", "F16", 1, per_channel_config},
                                             {whole, whole, "_scale", "F32", 2, per_tensor_config},
                                             {whole, whole, "_scale_inv", "F32", 1, per_tensor_config}};

/// Random codes, and a different scale in each block as far as its type allows.
struct Fp8Layer : ScratchFolder {
  explicit Fp8Layer(bool next, const ScaleScheme& scheme = scale_schemes[0])
      : config(ModelConfig::parse(next ? R"({"model_type": "qwen3_next"})" : R"({"model_type": "qwen3_5"})", "c")) {
    std::mt19937 random(1);
    std::uint32_t count = 0;
    for (const auto& [name, shape] : layer_shapes(next)) {
      RawTensor& weight = tensors[name] = {name.ends_with("conv1d.weight") ? "BF16" : "F8_E4M3", shape};
      for (std::int64_t i = 0; i < element_count(shape); ++i) {
        weight.append(weight.type == "BF16" ? 0x3F00 + i : random() % 127 + random() % 2 * 128);
      }
      if (weight.type == "BF16") continue;
      Dims grid = shape;
      grid.back() = (shape.back() - 1) / scheme.columns + 1;
      grid[grid.size() - 2] = (shape[shape.size() - 2] - 1) / scheme.rows + 1;
      for (std::size_t i = 0; i < scheme.dropped_dims; ++i) grid.erase(grid.size() - 1);
      RawTensor& scales = tensors[name + scheme.suffix] = {scheme.type, grid};
      for (std::int64_t i = 0; i < element_count(grid); ++i, ++count) {
        const std::size_t bytes = scales.element_bytes();
        scales.append(bytes == 4 ? 0x3C000000 + 54321 * count : bytes == 2 ? 0x3800 + count : 100 + count % 47);
      }
    }
    twin = dequantized(tensors, scheme.rows, scheme.columns);
    const std::string block = std::to_string(scheme.rows) + ", " + std::to_string(scheme.columns);
    config.set("quantization_config", !scheme.config.empty()
                                          ? scheme.config
                                          : R"({"quant_method": "fp8", "weight_block_size": [)" + block + "]}");
    store();
  }

  void store() const {
    write_raw(path(), tensors);
    config.write(path());
  }

  std::string verdict(const Mesh& mesh = {}) const {
    store();
    return refusal([&] { launch(mesh, {}, [&](Rank& rank) { load_weights(composite_layer(rank), path()); }); });
  }

  ModelConfig config;
  RawTensors tensors, twin;
};

using LoadedValues = std::map<std::string, std::vector<float>>;

LoadedValues values_in(const ParameterList& layer) {
  LoadedValues found;
  for (const NamedParameter& entry : layer) found[entry.path] = to_vector(entry.parameter.value());
  return found;
}

LoadedValues loaded_from(const std::filesystem::path& folder, const ModelConfig& config) {
  Rank rank;
  const ParameterList layer = composite_layer(rank);
  load_weights(layer, folder, config);
  return values_in(layer);
}

TEST_CASE("each parameter gets its rows of the composite tensors") {
  const bool next = GENERATE(true, false);
  Fp8Layer files(next);
  write_raw(files.path(), files.twin);
  const LoadedValues found = loaded_from(files.path(), files.config);
  // `groups` runs of `count` rows, which start at `first` and are `stride` apart.
  const auto check = [&](const std::string& path, const std::string& end, std::int64_t first, std::int64_t count,
                         std::int64_t groups = 1, std::int64_t stride = 0) {
    const auto tensor = std::ranges::find_if(files.twin, [&](const auto& item) { return item.first.ends_with(end); });
    const std::int64_t width = tensor->second.shape.back();
    std::vector<float> expected;
    expected.reserve(groups * count * width);
    for (std::int64_t i = 0; i < groups * count * width; ++i) {
      expected.push_back(tensor->second.value((first + i / (count * width) * stride) * width + i % (count * width)));
    }
    INFO(path);
    CHECK(found.at(path + ".weight") == expected);
  };
  for (const auto& [part, first, count] : {std::tuple("q", 0L, keys), {"k", keys, keys}, {"v", 2 * keys, value_rows}}) {
    check(delta_net + "conv_" + part, "conv1d.weight", first, count);
    if (!next) check(delta_net + "in_proj_" + part, "qkv.weight", first, count);
  }
  if (!next) return;
  constexpr std::int64_t shared = value_rows / key_heads, head = 2 * key_dim + 2 * shared;
  check(delta_net + "in_proj_q", "qkvz.weight", 0, key_dim, key_heads, head);
  check(delta_net + "in_proj_k", "qkvz.weight", key_dim, key_dim, key_heads, head);
  check(delta_net + "in_proj_v", "qkvz.weight", 2 * key_dim, shared, key_heads, head);
  check(delta_net + "in_proj_z", "qkvz.weight", 2 * key_dim + shared, shared, key_heads, head);
  check(delta_net + "in_proj_b", "ba.weight", 0, 2, key_heads, 4);
  check(delta_net + "in_proj_a", "ba.weight", 2, 2, key_heads, 4);
  check(routed + "gate_proj", "gate_up_proj", 0, inner, experts, 2 * inner);
  check(routed + "up_proj", "gate_up_proj", inner, inner, experts, 2 * inner);
}

TEST_CASE("loading and then dequantizing equals dequantizing and then loading, and saving returns the same bytes") {
  const ScaleScheme scheme = GENERATE(from_range(scale_schemes));
  const bool next = GENERATE(true, false);
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "fsdp=2,expert=2,tensor=2"));
  INFO(scheme.rows << " by " << scheme.columns << " in " << scheme.type << ", " << next << ", " << to_string(mesh));
  const Fp8Layer files(next, scheme);
  const ScratchFolder twin, as_fp8, as_float32;
  write_raw(twin.path(), files.twin);
  const auto [found, as_codes] = on_first_rank(mesh, [&](Rank& rank) {
    const ParameterList layer = composite_layer(rank);
    load_weights(layer, files.path());
    save_model(layer, files.config, as_fp8.path(), {.dtype = DType::e4m3, .source = files.path()});
    save_model(layer, files.config, as_float32.path(), {.source = files.path()});
    const auto has_codes = [](const NamedParameter& entry) { return entry.parameter.state().codes().has_value(); };
    return std::pair(values_in(layer), std::ranges::count_if(layer, has_codes));
  });
  CHECK((found == loaded_from(twin.path(), files.config)));
  CHECK(as_codes == 10);
  CHECK(differing(read_raw(as_fp8.path()), files.tensors) == no_names);
  CHECK(differing(read_raw(as_float32.path()), files.twin) == no_names);
  CHECK_FALSE(ModelConfig::read(as_float32.path()).contains("quantization_config"));
}

TEST_CASE("streaming through the layer-stacked layout changes nothing") {
  const ScaleScheme scheme = GENERATE(from_range(scale_schemes));
  const Fp8Layer files(GENERATE(true, false), scheme);
  const ScratchFolder stacked, back, widened;
  Rank rank;
  const ParameterList layer = composite_layer(rank);
  convert_model(layer, files.config, stacked.path(),
                {.dtype = DType::e4m3, .source = files.path(), .stack_layers = true});
  const ModelConfig config = ModelConfig::read(stacked.path());
  convert_model(layer, config, back.path(), {.dtype = DType::e4m3, .max_file_bytes = 999, .source = stacked.path()});
  convert_model(layer, config, widened.path(), {.source = stacked.path()});
  CHECK_FALSE(layer.begin()->parameter.has_values());
  CHECK_THAT(WeightFolder(stacked.path()).names()[0], says(".layers.0:1:1."));
  CHECK(differing(read_raw(back.path()), files.tensors) == no_names);
  CHECK(differing(read_raw(widened.path()), files.twin) == no_names);
  CHECK((loaded_from(stacked.path(), config) == loaded_from(files.path(), files.config)));
}

TEST_CASE("experts keep their codes between their layouts if the cut is on a block's edge") {
  const bool next = GENERATE(true, false);
  const Fp8Layer files(next, GENERATE(ScaleScheme{5, 8, "_scale_inv", "F32"}, scale_schemes[4]));
  const ScratchFolder out;
  Rank rank;
  convert_model(composite_layer(rank), files.config, out.path(),
                {.dtype = DType::e4m3, .source = files.path(), .stack_experts = !next});
  CHECK(read_raw(out.path()).size() == files.tensors.size() + (next ? 20 : -20));
  CHECK((loaded_from(out.path(), ModelConfig::read(out.path())) == loaded_from(files.path(), files.config)));
}

TEST_CASE("changed weights get fresh scales of the source's kind, within half a code of each block's range") {
  const ScaleScheme scheme = GENERATE(from_range(scale_schemes));
  const Fp8Layer files(GENERATE(true, false), scheme);
  const ScratchFolder exact, quantized;
  launch({{"tensor", 2}}, {}, [&](Rank& rank) {
    const ParameterList layer = composite_layer(rank);
    initialize(layer, 1);
    const AnyParameter zeros = layer.at(delta_net + "out_proj.weight");
    zeros.assign(full<float, P<"embed heads dim">>(rank, zeros.shape(), 0));
    save_model(layer, files.config, exact.path(), {.source = files.path()});
    save_model(layer, files.config, quantized.path(), {.dtype = DType::e4m3, .source = files.path()});
  });
  const RawTensors wanted = read_raw(exact.path()), stored = read_raw(quantized.path());
  REQUIRE(stored.size() == files.tensors.size());
  for (const auto& [name, tensor] : files.tensors) {
    CHECK((stored.at(name).type == tensor.type && stored.at(name).shape == tensor.shape));
  }
  // No weight reaches 0.1, and a scale may be rounded up to twice its size.
  CHECK(beyond_rounding(dequantized(stored, scheme.rows, scheme.columns), wanted, 0.2F) == no_names);
}

TEST_CASE("changes of far less than a code survive an FP8 export on average, and large ones round to the nearest") {
  const float deviation = GENERATE(1e-4F, 1e-2F);
  const ModelConfig config = ModelConfig::parse(R"({"model_type": "qwen3"})", "test");
  const auto layer = [](Rank& rank, float spread) {
    const Parameter<P<"out@fsdp in">> weight(rank, {300, 200}, {.deviation = spread});
    return ParameterList(std::vector<NamedParameter>{{"model.layers.0.mlp.up_proj.weight", weight}});
  };
  const ScratchFolder folder;
  Rank alone;
  const ParameterList start = layer(alone, 0.02F), change = layer(alone, deviation);
  initialize(start, 1);
  initialize(change, 2);
  save_model(start, config, folder / "base", {.dtype = DType::e4m3});
  const auto weights_in = [&](const char* name) {
    load_weights(start, folder / name);
    return to_vector(start.begin()->parameter.value());
  };
  const auto train = [&](Rank& rank, const char* name, bool knows_source) {
    const ParameterList trained = layer(rank, 0.02F), step = layer(rank, deviation);
    load_weights(trained, folder / "base");
    initialize(step, 2);
    const AnyParameter& weight = trained.begin()->parameter;
    weight.assign(weight.value() + step.begin()->parameter.value());
    SaveOptions options{.dtype = DType::e4m3};
    if (knows_source) options.source = folder / "base";
    save_model(trained, knows_source ? ModelConfig::read(folder / "base") : config, folder / name, options);
  };
  train(alone, "nearest", false);
  train(alone, "tuned", true);
  launch({{"fsdp", 2}}, {}, [&](Rank& rank) { train(rank, "sharded", true); });

  const std::vector<float> before = weights_in("base"), moves = to_vector(change.begin()->parameter.value());
  const auto kept_by = [&](const char* name) {
    const std::vector<float> after = weights_in(name);
    double along = 0, whole_way = 0;
    for (std::size_t i = 0; i < moves.size(); ++i) {
      along += (after[i] - before[i]) * moves[i];
      whole_way += moves[i] * moves[i];
    }
    return along / whole_way;
  };
  CHECK(std::abs(kept_by("tuned") - 1) < 0.05);
  CHECK((weights_in("sharded") == weights_in("tuned")));
  CHECK((deviation < 1e-3F ? kept_by("nearest") < 0.3 : weights_in("nearest") == weights_in("tuned")));
}

TEST_CASE("a fault in FP8 files is an error that names the tensor") {
  Fp8Layer files(true);
  const std::string weight = delta_net + "in_proj_qkvz.weight", scales = weight + "_scale_inv";
  const auto names = [](const std::string& name) { return says("'" + name + "'"); };
  SECTION("no scales") {
    files.tensors.erase(scales);
    CHECK_THAT(files.verdict(), names(weight) && says("model.safetensors") && says("neither"));
  }
  SECTION("a NaN code in one rank's part") {
    files.tensors[weight].bytes.back() = std::byte(GENERATE(0x7F, 0xFF));
    CHECK_THAT(files.verdict({{"fsdp", 2}, {"tensor", 2}}), names(weight) && says("NaN"));
  }
  SECTION("a scale that is not finite") {
    files.tensors[scales].bytes.resize(files.tensors[scales].bytes.size() - 4);
    files.tensors[scales].append(GENERATE(0x7F800000U, 0x7FC00000U));
    CHECK_THAT(files.verdict(), names(scales) && says("finite"));
  }
  SECTION("scales that nothing uses") {
    const std::string stray = GENERATE_COPY(weight + "_scale", delta_net + "conv1d.weight_scale_inv",
                                            std::string("model.visual.proj.weight_scale"));
    files.tensors[stray] = files.tensors[scales];
    CHECK_THAT(files.verdict(), names(stray) && says("nothing uses"));
  }
  SECTION("transposed scales") {
    files.tensors[scales].shape = {3, 16};
    CHECK_THAT(files.verdict(), names(scales) && says("calls for [16, 3]"));
  }
  SECTION("blocks of no stated size") {
    files.config.erase("quantization_config");
    CHECK_THAT(files.verdict(), names(scales) && says("weight_block_size"));
  }
  SECTION("scales of another type") {
    files.tensors[scales].type = "I32";
    CHECK_THAT(files.verdict(), names(scales) && says("I32"));
  }
  SECTION("a missing weight") {
    files.tensors.erase(weight);
    CHECK_THAT(files.verdict(), names(weight) && says("missing"));
  }
  SECTION("a stack whose name and shape disagree") {
    files.tensors["model.layers.1:3:1.x"] = files.tensors[scales];
    CHECK_THAT(files.verdict(), names("model.layers.1:3:1.x") && says("[16, 3]"));
  }
  SECTION("other quantizations") {
    const auto [key, value] = GENERATE(table<std::string, std::string>(
        {{"quant_method", "gptq"}, {"quant_method", "awq"}, {"fmt", "e5m2"}, {"weight_block_size", "[128]"}}));
    files.config.set("quantization_config." + key, value);
    CHECK_THAT(files.verdict(), says(key) && says(value));
    files.config.set("quantization_config", per_channel_config);
    files.config.set("quantization_config.config_groups.group_0.weights.type", "int");
    CHECK_THAT(files.verdict(), says("only symmetric FP8"));
  }
  SECTION("NVFP4, by its name") {
    files.tensors[delta_net + "out_proj.weight_scale_2"] = files.tensors[scales];
    CHECK_THAT(files.verdict(), says("a scale of NVFP4 weights"));
    for (const char* config :
         {R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})", R"({"quantization": {"quant_algo": "NVFP4"}})",
          R"({"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"})"}) {
      files.config.set("quantization_config", config);
      CHECK_THAT(files.verdict(), says("config.json") && says("NVFP4"));
    }
  }
  SECTION("but not the scales of activations") {
    files.tensors[delta_net + "out_proj.input_scale"] = files.tensors[scales];
    CHECK(files.verdict() == "(accepted)");
  }
}

/// The files that `convert_model` makes of a layer's.
RawTensors converted_to(DType dtype, const Fp8Layer& files, const ScratchFolder& out) {
  files.store();
  launch({}, {}, [&](Rank& rank) {
    convert_model(composite_layer(rank), ModelConfig::read(files.path()), out.path(),
                  {.dtype = dtype, .source = files.path()});
  });
  return read_raw(out.path());
}

TEST_CASE("ModelOpt's FP8 and FP8 without a method are read, and exported in the usual form") {
  const std::string config =
      GENERATE(R"({"quant_method": "modelopt", "quant_algo": "FP8"})", "null",
               R"({"quantization": {"quant_algo": "FP8"}})", R"({"activation_scheme": "static"})");
  Fp8Layer files(false, {whole, whole, "_scale", "F32", 2, config});
  files.tensors["model.language_model.layers.0.linear_attn.out_proj.input_scale"] = {
      "F32", {}, std::vector<std::byte>(4)};
  const ScratchFolder wide, narrow;
  CHECK(differing(converted_to(DType::float32, files, wide), files.twin) == no_names);
  CHECK(differing(dequantized(converted_to(DType::e4m3, files, narrow), 128, 128), files.twin) == no_names);
  CHECK(ModelConfig::read(narrow.path()).get<std::string>("quantization_config.quant_method") == "fp8");
}

TEST_CASE("the names that PyTorch's wrappers leave are read, and exported plain") {
  const auto [before, within] = GENERATE(table<std::string, std::string>(
      {{"_orig_mod.", ""}, {"module.", ""}, {"_orig_mod.module.", "_checkpoint_wrapped_module._orig_mod."}}));
  Fp8Layer files(true);
  for (const auto& [name, tensor] : std::exchange(files.tensors, {})) {
    files.tensors[before + std::string(name).insert(std::strlen("model.layers.0."), within)] = tensor;
  }
  const ScratchFolder out;
  CHECK(differing(converted_to(DType::float32, files, out), files.twin) == no_names);
}

TEST_CASE("an export keeps a config's Infinity, and tells transformers what YaRN's attn_factor means") {
  Fp8Layer files(true);
  files.config =
      ModelConfig::parse(R"({"limit": Infinity, "rope_scaling": {"type": "yarn", "factor": 1, "attn_factor": 2},)" +
                             files.config.json().substr(1),
                         "c");
  const ScratchFolder out;
  converted_to(DType::float32, files, out);
  CHECK_THAT(ModelConfig::read(out.path()).json(), says(R"("limit": Infinity)") && says(R"("attention_factor": 2.0)"));
}

TEST_CASE("a model of one's own joins tensors by its own table") {
  const WeightTable table{.joined = {{"qkv.weight", {"q.weight", "kv.weight"}}}, .unquantized = {"router.weight"}};
  const auto attention = [](Rank& rank) -> ParameterList {
    using Matrix = Parameter<P<"out@tensor in">>;
    return std::vector<NamedParameter>{{"q.weight", Matrix(rank, {6, 8})},
                                       {"kv.weight", Matrix(rank, {2, 8})},
                                       {"router.weight", Matrix(rank, {2, 8})}};
  };
  const ScratchFolder out;
  Rank rank;
  const ParameterList saved = attention(rank), loaded = attention(rank);
  initialize(saved, 1);
  save_model(saved, ModelConfig::parse(R"({"model_type": "mine"})", "mine"), out.path(),
             {.dtype = DType::e4m3, .fp8_block = 4, .table = table});
  const ModelConfig config = ModelConfig::read(out.path());
  CHECK(config.get<std::vector<std::string>>("quantization_config.modules_to_not_convert") ==
        std::vector<std::string>{"router"});
  CHECK(read_raw(out.path()).at("qkv.weight_scale_inv").shape == Dims{2, 2});
  load_weights(loaded, out.path(), config, table);
  for (const auto& [path, weights] : values_in(saved)) {
    CHECK(largest_error(values_in(loaded).at(path), weights) <= largest_magnitude(weights) / 28);
  }

  saved.at("q.weight").assign(full<float, P<"out in">>(rank, {6, 8}, INFINITY));
  CHECK_THAT(refusal([&] { save_model(saved, config, out.path(), {.dtype = DType::e4m3}); }),
             says("'q.weight' has a weight that is not finite"));
}

}  // namespace
}  // namespace tessera::test
