// Every case that Qwix recorded.

#include "quant/passes.hpp"
#include "support/reference_files.hpp"
#include "tessera/quant/quantized_tensor.hpp"

namespace tessera::test {
namespace {

struct QwixCase {
  std::string name;  ///< "problem.recipe"
  Problem problem;
  Recipe recipe;
};

Recipe qwix_recipe(const Json& settings) {
  const auto quantizer = [&](const std::string& prefix, bool tiled) {
    const std::string& type = at(settings, prefix + "_type").text;
    return Quantizer{type == "int8"   ? DType::int8
                     : type == "e5m2" ? DType::e5m2
                                      : DType::e4m3,
                     tiled ? Granularity::tile : Granularity::channel,
                     Calibration::parse(at(settings, prefix + "_calibration").text)};
  };
  const bool again = at(settings, "requantize").text == "true";
  const Quantizer operand = quantizer("operand", at(settings, "tile").kind != Json::Kind::null);
  return {.name = "qwix",
          .activations = operand,
          .weights = operand,
          .gradients = quantizer("grad", again),
          .residuals = again ? Residuals::requantized : Residuals::codes};
}

std::vector<QwixCase> qwix_cases(const SafetensorsFile& file) {
  const Json index = Json::read("data/quant.json");
  std::vector<QwixCase> cases;
  for (const Json& entry : at(index, "cases").items) {
    const std::string& name = at(entry, "problem").text;
    const auto extent = [&](const char* dim) { return std::stoll(at(entry, dim).text); };
    Problem problem{extent("m"),
                    extent("k"),
                    extent("n"),
                    read_floats(file, name + ".lhs"),
                    read_floats(file, name + ".rhs"),
                    read_floats(file, name + ".grad")};
    for (const Json& size : at(entry, "group_sizes").items) problem.sizes.push_back(std::stoi(size.text));
    Recipe recipe = qwix_recipe(at(at(index, "recipes"), at(entry, "recipe").text));
    recipe.gradient_mask = problem.sizes.empty();  // MaxText's grouped kernel has none.
    cases.push_back({name + '.' + at(entry, "recipe").text, problem, recipe});
  }
  REQUIRE(cases.size() == 60);
  return cases;
}

struct Recorded {
  std::vector<std::uint8_t> codes;
  Floats scales;
};

/// A matrix quantized for a product that sums over its columns, or else over its rows.
Recorded quantized_along(Rank& rank, const Floats& values, std::int64_t columns, bool sums_columns,
                         const Quantizer& how) {
  const auto x =
      distribute<P<"r@data c@tensor">>(rank, {uneven(std::ssize(values) / columns), uneven(columns)}, values);
  const auto with = [&]<class Per>(Per /*granularity*/) {
    const auto codes = quantize<Per>(x, how.type, how.calibration);
    return Recorded{to_bytes(codes), to_vector(codes.scales())};
  };
  if (how.calibration.is_static()) return with(PerTensor());
  if (how.granularity == Granularity::tile) return sums_columns ? with(PerTile<"c">()) : with(PerTile<"r">());
  return sums_columns ? with(PerChannel<"r">()) : with(PerChannel<"c">());
}

/// Each array that Qwix quantized, by its name.
std::map<std::string, Recorded> all_codes(Rank& rank, const Problem& problem, const Recipe& recipe) {
  std::map<std::string, Recorded> all;
  const Floats lhs_scales =
      (all["lhs"] = quantized_along(rank, problem.lhs, problem.k, true, recipe.activations)).scales;
  const Floats rhs_scales = (all["rhs"] = quantized_along(rank, problem.rhs, problem.n, false, recipe.weights)).scales;
  Floats for_lhs = problem.grad, for_rhs = problem.grad;
  for (std::size_t i = 0; recipe.reuses_codes(recipe.weights) && i < problem.grad.size(); ++i) {
    for_lhs[i] *= rhs_scales[i % problem.n % rhs_scales.size()];
    for_rhs[i] *= lhs_scales[i / problem.n % lhs_scales.size()];
  }
  all["dlhs_grad"] = quantized_along(rank, for_lhs, problem.n, true, recipe.gradients);
  all["drhs_grad"] = quantized_along(rank, for_rhs, problem.n, false, recipe.gradients);
  if (recipe.residuals != Residuals::requantized) return all;
  all["dlhs_rhs"] = quantized_along(rank, problem.rhs, problem.n, true, recipe.weights);
  all["drhs_lhs"] = quantized_along(rank, problem.lhs, problem.k, false, recipe.activations);
  return all;
}

}  // namespace

TEST_CASE("Codes and scales are Qwix's, bit for bit, on any mesh") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "data=3,tensor=2"));
  const SafetensorsFile file("data/quant.safetensors");
  for (const QwixCase& entry : qwix_cases(file)) {
    for (const auto& [array, actual] :
         on_first_rank(mesh, [&](Rank& rank) { return all_codes(rank, entry.problem, entry.recipe); })) {
      const std::string name = entry.name + '.' + array;
      INFO(name << " on " << to_string(mesh));
      std::vector<std::uint8_t> codes(file.at(name + "_codes").bytes);
      file.read(name + "_codes", std::as_writable_bytes(std::span(codes)));
      CHECK(actual.codes == codes);
      CHECK(actual.scales == read_floats(file, name + "_scale"));
    }
  }
}

TEST_CASE("The three products are Qwix's on any mesh") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "data=3,fsdp=2,tensor=2"));
  const SafetensorsFile file("data/quant.safetensors");
  for (const QwixCase& entry : qwix_cases(file)) {
    INFO(entry.name << " on " << to_string(mesh));
    const Passes expected{read_floats(file, entry.name + ".out"), read_floats(file, entry.name + ".dlhs"),
                          read_floats(file, entry.name + ".drhs")};
    for (const Way way :
         entry.problem.sizes.empty() ? std::vector<Way>{with_tensor, with_parameter} : std::vector<Way>{with_groups}) {
      check_passes(on_first_rank(mesh, [&](Rank& rank) { return way(rank, entry.problem, entry.recipe); }), expected,
                   entry.problem);
    }
  }
}

}  // namespace tessera::test
