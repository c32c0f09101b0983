#include <algorithm>
#include <cmath>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// A sine and a cosine cost about as much as rotating this many elements.
constexpr std::int64_t elements_per_angle = 32;

/// Rows of the batch that count their positions alike share their angles.
std::int64_t angle_rows(const kernels::Rope& kernel) {
  return kernel.positions ? kernel.positions->size() : kernel.x.shape[1];
}

/// For each position, the cosines of all pairs and then their sines.
std::shared_ptr<float> tabulate_angles(const kernels::Rope& kernel, const Context& context) {
  const std::int64_t rows = angle_rows(kernel), pairs = kernel.frequencies.size();
  const std::int32_t* positions = kernel.positions ? kernel.positions->data<std::int32_t>() : nullptr;
  const float* frequencies = kernel.frequencies.data<float>();
  const float sine_amplitude = kernel.inverse ? -kernel.amplitude : kernel.amplitude;
  auto table = context.scratch<float>(rows * 2 * pairs);
  for_each_item(context, rows, pairs * elements_per_angle, [&](std::int64_t index, int) {
    float* row = table.get() + index * 2 * pairs;
    const std::int64_t position = positions != nullptr ? positions[index] : kernel.first_position + index;
    for (std::int64_t pair = 0; pair < pairs; ++pair) {
      const float angle = static_cast<float>(position) * frequencies[pair];
      row[pair] = std::cos(angle) * kernel.amplitude;
      row[pairs + pair] = std::sin(angle) * sine_amplitude;
    }
  });
  return table;
}

}  // namespace

void run(const kernels::Rope& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  const RowMath& math = row_math();
  const std::int64_t length = kernel.x.shape[1], heads = kernel.x.shape[2], width = kernel.x.shape[3];
  const std::int64_t pairs = kernel.frequencies.size(), token_size = heads * width, period = angle_rows(kernel);
  const auto table = tabulate_angles(kernel, context);
  const ThreadScratch buffers(context, token_size);
  for_each_item(context, kernel.x.shape[0] * length, token_size, [&](std::int64_t token, int thread) {
    const float* x = read_floats(kernel.x, token * token_size, token_size, buffers.of(thread));
    float* out = place_for_floats(kernel.out, token * token_size, buffers.of(thread));
    if (2 * pairs < width && out != x) std::copy_n(x, token_size, out);
    const float* cosines = table.get() + token % period * 2 * pairs;
    math.rotate({cosines, cosines + pairs, pairs, kernel.interleaved}, x, out, heads, width);
    write_floats(kernel.out, token * token_size, token_size, out);
  });
}

}  // namespace tessera::detail::cpu
