#include <numbers>

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {
namespace {

/// [2, tokens, pairs]: the cosines, and then the sines.
Array tabulate_angles(const kernels::Rope& kernel, std::int64_t tokens, const Context& context) {
  const std::int64_t pairs = kernel.frequencies.size(), size = tokens * pairs;
  Array table = context.device.empty(DType::float32, {2, size});
  const Floats frequencies = kernel.frequencies, out = table.view();
  const std::int64_t first_position = kernel.first_position;
  const std::int32_t* positions = kernel.positions ? kernel.positions->data<std::int32_t>() : nullptr;
  const float amplitude = kernel.amplitude, sine_amplitude = kernel.inverse ? -amplitude : amplitude;
  for_each_index(context, size, [=] __device__(std::int64_t i) {
    const std::int64_t position = positions != nullptr ? positions[i / pairs] : first_position + i / pairs;
    const float angle = static_cast<float>(position) * frequencies[i % pairs];
    // `sincosf` reduces large angles in local memory. Half turns in double precision need none.
    double sine = 0, cosine = 0;
    sincospi(angle * std::numbers::inv_pi, &sine, &cosine);
    out[i] = static_cast<float>(cosine) * amplitude;
    out[size + i] = static_cast<float>(sine) * sine_amplitude;
  });
  return table;
}

}  // namespace

void run(const kernels::Rope& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  // Rows of the batch that count their positions alike share their angles.
  const std::int64_t period = kernel.positions ? kernel.positions->size() : kernel.x.shape[1];
  const std::int64_t heads = kernel.x.shape[2], width = kernel.x.shape[3];
  const std::int64_t pairs = kernel.frequencies.size(), rows = kernel.x.size() / width, rest = width - 2 * pairs;
  const Array table = tabulate_angles(kernel, period, context);
  const Floats cosines = table.view().at(0), sines = table.view().at(1);
  const Reals x = kernel.x, out = kernel.out;
  if (kernel.interleaved) {
    for_each_row_pack(context, rows, 2 * pairs, [=] __device__(std::int64_t row, std::int64_t column, int count) {
      const std::int64_t angle = row / heads % period * pairs + column / 2;
      const Pack v = x.load(row * width + column, count), c = cosines.load(angle, count / 2),
                 s = sines.load(angle, count / 2);
      out.store(row * width + column, count,
                tabulate([&](int i) { return v[i] * c[i / 2] + (i % 2 == 0 ? -v[i ^ 1] : v[i ^ 1]) * s[i / 2]; }));
    });
  } else {
    for_each_row_pack(context, rows, pairs, [=] __device__(std::int64_t row, std::int64_t column, int count) {
      const std::int64_t angle = row / heads % period * pairs + column, at = row * width + column;
      const Pack a = x.load(at, count), b = x.load(at + pairs, count);
      const Pack c = cosines.load(angle, count), s = sines.load(angle, count);
      out.store(at, count, tabulate([&](int i) { return a[i] * c[i] - b[i] * s[i]; }));
      out.store(at + pairs, count, tabulate([&](int i) { return b[i] * c[i] + a[i] * s[i]; }));
    });
  }
  run(kernels::Copy{kernel.x.slice(3, 2 * pairs, rest), kernel.out.slice(3, 2 * pairs, rest)}, context);
}

}  // namespace tessera::detail::cuda
