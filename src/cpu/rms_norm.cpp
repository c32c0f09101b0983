#include <algorithm>
#include <cmath>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {

void run(const kernels::RmsNorm& kernel, const Context& context) {
  const RowMath& math = row_math();
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  const auto scale_buffer = context.scratch<float>(width);
  const float* scale = read_floats(kernel.scale, 0, width, scale_buffer.get());
  const double per_element = 1 / static_cast<double>(std::max<std::int64_t>(width, 1));
  const ThreadScratch buffers(context, width);
  for_each_item(context, rows, width, [&](std::int64_t row, int thread) {
    const float* x = read_floats(kernel.x, row * width, width, buffers.of(thread));
    // This scales the whole row, so it is rounded only once.
    const auto inverse_rms = static_cast<float>(1 / std::sqrt(math.dot(x, x, width) * per_element + kernel.epsilon));
    kernel.inverse_rms.data<float>()[row] = inverse_rms;
    float* out = place_for_floats(kernel.out, row * width, buffers.of(thread));
    math.normalize(x, inverse_rms, scale, out, width);
    write_floats(kernel.out, row * width, width, out);
  });
}

void run(const kernels::RmsNormGradient& kernel, const Context& context) {
  const RowMath& math = row_math();
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  if (width == 0) return;
  const auto scale_buffer = context.scratch<float>(width);
  const float* scale = read_floats(kernel.scale, 0, width, scale_buffer.get());
  const ThreadScratch buffers(context, 2 * width);

  // Each range of rows has its own term of dscale, and the terms are added in a fixed order.
  const std::int64_t step = std::max<std::int64_t>(items_per_task(width), 16);
  const Dims terms_shape{1, ceil_div(rows, step), width};
  const auto terms = context.scratch<float>(element_count(terms_shape));
  for_each_range(context, rows, step, [&](std::int64_t first, std::int64_t count, int thread) {
    float* buffer = buffers.of(thread);
    float* dscale = terms.get() + first / step * width;
    std::fill_n(dscale, width, 0.0F);
    for (std::int64_t row = first; row < first + count; ++row) {
      const float* x = read_floats(kernel.x, row * width, width, buffer);
      const float* grad = read_floats(kernel.grad, row * width, width, buffer + width);
      float* dx = place_for_floats(kernel.dx, row * width, buffer);
      math.normalize_gradient(x, kernel.inverse_rms.data<float>()[row], scale, grad, dx, dscale, width);
      write_floats(kernel.dx, row * width, width, dx);
    }
  });
  run(kernels::Reduce{Reduction::sum, View::of(terms.get(), DType::float32, terms_shape),
                      kernel.dscale.reshaped({1, width})},
      context);
}

}  // namespace tessera::detail::cpu
