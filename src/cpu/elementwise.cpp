// Kernels that treat each element of contiguous views alike.

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {

void run(const kernels::Unary& kernel, const Context& context) {
  const RowMath& math = row_math();
  transform_floats(context, {&kernel.x}, {&kernel.out},
                   [&](auto in, auto out, std::int64_t count) { math.map(kernel.op, in[0], out[0], count); });
}

void run(const kernels::UnaryGradient& kernel, const Context& context) {
  const RowMath& math = row_math();
  transform_floats(context, {&kernel.x, &kernel.grad}, {&kernel.dx}, [&](auto in, auto out, std::int64_t count) {
    math.map_gradient(kernel.op, in[0], in[1], out[0], count);
  });
}

void run(const kernels::Affine& kernel, const Context& context) {
  const RowMath& math = row_math();
  transform_floats(context, {&kernel.x}, {&kernel.out}, [&](auto in, auto out, std::int64_t count) {
    math.affine(in[0], kernel.factor, kernel.shift, out[0], count);
  });
}

void run(const kernels::SwiGlu& kernel, const Context& context) {
  const RowMath& math = row_math();
  transform_floats(context, {&kernel.gate, &kernel.up}, {&kernel.out},
                   [&](auto in, auto out, std::int64_t count) { math.swiglu(in[0], in[1], out[0], count); });
}

void run(const kernels::SwiGluGradient& kernel, const Context& context) {
  const RowMath& math = row_math();
  transform_floats(
      context, {&kernel.gate, &kernel.up, &kernel.grad}, {&kernel.dgate, &kernel.dup},
      [&](auto in, auto out, std::int64_t count) { math.swiglu_gradient(in[0], in[1], in[2], out[0], out[1], count); });
}

void run(const kernels::AdamW& kernel, const Context& context) {
  AdamWFactors factors = AdamWFactors::of(kernel);
  if (kernel.squared_norm) {
    const float norm = std::sqrt(*kernel.squared_norm->data<float>());
    if (!std::isfinite(norm)) {
      if (kernel.working_copy) run(kernels::Copy{kernel.weights, *kernel.working_copy}, context);
      return;
    }
    factors.grad *= clip_factor(norm, kernel.clip_norm);
  }
  const RowMath& math = row_math();
  for_each_range(context, kernel.weights.size(), task_elements, [&](std::int64_t start, std::int64_t length, int) {
    for_each_chunk(start, length, [&](std::int64_t first, std::int64_t count) {
      float* weights = kernel.weights.data<float>() + first;
      math.adamw(factors, kernel.grad.data<float>() + first, weights, kernel.first_moment.data<float>() + first,
                 kernel.second_moment.data<float>() + first, count);
      if (kernel.working_copy) write_floats(*kernel.working_copy, first, count, weights);
    });
  });
}

}  // namespace tessera::detail::cpu
