// bfloat16 gradients against transformers' float32 ones. The yardstick is the error of transformers' own bfloat16.

#include <cmath>

#include "by_parameter.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

double distance_between(const std::vector<float>& a, const std::vector<float>& b) {
  REQUIRE(a.size() == b.size());
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) squares += std::pow(double{a[i]} - b[i], 2);
  return std::sqrt(squares);
}

/// A case of data/bfloat16. One with experts has its own tokens, whose routing rounding cannot flip.
class Bfloat16Case {
 public:
  explicit Bfloat16Case(const std::string& name) : golden_(name) {
    const std::filesystem::path folder = "data/bfloat16/" + name;
    const SafetensorsFile file(folder / "expected.safetensors");
    const bool own_tokens = exists(folder / "tokens.npy");
    const std::int64_t vocabulary = ModelRegistry().describe(golden_.config).vocab_size;
    batch =
        (own_tokens ? TokenData::open(folder / "tokens.npy", {.vocabulary = vocabulary}) : golden_.data).batch(0, 8);
    exact_ = by_parameter(golden_, own_tokens ? file : golden_.tensors, "grad.");
    noise_ = by_parameter(golden_, file, "noise.");
  }

  Tensors gradients(const Mesh& mesh, const DecoderOptions& options = {}, DType compute = DType::bfloat16) const {
    return on_first_rank(mesh, [&](Rank& rank) {
      const auto model = load_model(rank, golden_.folder, {.compute = compute, .decoder = options});
      accumulate_gradients(*model, batch);
      Tensors found;
      for (const NamedParameter& entry : ParameterList(*model)) {
        if (entry.parameter.trainable()) found[entry.path] = to_vector(entry.parameter.gradient());
      }
      return found;
    });
  }

  /// For each parameter, its error over the bound. That is twice transformers' error, and for few elements more: the
  /// length of n random errors varies by 1 / sqrt(2 n) of itself, of which about three times are allowed.
  std::map<std::string, double> shares_of_bound(const Tensors& found) const {
    REQUIRE(found.size() == exact_.size());
    std::map<std::string, double> shares;
    for (const auto& [path, gradient] : found) {
      const double typical = distance_between(noise_.at(path), std::vector<float>(gradient.size()));
      const double bound = 2 * typical * (1 + 2 / std::sqrt(static_cast<double>(gradient.size())));
      shares[path] = distance_between(gradient, exact_.at(path)) / bound;
    }
    return shares;
  }

  /// The fraction of the parameters whose error is above that share of the bound.
  double fraction_above(double share, const Tensors& found) const {
    const auto above =
        std::ranges::count_if(shares_of_bound(found), [&](const auto& each) { return each.second > share; });
    return static_cast<double>(above) / static_cast<double>(found.size());
  }

  TokenBatch batch;

 private:
  GoldenCase golden_;
  Tensors exact_, noise_;
};

}  // namespace

TEST_CASE("Every bfloat16 gradient is within twice the error of transformers' own bfloat16") {
  // Each rank keeps at least 128 tokens, so that it runs the kernels of a real step and not those of decoding.
  const auto [name, sharded] = GENERATE(table<const char*, const char*>({{"llama", "fsdp=2,tensor=2"},
                                                                         {"qwen3", "context=2,tensor=2"},
                                                                         {"qwen3_5", "context=2,tensor=2"},
                                                                         {"deepseek_v3_plain", "expert=2,tensor=2"},
                                                                         {"qwen3_5_moe", "data=2,expert=2"}}));
  const Bfloat16Case reference(name);
  for (const char* mesh : {"data=1", sharded}) {
    const Tensors found = reference.gradients(Mesh::parse(mesh));
    for (const auto& [path, share_of_bound] : reference.shares_of_bound(found)) {
      CAPTURE(name, mesh, path);
      CHECK(share_of_bound <= 1);
    }
    CHECK(reference.fraction_above(0.05, found) > 0.5);  // It did run in bfloat16.
  }
}

TEST_CASE("The bound on bfloat16 gradients refuses fp8 products, a lost row and a wrong factor") {
  const char* name = GENERATE("qwen3", "deepseek_v3_plain", "qwen3_5_moe");
  CAPTURE(name);
  Bfloat16Case reference(name);
  const Tensors in_float32 = reference.gradients({}, {}, DType::float32);
  CHECK(reference.fraction_above(0.01, in_float32) == 0);
  CHECK(reference.fraction_above(1, reference.gradients({}, {.recipe = Recipe::fp8_full()})) > 0.9);

  Tensors too_large = in_float32;
  for (auto& [path, gradient] : too_large) {
    for (float& value : gradient) value *= 1.125F;
  }
  CHECK(reference.fraction_above(1, too_large) > 0.9);

  std::fill_n(reference.batch.targets.begin(), reference.batch.length, ignored_target);
  CHECK(reference.fraction_above(1, reference.gradients({})) > 0.9);
}
