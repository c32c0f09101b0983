// The parts of examples/custom_moe that stand without its model.

#include <cmath>

#include "custom_moe/operation.hpp"
#include "custom_moe/optimizer.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera::test {
namespace {

using Floats = std::vector<float>;

TEST_CASE("GeGlu's values are the formula's, and its gradients are the formula's slopes") {
  const Floats gates{-4, -1.5F, -0.75F, -0.1F, 0, 0.3F, 1, 5}, ups{1, -2, 0.5F, 3, -1, 0, 2, -0.25F};
  const Floats seeds{2, 1, -1, 0.5F, 3, 1, -2, 1};
  const auto formula = [](double gate, double up) { return gate * (1 + std::erf(gate / std::sqrt(2.0))) / 2 * up; };
  Floats values, gate_slopes, up_slopes;
  for (std::size_t i = 0; i < gates.size(); ++i) {
    const double gate = gates[i], up = ups[i], h = 1e-5;
    values.push_back(static_cast<float>(formula(gate, up)));
    gate_slopes.push_back(static_cast<float>(seeds[i] * (formula(gate + h, up) - formula(gate - h, up)) / (2 * h)));
    up_slopes.push_back(static_cast<float>(seeds[i] * (formula(gate, up + h) - formula(gate, up - h)) / (2 * h)));
  }

  const auto found = on_first_rank({{"data", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const auto spread = [&rank](const Floats& all) { return distribute<P<"a@data b@tensor">>(rank, {2, 4}, all); };
    const auto gate = track(spread(gates)), up = track(spread(ups));
    const auto y = apply_elementwise(custom_moe::GeGlu{}, gate, up);
    const Gradients gradients = backward(y, spread(seeds));
    return std::vector{to_vector(y), to_vector(gradients[gate]), to_vector(gradients[up])};
  });
  CHECK(largest_error(found[0], values) < 2e-6);
  CHECK(largest_error(found[1], gate_slopes) < 2e-6);
  CHECK(largest_error(found[2], up_slopes) < 2e-6);
}

TEST_CASE("Lion takes the steps that its rule gives by hand") {
  // In the second step the momentum, 0.01 of the first gradient, outweighs the new one only for the first weight.
  const std::vector<Floats> gradients{{1, -1, 0, 1}, {-0.05F, 0.5F, 0, 1}};
  const Floats found = on_first_rank({{"data", 2}}, [&](Rank& rank) {
    using Matrix = P<"a b">;
    const Parameter<Matrix> weights(rank, {2, 2});
    weights.assign(full<float, Matrix>(rank, {2, 2}, 1));
    custom_moe::Lion lion(std::vector<NamedParameter>{{"w", weights}}, {.clip_norm = 0, .zero1 = true});
    for (const Floats& gradient : gradients) {
      backward(materialize<float>(weights.as<Matrix>()), distribute<Matrix>(rank, {2, 2}, gradient));
      lion.step(0.1);
    }
    return to_vector(weights.value());
  });
  const auto after = [](float first, float second) { return 0.97F * (0.97F - 0.1F * first) - 0.1F * second; };
  CHECK(largest_error(found, {after(1, 1), after(-1, 1), after(0, 0), after(1, 1)}) < 1e-6);
}

}  // namespace
}  // namespace tessera::test
