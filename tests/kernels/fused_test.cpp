// Kernels that stand for several others, against twins in double precision or against those others.

#include <cmath>
#include <numeric>
#include <set>

#include "kernels/trial.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

/// For results that went through a few more roundings, each of up to the largest value's.
Expected near(const Values& values) {
  Expected expected(values);
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  expected.magnitudes.assign(values.size(), largest);
  return expected;
}

TEST_CASE("RmsNorm makes its residual sum, and its gradient adds the stream's") {
  run_trials(16, [](Trial& trial) {
    const Dims shape = trial.one_of<Dims>({{0, 5}, {3, 1}, {37, 83}, {5, 2500}});
    const DType dtype = trial.real_type();
    const Input a = trial.random(shape, dtype), b = trial.random(shape, dtype), scale = trial.random({shape[1]}, f32);
    const Array x = trial.output(shape, dtype), out = trial.output(shape, dtype),
                factors = trial.output({shape[0]}, f32);
    const Array plain_x = trial.output(shape, dtype), plain = trial.output(shape, dtype),
                plain_factors = trial.output({shape[0]}, f32);
    kernels::RmsNorm fused{x.view(), scale.view(), out.view(), factors.view(), 0.01F};
    fused.sum = {a.view(), b.view()};
    fused.only_statistics = trial.flip();
    const Values untouched = trial.read(out);
    trial.device.run(fused);
    trial.device.run(kernels::Binary{kernels::BinaryOp::add, a.view(), b.view(), plain_x.view()});
    trial.device.run(kernels::RmsNorm{plain_x.view(), scale.view(), plain.view(), plain_factors.view(), 0.01F});
    CHECK(trial.read(x) == trial.read(plain_x));
    CHECK(trial.read(factors) == trial.read(plain_factors));
    trial.expect(out, Expected(fused.only_statistics ? untouched : trial.read(plain)), 0);

    const Array dx = trial.output(shape, f32), dscale = trial.output({shape[1]}, f32);
    kernels::RmsNormGradient gradient{x.view(), scale.view(), factors.view(), a.view(), dx.view(), dscale.view()};
    trial.device.run(gradient);
    Values sums = trial.read(dx);
    const Values of_scale = trial.read(dscale);
    for (std::int64_t i = 0; i < b.size(); ++i) sums[i] += b[i];
    gradient.addend = b.view();
    trial.device.run(gradient);
    trial.expect(dx, near(sums), 4);
    CHECK(trial.read(dscale) == of_scale);
  });
}

TEST_CASE("RmsNorm with RoPE is the one after the other, and so is its gradient") {
  run_trials(18, [](Trial& trial) {
    const auto [width, pairs] = std::array<std::pair<int, int>, 6>{
        {{16, 8}, {128, 64}, {256, 32}, {43, 16}, {24, 0}, {12, 6}}}[trial.index % 6];
    const Dims heads{trial.between(1, 2), trial.between(1, 19), trial.between(1, 3), width};
    const Dims rows{element_count(heads) / width, width};
    const Input x = trial.random(rows, trial.real_type()), grad = trial.random(rows, f32),
                scale = trial.random({width}, f32);
    const Input frequencies = trial.input(trial.uniform(pairs, 0, 1), {pairs}, f32);
    const Input at = trial.input(trial.uniform(heads[0] * heads[1], 0, 5000), {heads[0], heads[1]}, i32);
    const Array factors = trial.output({rows[0]}, f32), between = trial.output(rows, f32),
                wide_x = trial.device.convert(x, f32);
    const std::array outs{trial.output(rows, f32), trial.output(rows, f32)};
    const std::array dscales{trial.output({width}, f32), trial.output({width}, f32)};
    kernels::Rope rope{between.view(heads), outs[0].view(heads), frequencies.view(), 7, 1.25F, trial.index == 13};
    if (trial.flip()) rope.positions = at.view();

    trial.device.run(kernels::RmsNorm{x.view(), scale.view(), between.view(), factors.view(), 0.01F});
    trial.device.run(rope);
    const Values plain_factors = trial.read(factors);
    trial.device.run(kernels::RmsNorm{.x = wide_x.view(),
                                      .scale = scale.view(),
                                      .out = outs[1].view(),
                                      .inverse_rms = factors.view(),
                                      .epsilon = 0.01F,
                                      .rope = rope});
    trial.expect(outs[1], near(trial.read(outs[0])), 16);
    trial.expect(factors, Expected(plain_factors), 8);

    rope.inverse = true;
    rope.x = grad.view(heads);
    rope.out = between.view(heads);
    trial.device.run(rope);
    trial.device.run(kernels::RmsNormGradient{x.view(), scale.view(), factors.view(), between.view(), outs[0].view(),
                                              dscales[0].view()});
    trial.device.run(kernels::RmsNormGradient{x.view(), scale.view(), factors.view(), grad.view(), outs[1].view(),
                                              dscales[1].view(), std::nullopt, rope});
    trial.expect(outs[1], near(trial.read(outs[0])), 16);
    trial.expect(dscales[1], near(trial.read(dscales[0])), 16);
  });
}

