// Kernels that make masks and apply them.

#include <cmath>

#include "kernels/placement.hpp"
#include "kernels/trial.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

using kernels::Comparison;

bool comparison_twin(Comparison op, double a, double b) {
  switch (op) {
    case Comparison::equal: return a == b;
    case Comparison::not_equal: return a != b;
    case Comparison::less: return a < b;
    case Comparison::less_equal: return a <= b;
    case Comparison::greater: return a > b;
    case Comparison::greater_equal: return a >= b;
    case Comparison::both: return a != 0 && b != 0;
    default: return a != 0 || b != 0;
  }
}

/// Many ties. The large integers are neighbours that a float cannot tell apart.
Input few_values(Trial& trial, std::int64_t size, DType dtype) {
  Values values(size);
  for (double& value : values) {
    value = dtype == i32 ? trial.one_of({0.0, 1.0, -7.0, 0x1p30, 0x1p30 + 1})
                         : trial.one_of({0.0, -0.0, 1.5, -2.0, infinity, -infinity, not_a_number});
  }
  return trial.input(values, {size}, dtype);
}

TEST_CASE("Compare makes masks from views with any strides") {
  run_trials(48, [](Trial& trial) {
    const Dims shape = shape_for(trial);
    const bool integers = trial.flip();
    const Placement left(trial, shape, true), right(trial, shape, true);
    const Input a = few_values(trial, left.span, integers ? i32 : trial.real_type());
    const Input b = few_values(trial, right.span, integers ? i32 : trial.real_type());
    const auto in_a = positions(left.in(a)), in_b = positions(right.in(b));
    for (int index = trial.index / 12 % 2; index < 8; index += 2) {
      const auto op = static_cast<Comparison>(index);
      const Array out = trial.output(shape, i32);
      trial.device.run(kernels::Compare{op, left.in(a), right.in(b), out.view()});
      Values expected(out.size());
      for (std::int64_t i = 0; i < out.size(); ++i) expected[i] = comparison_twin(op, a[in_a[i]], b[in_b[i]]) ? 1 : 0;
      REQUIRE((trial.read(out) == expected));
    }
  });
}

TEST_CASE("Select takes each element from one side, whatever the other holds") {
  run_trials(36, [](Trial& trial) {
    const Dims shape = shape_for(trial);
    const DType dtype = std::array{f32, DType::bfloat16, i32}[trial.index / 12];
    const Placement middle(trial, shape, true), left(trial, shape, true), right(trial, shape, true);
    const Input mask = trial.random({middle.span}, i32);
    const Input a = few_values(trial, left.span, dtype), b = few_values(trial, right.span, dtype);
    const Array out = trial.output(shape, dtype);
    trial.device.run(kernels::Select{middle.in(mask), left.in(a), right.in(b), out.view()});
    const auto in_mask = positions(middle.in(mask)), in_a = positions(left.in(a)), in_b = positions(right.in(b));
    Values expected(out.size());
    for (std::int64_t i = 0; i < out.size(); ++i) expected[i] = mask[in_mask[i]] != 0 ? a[in_a[i]] : b[in_b[i]];
    if (dtype == i32) {
      REQUIRE((trial.read(out) == expected));
    } else {
      trial.expect(out, Expected(expected), 0);
    }
  });
}

/// Draw number `index` of SplitMix64.
std::uint64_t split_mix(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t z = seed + (index + 1) * 0x9E3779B97F4A7C15U;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
  return z ^ (z >> 31);
}

TEST_CASE("Stochastic rounding decides by the position in the whole, alone and in AdamW") {
  run_trials(24, [](Trial& trial) {
    const Dims shape = shape_for(trial);
    Box box = Box::whole(shape);
    Dims whole = shape;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      box.origin[dim] = trial.flip() ? trial.between(0, 3000) : 0;
      whole[dim] += box.origin[dim];
    }
    const kernels::RoundingNoise noise{box.origin, whole, 7};
    const Input x = trial.random(shape, f32), weights = trial.random(shape, f32);
    const Array out = trial.output(shape, DType::bfloat16);
    trial.device.run(kernels::RoundStochastically{x.view(), out.view(), noise});
    // Without decay, the moments are the gradient and its square.
    const Array first = trial.device.full(DType::bfloat16, shape, 0),
                second = trial.device.full(DType::bfloat16, shape, 0);
    trial.device.run(kernels::AdamW{.weights = weights.view(),
                                    .grad = x.view(),
                                    .first_moment = first.view(),
                                    .second_moment = second.view(),
                                    .epsilon = 1,
                                    .noise = noise});
    const auto places = positions(View::of(nullptr, f32, whole).part(box));
    Expected rounded(x.size()), squares(x.size());
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const auto round = [bits = split_mix(split_mix(7, 0), places[i])](double value, int shift) {
        const auto own = std::bit_cast<std::uint32_t>(static_cast<float>(value));
        return std::bit_cast<float>((own + static_cast<std::uint16_t>(bits >> shift)) >> 16 << 16);
      };
      rounded.add(i, round(x[i], 0));
      squares.add(i, round(x[i] * x[i], 16));
    }
    const auto widened = [&](const Array& array) { return trial.device.convert(array, f32); };
    trial.expect(widened(out), rounded, 0);
    trial.expect(widened(first), rounded, 0);
    trial.expect(widened(second), squares, 0);
  });
}

TEST_CASE("Dropout decides by the position in the whole, alike on every device") {
  run_trials(36, [](Trial& trial) {
    const Dims shape = shape_for(trial);
    Box box = Box::whole(shape);
    Dims whole = shape;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      if (trial.flip()) continue;
      box.origin[dim] = trial.between(0, 3000);
      whole[dim] += box.origin[dim] + trial.between(0, 2);
    }
    const float rate = trial.one_of({0.1F, 0.5F, 0.9F, 1.0F});
    const Input x = trial.random(shape, trial.real_type());
    const Array out = trial.output(shape, trial.real_type());
    trial.device.run(kernels::Dropout{x.view(), out.view(), box.origin, whole, 7, rate});
    const auto places = positions(View::of(nullptr, f32, whole).part(box));
    Expected expected(x.size());
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const double draw = static_cast<double>(split_mix(split_mix(7, 0), places[i]) >> 32) * 0x1p-32;
      if (draw >= rate) expected.add(i, x[i] / (1.0 - rate));
    }
    trial.expect(out, expected, 2);
  });
}

}  // namespace
}  // namespace tessera::test
