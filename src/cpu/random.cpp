// Counter-based random values: SplitMix64 at each element's position in a larger array.

#include <algorithm>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"
#include "runtime/dropout_draw.hpp"
#include "runtime/hash.hpp"

namespace tessera::detail::cpu {
namespace {

/// The row-major position in the larger array of element `index` of `out`.
template <class Kernel>
std::uint64_t position_in_whole(const Kernel& kernel, std::int64_t index) {
  std::uint64_t position = 0;
  std::uint64_t stride = 1;
  for (std::size_t dim = kernel.whole.size(); dim-- > 0;) {
    position += (kernel.origin[dim] + index % kernel.out.shape[dim]) * stride;
    index /= kernel.out.shape[dim];
    stride *= kernel.whole[dim];
  }
  return position;
}

/// How many elements of `out` at a time are neighbours in the larger array too.
template <class Kernel>
std::int64_t run_length(const Kernel& kernel) {
  std::int64_t length = 1;
  for (std::size_t dim = kernel.whole.size(); dim-- > 0;) {
    length *= kernel.out.shape[dim];
    if (kernel.out.shape[dim] != kernel.whole[dim]) break;
  }
  return length;
}

/// Calls `body(i, position)` for the `count` elements of `out` from `first`, where `i` counts from 0.
template <class Kernel, class Body>
void for_each_position(const Kernel& kernel, std::int64_t first, std::int64_t count, const Body& body) {
  const std::int64_t length = run_length(kernel);
  for (std::int64_t i = 0; i < count;) {
    std::uint64_t position = position_in_whole(kernel, first + i);
    for (const std::int64_t end = std::min(count, i + length - (first + i) % length); i < end; ++i) body(i, position++);
  }
}

}  // namespace

void run(const kernels::RandomNormal& kernel, const Context& context) {
  const RowMath& math = row_math();
  const std::uint64_t stream = hash_step(kernel.seed, 0);  // Related seeds must not give overlapping streams.
  for_each_range(context, kernel.out.size(), task_elements, [&](std::int64_t start, std::int64_t total, int) {
    Chunk for_radius, for_angle;
    for_each_chunk(start, total, [&](std::int64_t first, std::int64_t count) {
      for_each_position(kernel, first, count, [&](std::int64_t i, std::uint64_t position) {
        const std::uint64_t bits = hash_step(stream, position);
        for_radius[i] = positive_fraction(static_cast<std::uint32_t>(bits >> 32));
        for_angle[i] = positive_fraction(static_cast<std::uint32_t>(bits));
      });
      float* out = place_for_floats(kernel.out, first, for_radius.data());
      math.box_muller(for_radius.data(), for_angle.data(), kernel.deviation, out, count);
      write_floats(kernel.out, first, count, out);
    });
  });
}

void run(const kernels::Dropout& kernel, const Context& context) {
  const RowMath& math = row_math();
  const DropoutDraw draw = DropoutDraw::of(kernel);
  for_each_range(context, kernel.out.size(), task_elements, [&](std::int64_t start, std::int64_t total, int) {
    Chunk factors, buffer;
    for_each_chunk(start, total, [&](std::int64_t first, std::int64_t count) {
      for_each_position(kernel, first, count, [&factors, draw](std::int64_t i, std::uint64_t position) {
        factors[i] = draw.factor(position);
      });
      float* out = place_for_floats(kernel.out, first, buffer.data());
      math.zip(kernels::BinaryOp::multiply, read_floats(kernel.x, first, count, buffer.data()), factors.data(), out,
               count);
      write_floats(kernel.out, first, count, out);
    });
  });
}

}  // namespace tessera::detail::cpu
