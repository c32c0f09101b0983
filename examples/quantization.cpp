// One model of your own, quantized in three ways that give the same bits.

#include <cstdio>
#include <exception>
#include <tessera/tessera.hpp>

using namespace tessera;

using Rows = ShardedTensor<float, P<"batch@data embed">>;

struct Mlp {
  Parameter<P<"mlp embed@data">> up;
  Parameter<P<"embed@data mlp">> down;

  explicit Mlp(Rank& rank, const Recipe& recipe = {})
      : up(rank, {256, 64}, {.recipe = recipe}), down(rank, {64, 256}, {.recipe = recipe}) {}

  void visit(ParameterVisitor& visitor) const {
    visitor("up", up);
    visitor("down", down);
  }

  // Without an argument, each product follows its weight's recipe. The weights are gathered as codes.
  Rows operator()(const Rows& x, const std::optional<Recipe>& recipe) const {
    const auto hidden = einsum<"batch mlp">(x, up.as<P<"mlp embed | reduced(data)">>(), recipe);
    return einsum<"batch embed">(silu(hidden), down.as<P<"embed mlp | reduced(data)">>(), recipe);
  }
};

/// Teaches the model to return its input, and gives the last loss.
float train(const Mlp& model, const std::optional<Recipe>& recipe = {}) {
  initialize(model, /*seed=*/1);
  AdamW optimizer(model);
  float last = 0;
  for (std::uint64_t step = 0; step < 20; ++step) {
    const Rows x = random_normal<float, Rows::spec>(model.up.rank(), {32, 64}, step);
    const auto error = model(x, recipe) - x;
    const auto loss = mean<"batch embed">(error * error);
    backward(loss);
    optimizer.step(1e-2);
    last = item(loss);
  }
  return last;
}

int main() try {
  launch({{"data", 2}}, [](Rank& rank) {
    const Recipe recipe = Recipe::fp8_block();
    const float when_built = train(Mlp(rank, recipe));

    const Mlp existing(rank);
    quantize(existing, {{.module_path = "up|down", .recipe = recipe}});
    const float by_rules = train(existing);

    const float by_argument = train(Mlp(rank), recipe);

    const float unquantized = train(Mlp(rank));
    if (!rank.is_first()) return;
    const bool same = when_built == by_rules && by_rules == by_argument && by_argument != unquantized;
    std::printf("%s", to_string(quantization_report(existing)).c_str());
    std::printf("%.6f in float32; %.6f, %.6f and %.6f %s\n", unquantized, when_built, by_rules, by_argument,
                same ? "agree" : "differ");
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
