// LayerNorm is RMSNorm of the centred row. Centring first keeps the variance accurate under a large mean.

#include <algorithm>
#include <cmath>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {

void run(const kernels::LayerNorm& kernel, const Context& context) {
  const RowMath& math = row_math();
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  const auto widened = context.scratch<float>(2 * width);
  const float* scale = read_floats(kernel.scale, 0, width, widened.get());
  const float* bias = kernel.bias ? read_floats(*kernel.bias, 0, width, widened.get() + width) : nullptr;
  const double per_element = 1 / static_cast<double>(std::max<std::int64_t>(width, 1));
  const ThreadScratch buffers(context, width);
  for_each_item(context, rows, width, [&](std::int64_t row, int thread) {
    float* centred = buffers.of(thread);
    const float* x = read_floats(kernel.x, row * width, width, centred);
    const auto mean = static_cast<float>(math.sum(x, width) * per_element);
    math.affine(x, 1, -mean, centred, width);
    const auto variance = static_cast<float>(math.dot(centred, centred, width) * per_element);
    const float inverse_std = 1 / std::sqrt(variance + kernel.epsilon);
    kernel.mean.data<float>()[row] = mean;
    kernel.inverse_std.data<float>()[row] = inverse_std;
    float* out = place_for_floats(kernel.out, row * width, centred);
    math.normalize(centred, inverse_std, scale, out, width);
    if (bias != nullptr) math.zip(kernels::BinaryOp::add, out, bias, out, width);
    write_floats(kernel.out, row * width, width, out);
  });
}

void run(const kernels::LayerNormGradient& kernel, const Context& context) {
  const RowMath& math = row_math();
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  if (width == 0) return;
  const auto widened = context.scratch<float>(width);
  const float* scale = read_floats(kernel.scale, 0, width, widened.get());
  const ThreadScratch buffers(context, 2 * width);

  // Each range of rows has its own term of dscale, and the terms are added in a fixed order.
  const std::int64_t step = std::max<std::int64_t>(items_per_task(width), 16);
  const Dims terms_shape{1, ceil_div(rows, step), width};
  const auto terms = context.scratch<float>(element_count(terms_shape));
  for_each_range(context, rows, step, [&](std::int64_t first, std::int64_t count, int thread) {
    float* centred = buffers.of(thread);
    float* dscale = terms.get() + first / step * width;
    std::fill_n(dscale, width, 0.0F);
    for (std::int64_t row = first; row < first + count; ++row) {
      const float* x = read_floats(kernel.x, row * width, width, centred);
      const float* grad = read_floats(kernel.grad, row * width, width, centred + width);
      math.affine(x, 1, -kernel.mean.data<float>()[row], centred, width);
      float* dx = place_for_floats(kernel.dx, row * width, centred);
      math.normalize_gradient(centred, kernel.inverse_std.data<float>()[row], scale, grad, dx, dscale, width);
      math.affine(dx, 1, static_cast<float>(-math.sum(dx, width) / static_cast<double>(width)), dx, width);
      write_floats(kernel.dx, row * width, width, dx);
    }
  });
  run(kernels::Reduce{Reduction::sum, View::of(terms.get(), DType::float32, terms_shape),
                      kernel.dscale.reshaped({1, width})},
      context);
}

}  // namespace tessera::detail::cpu
