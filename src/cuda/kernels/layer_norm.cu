// LayerNorm is RMSNorm of the centred row. Centring first keeps the variance accurate under a large mean.

#include "cuda/kernels/reduce.cuh"

namespace tessera::detail::cuda {

void run(const kernels::LayerNorm& kernel, const Context& context) {
  const std::int64_t width = kernel.x.shape[1];
  const bool has_bias = kernel.bias.has_value();
  const Reals x = kernel.x, scale = kernel.scale, bias = kernel.bias.value_or(kernel.scale), out = kernel.out;
  const Floats means = kernel.mean, inverse_std = kernel.inverse_std;
  const double per_element = 1 / static_cast<double>(std::max<std::int64_t>(width, 1));
  const float epsilon = kernel.epsilon;
  for_each_team(context, kernel.x.shape[0], width, [=] __device__(std::int64_t row, const Team& team) {
    const auto values = [&](std::int64_t column, int count) { return x.load(row * width + column, count); };
    const auto mean = static_cast<float>(team.sum(width, values) * per_element);
    const double squares = team.sum(width, [&](std::int64_t column, int count) {
      return each(values(column, count), [&](float value) { return (value - mean) * (value - mean); });
    });
    const float factor = 1 / sqrtf(static_cast<float>(squares * per_element) + epsilon);
    if (team.member == 0) {
      means[row] = mean;
      inverse_std[row] = factor;
    }
    team.for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack in = values(column, count), scales = scale.load(column, count);
      const Pack shifts = has_bias ? bias.load(column, count) : splat(0);
      out.store(row * width + column, count,
                tabulate([&](int i) { return (in[i] - mean) * factor * scales[i] + shifts[i]; }));
    });
  });
}

void run(const kernels::LayerNormGradient& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  if (width == 0) return;
  const Reals x = kernel.x, scale = kernel.scale, grad = kernel.grad, dx = kernel.dx;
  const Floats means = kernel.mean, inverse_std = kernel.inverse_std;
  const auto dscale_term = [=] __device__(std::int64_t, std::int64_t row, std::int64_t column, int count) {
    const Pack values = x.load(row * width + column, count), g = grad.load(row * width + column, count);
    const float mean = means[row], factor = inverse_std[row];
    return tabulate([&](int i) { return g[i] * ((values[i] - mean) * factor); });
  };
  reduce_down(context, {1, rows, width, rows}, Reduction::sum, dscale_term, kernel.dscale);

  const double per_element = 1 / static_cast<double>(width);
  for_each_team(context, rows, width, [=] __device__(std::int64_t row, const Team& team) {
    const float mean = means[row], factor = inverse_std[row];
    const auto normalized = [&](std::int64_t column, int count) {
      return each(x.load(row * width + column, count), [&](float value) { return (value - mean) * factor; });
    };
    const auto scaled_grad = [&](std::int64_t column, int count) {
      const Pack g = grad.load(row * width + column, count), scales = scale.load(column, count);
      return tabulate([&](int i) { return g[i] * scales[i]; });
    };
    const double alignment = team.sum(width, [&](std::int64_t column, int count) {
      const Pack g = scaled_grad(column, count), unit = normalized(column, count);
      return tabulate([&](int i) { return g[i] * unit[i]; });
    });
    const auto along_x = static_cast<float>(alignment * per_element);
    const auto mean_grad = static_cast<float>(team.sum(width, scaled_grad) * per_element);
    team.for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack g = scaled_grad(column, count), unit = normalized(column, count);
      dx.store(row * width + column, count,
               tabulate([&](int i) { return fmaf(-unit[i], along_x, g[i] - mean_grad) * factor; }));
    });
  });
}

}  // namespace tessera::detail::cuda
