// AdamW, and the rounding of narrow optimizer state.

#include <bit>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/positions.hpp"
#include "cpu/row_math.hpp"
#include "runtime/stochastic_rounding.hpp"

namespace tessera::detail::cpu {
namespace {

float with_rounding_noise(float value, std::uint64_t noise) {
  return std::bit_cast<float>(rounded_stochastically(std::bit_cast<std::uint32_t>(value), noise));
}

/// Calls `body(i, bits)` with the random bits of `count` elements of `view` from `first`.
template <class Body>
void for_each_noise(const kernels::RoundingNoise& noise, const View& view, std::int64_t first, std::int64_t count,
                    const Body& body) {
  for_each_position({noise.origin, view.shape}, noise.whole, first, count,
                    [&, seed = noise.seed](std::int64_t i, std::uint64_t at) { body(i, rounding_bits(seed, at)); });
}

void step_narrow_moments(const kernels::AdamW& kernel, const AdamWFactors& factors, std::int64_t first,
                         std::int64_t count) {
  Chunk mean, square;
  read_floats(kernel.first_moment, first, count, mean.data());
  read_floats(kernel.second_moment, first, count, square.data());
  row_math().adamw(factors, kernel.grad.data<float>() + first, kernel.weights.data<float>() + first, mean.data(),
                   square.data(), count);
  for_each_noise(kernel.noise, kernel.weights, first, count, [&](std::int64_t i, std::uint64_t bits) {
    mean[i] = with_rounding_noise(mean[i], bits);
    square[i] = with_rounding_noise(square[i], bits >> 16);
  });
  write_floats(kernel.first_moment, first, count, mean.data());
  write_floats(kernel.second_moment, first, count, square.data());
}

}  // namespace

void run(const kernels::RoundStochastically& kernel, const Context& context) {
  for_each_range(context, kernel.out.size(), task_elements, [&](std::int64_t start, std::int64_t length, int) {
    Chunk rounded;
    for_each_chunk(start, length, [&](std::int64_t first, std::int64_t count) {
      const float* x = read_floats(kernel.x, first, count, rounded.data());
      for_each_noise(kernel.noise, kernel.out, first, count,
                     [&](std::int64_t i, std::uint64_t bits) { rounded[i] = with_rounding_noise(x[i], bits); });
      write_floats(kernel.out, first, count, rounded.data());
    });
  });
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
      if (kernel.first_moment.dtype == DType::float32) {
        math.adamw(factors, kernel.grad.data<float>() + first, weights, kernel.first_moment.data<float>() + first,
                   kernel.second_moment.data<float>() + first, count);
      } else {
        step_narrow_moments(kernel, factors, first, count);
      }
      if (kernel.working_copy) write_floats(*kernel.working_copy, first, count, weights);
    });
  });
}

}  // namespace tessera::detail::cpu
