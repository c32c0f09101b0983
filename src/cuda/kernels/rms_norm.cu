#include "cuda/kernels/reduce.cuh"

namespace tessera::detail::cuda {

void run(const kernels::RmsNorm& kernel, const Context& context) {
  const std::int64_t width = kernel.x.shape[1];
  const Reals x = kernel.x, scale = kernel.scale, out = kernel.out;
  const Floats inverse_rms = kernel.inverse_rms;
  const double per_element = 1 / static_cast<double>(std::max<std::int64_t>(width, 1));
  const float epsilon = kernel.epsilon;
  for_each_team(context, kernel.x.shape[0], width, [=] __device__(std::int64_t row, const Team& team) {
    const double squares = team.sum(width, [&](std::int64_t column, int count) {
      return each(x.load(row * width + column, count), [](float value) { return value * value; });
    });
    const float factor = 1 / sqrtf(static_cast<float>(squares * per_element) + epsilon);
    if (team.member == 0) inverse_rms[row] = factor;
    team.for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack values = x.load(row * width + column, count), scales = scale.load(column, count);
      out.store(row * width + column, count, tabulate([&](int i) { return values[i] * factor * scales[i]; }));
    });
  });
}

void run(const kernels::RmsNormGradient& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  if (width == 0) return;
  const Reals x = kernel.x, scale = kernel.scale, grad = kernel.grad, dx = kernel.dx;
  const Floats inverse_rms = kernel.inverse_rms;
  const auto dscale_term = [=] __device__(std::int64_t, std::int64_t row, std::int64_t column, int count) {
    const Pack values = x.load(row * width + column, count), g = grad.load(row * width + column, count);
    const float factor = inverse_rms[row];
    return tabulate([&](int i) { return g[i] * (values[i] * factor); });
  };
  reduce_down(context, {1, rows, width, rows}, Reduction::sum, dscale_term, kernel.dscale);

  const double per_element = 1 / static_cast<double>(width);
  for_each_team(context, rows, width, [=] __device__(std::int64_t row, const Team& team) {
    const auto scaled_grad = [&](std::int64_t column, int count) {
      const Pack g = grad.load(row * width + column, count), scales = scale.load(column, count);
      return tabulate([&](int i) { return g[i] * scales[i]; });
    };
    const double alignment = team.sum(width, [&](std::int64_t column, int count) {
      const Pack g = scaled_grad(column, count), values = x.load(row * width + column, count);
      return tabulate([&](int i) { return g[i] * values[i]; });
    });
    const float factor = inverse_rms[row];
    const auto along_x = static_cast<float>(alignment * factor * per_element);
    team.for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack g = scaled_grad(column, count), values = x.load(row * width + column, count);
      dx.store(row * width + column, count,
               tabulate([&](int i) { return fmaf(-values[i] * factor, along_x, g[i]) * factor; }));
    });
  });
}

}  // namespace tessera::detail::cuda
