// Counter-based random values: SplitMix64 at each element's position in a larger array.

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/positions.hpp"
#include "cpu/row_math.hpp"
#include "runtime/dropout_draw.hpp"
#include "runtime/hash.hpp"

namespace tessera::detail::cpu {

void run(const kernels::RandomNormal& kernel, const Context& context) {
  const RowMath& math = row_math();
  const std::uint64_t stream = hash_step(kernel.seed, 0);  // Related seeds must not give overlapping streams.
  for_each_range(context, kernel.out.size(), task_elements, [&](std::int64_t start, std::int64_t total, int) {
    Chunk for_radius, for_angle;
    for_each_chunk(start, total, [&](std::int64_t first, std::int64_t count) {
      for_each_position({kernel.origin, kernel.out.shape}, kernel.whole, first, count,
                        [&](std::int64_t i, std::uint64_t position) {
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
      for_each_position(
          {kernel.origin, kernel.out.shape}, kernel.whole, first, count,
          [&factors, draw](std::int64_t i, std::uint64_t position) { factors[i] = draw.factor(position); });
      float* out = place_for_floats(kernel.out, first, buffer.data());
      math.zip(kernels::BinaryOp::multiply, read_floats(kernel.x, first, count, buffer.data()), factors.data(), out,
               count);
      write_floats(kernel.out, first, count, out);
    });
  });
}

}  // namespace tessera::detail::cpu
