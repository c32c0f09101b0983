// Softmax over short rows, such as a router's, and plain division by a row's sum.

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {

void run(const kernels::Proportions& kernel, const Context& context) {
  const std::int64_t width = kernel.x.shape[1];
  const Floats x = kernel.x, out = kernel.out, totals = kernel.totals;
  const bool softmax = kernel.softmax;
  const float epsilon = kernel.epsilon, factor = kernel.factor;
  for_each_team(context, kernel.x.shape[0], width, [=] __device__(std::int64_t row, const Team& team) {
    const auto given = [&](std::int64_t column, int count) { return x.load(row * width + column, count); };
    const float largest = softmax ? team.max(width, -infinity, given) : 0;
    const auto terms = [&](std::int64_t column, int count) {
      return each(given(column, count), [&](float value) { return softmax ? expf(value - largest) : value; });
    };
    const float total = static_cast<float>(team.sum(width, terms)) + epsilon;
    if (team.member == 0) totals[row] = total;
    team.for_each_pack(width, [&](std::int64_t column, int count) {
      out.store(row * width + column, count,
                each(terms(column, count), [&](float term) { return term / total * factor; }));
    });
  });
}

void run(const kernels::ProportionsGradient& kernel, const Context& context) {
  const std::int64_t width = kernel.dx.shape[1];
  const Floats out = kernel.forward.out, totals = kernel.forward.totals, grad = kernel.grad, dx = kernel.dx;
  const bool softmax = kernel.forward.softmax;
  const float factor = kernel.forward.factor;
  for_each_team(context, kernel.dx.shape[0], width, [=] __device__(std::int64_t row, const Team& team) {
    const auto dot = static_cast<float>(team.sum(width, [&](std::int64_t column, int count) {
      const Pack g = grad.load(row * width + column, count), y = out.load(row * width + column, count);
      return tabulate([&](int i) { return g[i] * y[i]; });
    }));
    const float total = totals[row];
    team.for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack g = grad.load(row * width + column, count), y = out.load(row * width + column, count);
      dx.store(row * width + column, count,
               tabulate([&](int i) { return softmax ? (g[i] - dot) * y[i] : (g[i] * factor - dot) / total; }));
    });
  });
}

}  // namespace tessera::detail::cuda