TEST_CASE("Proportions and their gradient match their twins") {
  run_trials(16, [](Trial& trial) {
    const Dims shape = trial.one_of<Dims>({{0, 4}, {3, 1}, {4, 8}, {2, 131}});
    const bool softmax = trial.index % 2 == 0;
    const float epsilon = softmax ? 0 : 0.25F, factor = softmax ? 1 : 2.5F;
    const auto twin = [&](Values values) {
      for (auto row = values.begin(); row != values.end(); row += shape[1]) {
        if (softmax) std::transform(row, row + shape[1], row, [](double value) { return std::exp(value); });
        const double total = std::accumulate(row, row + shape[1], double{epsilon});
        std::transform(row, row + shape[1], row, [&](double value) { return value / total * factor; });
      }
      return values;
    };
    const Input x = trial.input(trial.uniform(element_count(shape), softmax ? 95 : 0, softmax ? 99 : 2), shape, f32);
    const Input grad = trial.random(shape, f32);
    const Array out = trial.output(shape, f32), dx = trial.output(shape, f32), totals = trial.output({shape[0]}, f32);
    const kernels::Proportions forward{x.view(), out.view(), totals.view(), softmax, epsilon, factor};
    trial.device.run(forward);
    trial.device.run(kernels::ProportionsGradient{forward, grad.view(), dx.view()});
    trial.expect(out, Expected(twin(x.values)), 12);
    trial.expect(dx, numerical_gradient(twin, x.values, grad.values), 16);
  });
}

TEST_CASE("PlaceRuns sorts arrivals by expert") {
  run_trials(8, [](Trial& trial) {
    const Dims shape{trial.between(1, 9), trial.between(1, 9)};
    Values counts(element_count(shape));
    std::vector<std::int64_t> experts;
    for (std::int64_t run = 0; run < std::ssize(counts); ++run) {
      const std::int64_t count = trial.flip() ? 0 : trial.between(1, 70);
      counts[run] = static_cast<double>(count);
      experts.insert(experts.end(), count, run % shape[1]);
    }
    Values expected(experts.size());
    for (std::int64_t expert = 0, next = 0; expert < shape[1]; ++expert) {
      for (std::size_t i = 0; i < experts.size(); ++i)
        expected[i] = experts[i] == expert ? static_cast<double>(next++) : expected[i];
    }
    const Array places = trial.output({std::ssize(experts)}, i32);
    trial.device.run(kernels::PlaceRuns{trial.input(counts, shape, i32).view(), places.view()});
    CHECK(trial.read(places) == expected);
  });
}

TEST_CASE("DistinctGroups names each group of a token's experts once") {
  run_trials(8, [](Trial& trial) {
    const Dims shape{trial.between(0, 90), trial.between(1, 8)};
    const std::int64_t size = trial.between(1, 5), groups = trial.between(1, 6);
    Values choices(element_count(shape)), expected;
    std::set<std::int64_t> seen;
    for (double& choice : choices) {
      if (std::ssize(expected) % shape[1] == 0) seen.clear();
      const std::int64_t expert = trial.between(0, size * groups - 1);
      choice = static_cast<double>(expert);
      const std::int64_t group = seen.insert(expert / size).second ? expert / size : groups;
      expected.push_back(static_cast<double>(group));
    }
    const Array out = trial.output(shape, i32);
    trial.device.run(kernels::DistinctGroups{trial.input(choices, shape, i32).view(), out.view(), size, groups});
    CHECK(trial.read(out) == expected);
  });
}

TEST_CASE("One AdamW for all tensors clips by their norm, and skips if that is not finite") {
  run_trials(6, [](Trial& trial) {
    const bool finite = trial.index % 3 != 0;
    const double limit = trial.index % 2;
    const Array square = trial.device.full(f32, {1}, finite ? 0 : INFINITY);
    std::vector<std::array<Array, 5>> merged, single;
    std::vector<kernels::SumSquares> squares;
    double total = 0;
    for (const std::int64_t size : {5, 0, 40000, 16384}) {
      const Input weights = trial.random({size}, f32), grad = trial.random({size}, f32);
      for (const double value : grad.values) total += value * value;
      for (auto* state : {&merged, &single}) {
        state->push_back({trial.input(weights.values, {size}, f32), grad, trial.device.full(f32, {size}, 0.5F),
                          trial.device.full(f32, {size}, 0.25F), trial.output({size}, DType::bfloat16)});
      }
      squares.push_back({grad.view(), square.view()});
    }
    trial.device.run(kernels::Merged<kernels::SumSquares>{squares});
    if (finite) trial.expect(square, Expected(Values{total}), 8);

    const auto adamw = [](const std::array<Array, 5>& x, float factor) {
      return kernels::AdamW{x[0].view(), x[1].view(), x[2].view(), x[3].view(), factor, 0.1,
                            0.9,         0.95,        1e-8,        0.1,         3,      x[4].view()};
    };
    std::vector<kernels::AdamW> parts;
    for (const auto& tensors : merged) {
      parts.emplace_back(adamw(tensors, 1)).squared_norm = square.view();
      parts.back().clip_norm = limit;
    }
    trial.device.run(kernels::Merged<kernels::AdamW>{parts});
    const float norm = std::sqrt(trial.device.download<float>(square)[0]);
    for (std::size_t i = 0; i < single.size(); ++i) {
      if (finite) trial.device.run(adamw(single[i], limit > 0 ? static_cast<float>(limit / (norm + 1e-6)) : 1));
      single[i][4] = trial.device.convert(single[i][0], DType::bfloat16);
      for (std::size_t j = 0; j < single[i].size(); ++j) CHECK((trial.read(merged[i][j]) == trial.read(single[i][j])));
    }
  });
}

}  // namespace
}  // namespace tessera::test
