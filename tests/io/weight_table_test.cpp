// Transposed tensors, renamed prefixes and ignored tensors.

#include <numeric>

#include "io/config_text.hpp"
#include "io/refusal.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/io/weights.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::test {
namespace {

using TensorNames = std::vector<std::string>;

const WeightTable transposing_table{.joined = {{"qk.weight", {"q.weight", "k.weight"}}},
                                    .transposed = {"qk.weight"},
                                    .ignored = {"mask"},
                                    .prefixes = {{"body.", {"wrapper.body.", "body.", ""}}}};

/// With 36 and 4 rows of 34, so that the transposition has partial tiles.
ParameterList split_projections(Rank& rank) {
  return std::vector<NamedParameter>{{"body.0.q.weight", Parameter<P<"heads@tensor head_dim in@fsdp">>(
                                                             rank, {4, 9, 34}, {.saved_shape = Dims{36, 34}})},
                                     {"body.0.k.weight", Parameter<P<"out in@tensor">>(rank, {4, 34})}};
}

std::vector<float> rising_floats(std::int64_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

/// A folder whose `qk.weight` holds its own indices, beside a mask.
void write_counting(const ScratchFolder& folder, const std::string& prefix, const Dims& shape = {34, 40}) {
  SafetensorsWriter writer(folder / "model.safetensors",
                           {{prefix + "0.qk.weight", DType::float32, shape}, {prefix + "0.mask", DType::int32, {1}}});
  const std::vector<float> values = rising_floats(34 * 40 + 1);
  writer.append(std::as_bytes(std::span(values)));
  writer.commit();
}

std::vector<float> stored_floats(const ScratchFolder& folder, const std::string& name) {
  const SafetensorsFile file(folder / "model.safetensors");
  std::vector<float> values(element_count(file.at(name).shape));
  file.read(name, std::as_writable_bytes(std::span(values)));
  return values;
}

TEST_CASE("a transposed tensor is read in each rank's part, and written back as it was") {
  const std::string prefix = GENERATE("", "body.", "wrapper.body.");
  const ScratchFolder source, saved, converted;
  write_counting(source, prefix);
  const ModelConfig config = config_of("mine");
  const auto rows = on_first_rank({{"fsdp", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const ParameterList parameters = split_projections(rank);
    const SaveOptions options{.source = source.path(), .table = transposing_table};
    convert_model(parameters, config, converted.path(), options);
    if (!load_weights(parameters, source.path(), config, transposing_table).empty()) return std::vector<float>();
    save_model(parameters, config, saved.path(), options);
    std::vector<float> all;
    for (const NamedParameter& entry : parameters)
      std::ranges::copy(to_vector(entry.parameter.value()), std::back_inserter(all));
    return all;
  });
  std::vector<float> expected;
  for (int out = 0; out < 40; ++out) {
    for (int in = 0; in < 34; ++in) expected.push_back(static_cast<float>(in * 40 + out));
  }
  CHECK(rows == expected);
  for (const ScratchFolder* folder : {&saved, &converted}) {
    CHECK(WeightFolder(folder->path()).names() == TensorNames{prefix + "0.qk.weight"});
    CHECK(stored_floats(*folder, prefix + "0.qk.weight") == rising_floats(34 * 40));
  }
}

TEST_CASE("without a source the first spelling of a prefix is written, and a transposed tensor is never FP8") {
  const ScratchFolder out;
  Rank rank;
  const ParameterList transposed = split_projections(rank);
  std::vector<NamedParameter> all(transposed.begin(), transposed.end());
  all.push_back({"body.0.o.weight", Parameter<P<"out in">>(rank, {4, 4})});
  initialize(all, 1);
  const SaveOptions as_fp8{.dtype = DType::e4m3, .table = transposing_table};
  CHECK_THAT(refusal([&] { save_model(transposed, config_of("mine"), out.path(), as_fp8); }),
             says("never stored as FP8"));
  CHECK(save_model(all, config_of("mine"), out.path(), as_fp8).fp8_tensors == 1);
  const SafetensorsFile file(out / "model.safetensors");
  CHECK(file.at("wrapper.body.0.qk.weight").shape == Dims{34, 40});
  CHECK(file.at("wrapper.body.0.qk.weight").dtype == DType::bfloat16);
}

TEST_CASE("a file or a table that disagrees about a transposed or an ignored tensor is refused") {
  const ScratchFolder folder;
  Rank rank;
  const auto verdict = [&](const WeightTable& table) {
    return refusal([&] { load_weights(split_projections(rank), folder.path(), config_of("mine"), table); });
  };
  write_counting(folder, "", {40, 34});
  CHECK_THAT(verdict(transposing_table), says("has the shape [40, 34]") && says("calls for [34, 40]"));
  write_counting(folder, "");
  WeightTable table = transposing_table;
  table.ignored.clear();
  CHECK_THAT(verdict(table), says("'0.mask' belongs to a layer of the model"));
  table.joined[0].depthwise = true;
  CHECK_THAT(verdict(table), says("[40, 1, 34] is not that of a matrix"));
  table.prefixes[0].in_files.clear();
  CHECK_THAT(verdict(table), says("'body.' has no spelling"));
}

}  // namespace
}  // namespace tessera::test
