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

}  // namespace tessera::detail::cpu
