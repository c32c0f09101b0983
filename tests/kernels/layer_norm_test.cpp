#include <cmath>
#include <numeric>
#include <optional>

#include "kernels/trial.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

constexpr float layer_norm_epsilon = 0.015625F;

/// Without a bias. The magnitudes allow for the rounding of the mean.
Expected layer_norm_twin(const Values& x, const Values& scale) {
  const std::int64_t width = std::ssize(scale);
  Expected out(std::ssize(x));
  for (std::int64_t first = 0; first < std::ssize(x); first += width) {
    const double mean = std::accumulate(&x[first], &x[first] + width, 0.0) / static_cast<double>(width);
    double variance = 0;
    for (std::int64_t i = first; i < first + width; ++i)
      variance += std::pow(x[i] - mean, 2) / static_cast<double>(width);
    for (std::int64_t i = 0; i < width; ++i) {
      const double factor = scale[i] / std::sqrt(variance + layer_norm_epsilon);
      out.add(first + i, (x[first + i] - mean) * factor,
              (std::abs(x[first + i]) + std::abs(mean) + 1) * std::abs(factor));
    }
  }
  return out;
}

TEST_CASE("LayerNorm centres and scales each row, under a large mean too") {
  const std::vector<Dims> shapes{{0, 5}, {3, 0}, {2, 1}, {5, 37}, {300, 130}, {3, 4100}};
  run_trials(24, [&](Trial& trial) {
    const Dims shape = shapes[trial.index % shapes.size()];
    const double centre = trial.one_of({0.0, 1000.0});
    const Input x = trial.input(trial.uniform(element_count(shape), centre - 9, centre + 9), shape, trial.real_type());
    const Input scale = trial.random({shape[1]}, trial.real_type()), bias = trial.random({shape[1]}, trial.real_type());
    const bool biased = trial.flip();
    const Array out = trial.output(shape, trial.real_type());
    const Array mean = trial.output({shape[0]}, f32), inverse_std = trial.output({shape[0]}, f32);
    trial.device.run(kernels::LayerNorm{x.view(), scale.view(), biased ? std::optional(bias.view()) : std::nullopt,
                                        out.view(), mean.view(), inverse_std.view(), layer_norm_epsilon});
    Expected expected = layer_norm_twin(x.values, scale.values);
    for (std::int64_t i = 0; biased && i < x.size(); ++i) expected.add(i, bias[i % shape[1]]);
    trial.expect(out, expected, 8);
  });
}

TEST_CASE("LayerNormGradient is the derivative of LayerNorm") {
  const std::vector<Dims> shapes{{0, 5}, {3, 0}, {2, 1}, {3, 37}, {40, 5}};
  run_trials(10, [&](Trial& trial) {
    const Dims shape = shapes[trial.index % shapes.size()];
    const Input x = trial.random(shape, trial.real_type()), grad = trial.random(shape, trial.real_type());
    const Input scale = trial.random({shape[1]}, trial.real_type());
    const Array dx = trial.output(shape, trial.real_type()), dscale = trial.output({shape[1]}, f32);
    const Array mean = trial.output({shape[0]}, f32), inverse_std = trial.output({shape[0]}, f32);
    trial.device.run(
        kernels::LayerNorm{x.view(), scale.view(), {}, dx.view(), mean.view(), inverse_std.view(), layer_norm_epsilon});
    trial.device.run(kernels::LayerNormGradient{x.view(), scale.view(), mean.view(), inverse_std.view(), grad.view(),
                                                dx.view(), dscale.view()});
    const auto of_x = [&](const Values& moved) { return layer_norm_twin(moved, scale.values).values; };
    const auto of_scale = [&](const Values& moved) { return layer_norm_twin(x.values, moved).values; };
    trial.expect(dx, numerical_gradient(of_x, x.values, grad.values), 16);
    trial.expect(dscale, numerical_gradient(of_scale, scale.values, grad.values), 16);
  });
}

}  // namespace
}  // namespace tessera::test
