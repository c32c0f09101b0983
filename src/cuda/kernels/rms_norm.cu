#include "cuda/kernels/loops.cuh"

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

// A team takes a run of rows, and keeps their terms of dscale in a line of `partial`, which stays in the caches.
void run(const kernels::RmsNormGradient& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  if (width == 0) return;
  constexpr std::int64_t most_partial_sums = 1 << 21;
  const std::int64_t height = std::max<std::int64_t>(4, ceil_div(rows * width, most_partial_sums));
  const std::int64_t lines = ceil_div(rows, height);
  const Array room = context.device.empty(DType::float32, {lines, width});
  const Reals x = kernel.x, scale = kernel.scale, grad = kernel.grad, dx = kernel.dx;
  const Floats inverse_rms = kernel.inverse_rms, partial = room.view(), dscale = kernel.dscale;
  const double per_element = 1 / static_cast<double>(width);
  for_each_team(context, lines, width, [=] __device__(std::int64_t line, const Team& team) {
    for (std::int64_t row = line * height; row < std::min(rows, (line + 1) * height); ++row) {
      const double alignment = team.sum(width, [&](std::int64_t column, int count) {
        const Pack g = grad.load(row * width + column, count), values = x.load(row * width + column, count);
        const Pack scales = scale.load(column, count);
        return tabulate([&](int i) { return g[i] * scales[i] * values[i]; });
      });
      const float factor = inverse_rms[row];
      const auto along_x = static_cast<float>(alignment * factor * per_element);
      team.for_each_pack(width, [&](std::int64_t column, int count) {
        const Pack g = grad.load(row * width + column, count), scales = scale.load(column, count);
        const Pack units = each(x.load(row * width + column, count), [=](float value) { return value * factor; });
        const Pack before = row > line * height ? partial.load(line * width + column, count) : Pack{};
        partial.store(line * width + column, count, tabulate([&](int i) { return fmaf(g[i], units[i], before[i]); }));
        dx.store(row * width + column, count,
                 tabulate([&](int i) { return fmaf(-units[i], along_x, g[i] * scales[i]) * factor; }));
      });
    }
  });
  for_each_team(context, ceil_div(width, pack_size), lines * pack_size,
                [=] __device__(std::int64_t pack, const Team& team) {
                  const std::int64_t column = pack * pack_size;
                  const int count = pack_count(column, width);
                  Pack sums{};
                  for (std::int64_t line = team.member; line < lines; line += team.size) {
                    const Pack terms = partial.load(line * width + column, count);
                    sums = tabulate([&](int i) { return sums[i] + terms[i]; });
                  }
                  sums = each(sums, [&](float sum) { return team.reduce(sum, Plus()); });
                  if (team.member == 0) dscale.store(column, count, sums);
                });
}

}  // namespace tessera::detail::cuda
