// Kernels of a transformer's layers other than attention, and the optimizer's.

#include <algorithm>
#include <cmath>

#include "kernels/trial.hpp"
#include "support/catch.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::test {
namespace {

/// The first `small_matrices` are cheap to differentiate numerically. The others are shared among threads.
constexpr int small_matrices = 6, all_matrices = 9;

Dims matrix_for(const Trial& trial) {
  const Dims shapes[all_matrices] = {{0, 5},  {3, 0},     {1, 1},     {4, 7},    {3, 16},
                                     {2, 83}, {1500, 48}, {301, 259}, {35, 2500}};
  return shapes[trial.index % all_matrices];
}

bool is_small(const Trial& trial) { return trial.index % all_matrices < small_matrices; }

constexpr float epsilon = 0.01F;

Values inverse_rms_twin(const Values& x, const Dims& shape) {
  Values result(shape[0]);
  for (std::int64_t i = 0; i < std::ssize(x); ++i) result[i / shape[1]] += x[i] * x[i] / static_cast<double>(shape[1]);
  for (double& value : result) value = 1 / std::sqrt(value + epsilon);
  return result;
}

Values rms_norm_twin(Values x, const Values& scale, const Dims& shape) {
  const Values inverse_rms = inverse_rms_twin(x, shape);
  for (std::int64_t i = 0; i < std::ssize(x); ++i) x[i] *= inverse_rms[i / shape[1]] * scale[i % shape[1]];
  return x;
}

TEST_CASE("RmsNorm and its gradient match their twins") {
  run_trials(2 * all_matrices, [](Trial& trial) {
    const Dims shape = matrix_for(trial);
    const std::int64_t rows = shape[0], width = shape[1];
    const Input x = trial.random(shape, trial.real_type()), grad = trial.random(shape, trial.real_type());
    const Input scale = trial.random({width}, trial.real_type());
    const Array out = trial.output(shape, trial.real_type()), dx = trial.output(shape, trial.real_type());
    const Array inverse_rms = trial.output({rows}, f32), dscale = trial.output({width}, f32);
    trial.device.run(kernels::RmsNorm{x.view(), scale.view(), out.view(), inverse_rms.view(), epsilon});
    trial.device.run(
        kernels::RmsNormGradient{x.view(), scale.view(), inverse_rms.view(), grad.view(), dx.view(), dscale.view()});
    const Values factors = inverse_rms_twin(x.values, shape);
    trial.expect(out, Expected(rms_norm_twin(x.values, scale.values, shape)), 8);
    trial.expect(inverse_rms, Expected(factors), 6);

    Expected alignments(rows), expected_dx(x.size()), expected_dscale(width);
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const double term = grad[i] * x[i] * factors[i / width];
      expected_dscale.add(i % width, term);
      alignments.add(i / width, term * scale[i % width] / static_cast<double>(width));
    }
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const std::int64_t row = i / width;
      const double weight = x[i] * factors[row] * factors[row];
      expected_dx.add(i, grad[i] * scale[i % width] * factors[row]);
      expected_dx.add(i, -weight * alignments.values[row], std::abs(weight) * alignments.magnitudes[row]);
    }
    trial.expect(dx, expected_dx, 16);
    trial.expect(dscale, expected_dscale, 16);
    if (!is_small(trial)) return;
    const auto of_x = [&](const Values& values) { return rms_norm_twin(values, scale.values, shape); };
    const auto of_scale = [&](const Values& values) { return rms_norm_twin(x.values, values, shape); };
    trial.expect(dx, numerical_gradient(of_x, x.values, grad.values), 16);
    trial.expect(dscale, numerical_gradient(of_scale, scale.values, grad.values), 16);
  });
}

Expected rope_twin(const kernels::Rope& rope, const Values& x, const Values& frequencies, const Values& positions) {
  const std::int64_t length = rope.x.shape[1], heads = rope.x.shape[2], width = rope.x.shape[3];
  const std::int64_t pairs = std::ssize(frequencies);
  Expected out(std::ssize(x));
  for (std::int64_t start = 0; start < std::ssize(x); start += width) {
    const std::int64_t token = start / width / heads;
    const auto position = rope.positions ? static_cast<float>(positions[token])
                                         : static_cast<float>(rope.first_position + token % length);
    for (std::int64_t i = 0; i < pairs; ++i) {
      const double angle = position * static_cast<float>(frequencies[i]);
      const double cosine = rope.amplitude * std::cos(angle);
      const double sine = rope.amplitude * std::sin(rope.inverse ? -angle : angle);
      const std::int64_t a = start + (rope.interleaved ? 2 * i : i), b = a + (rope.interleaved ? 1 : pairs);
      out.add(a, x[a] * cosine);
      out.add(a, -x[b] * sine);
      out.add(b, x[b] * cosine);
      out.add(b, x[a] * sine);
    }
    for (std::int64_t i = start + 2 * pairs; i < start + width; ++i) out.add(i, x[i], 0);
  }
  return out;
}

TEST_CASE("Rope rotates pairs, and its inverse is its gradient") {
  const std::vector<Dims> shapes{{0, 2, 2, 4},  {2, 0, 1, 4},   {1, 3, 2, 7},
                                 {2, 2, 1, 38}, {2, 90, 3, 64}, {1, 33, 9, 130}};
  run_trials(48, [&](Trial& trial) {
    const Dims shape = shapes[trial.index % shapes.size()];
    const std::int64_t pairs = trial.flip() ? shape[3] / 2 : trial.between(0, shape[3] / 2);
    const Input x = trial.random(shape, trial.real_type());
    const Input frequencies = trial.input(trial.uniform(pairs, 0, 1), {pairs}, f32);
    const Array out = trial.output(shape, trial.real_type());
    kernels::Rope rope{
        x.view(),     out.view(),  frequencies.view(), trial.one_of({0, 5, 1'000'003}), trial.one_of({1.0F, 1.25F}),
        trial.flip(), trial.flip()};
    const Input at = trial.input(trial.uniform(shape[0] * shape[1], -9, 5000), {shape[0], shape[1]}, i32);
    if (trial.index >= 36) rope.positions = at.view();
    trial.device.run(rope);
    trial.expect(out, rope_twin(rope, x.values, frequencies.values, at.values), 6);
    if (x.size() > 200) return;
    rope.inverse = !rope.inverse;
    const auto opposite = [&](const Values& values) {
      return rope_twin(rope, values, frequencies.values, at.values).values;
    };
    trial.expect(out, numerical_gradient(opposite, x.values, x.values), 8);
  });
}

Values swiglu_twin(Values gate, const Values& up) {
  for (std::size_t i = 0; i < gate.size(); ++i) gate[i] *= up[i] / (1 + std::exp(-gate[i]));
  return gate;
}

TEST_CASE("SwiGlu and its gradient match their twins") {
  run_trials(2 * all_matrices, [](Trial& trial) {
    const Dims shape = matrix_for(trial);
    const Input gate = trial.random(shape, trial.real_type(), 12), up = trial.random(shape, trial.real_type());
    const Input grad = trial.random(shape, trial.real_type());
    const Array out = trial.output(shape, trial.real_type());
    const Array dgate = trial.output(shape, trial.real_type()), dup = trial.output(shape, trial.real_type());
    trial.device.run(kernels::SwiGlu{gate.view(), up.view(), out.view()});
    trial.device.run(kernels::SwiGluGradient{gate.view(), up.view(), grad.view(), dgate.view(), dup.view()});
    trial.expect(out, Expected(swiglu_twin(gate.values, up.values)), 8);
    trial.expect(dup, Expected(swiglu_twin(gate.values, grad.values)), 8);
    // Elements are independent, so one central difference serves them all.
    constexpr double step = 1e-6;
    Values above = gate.values, below = gate.values;
    for (double& value : above) value += step;
    for (double& value : below) value -= step;
    above = swiglu_twin(above, up.values);
    below = swiglu_twin(below, up.values);
    Expected expected(gate.size());
    for (std::int64_t i = 0; i < gate.size(); ++i) {
      expected.add(i, grad[i] * (above[i] - below[i]) / (2 * step), std::abs(grad[i] * up[i]));
    }
    trial.expect(dgate, expected, 8);
  });
}

TEST_CASE("Lookup reads a shard's rows, and its gradient adds to them") {
  run_trials(2 * all_matrices, [](Trial& trial) {
    const Dims shape = matrix_for(trial);
    const std::int64_t count = shape[0], width = shape[1], vocabulary = 23;
    const std::int64_t first_id = trial.one_of({0, 6}), rows = trial.one_of({0, 9, 17});
    const Input ids = trial.input(trial.uniform(count, 0, vocabulary), {count}, DType::int32);
    const Input table = trial.random({rows, width}, trial.real_type()), dtable = trial.random({rows, width}, f32);
    const Input grad = trial.random(shape, trial.real_type());
    const Array out = trial.output(shape, trial.real_type());
    trial.device.run(kernels::Lookup{table.view(), ids.view(), out.view(), first_id, vocabulary});
    trial.device.run(kernels::LookupGradient{grad.view(), ids.view(), dtable.view(), first_id});
    Values found(out.size()), sums = dtable.values;
    for (std::int64_t i = 0; i < out.size(); ++i) {
      const std::int64_t row = std::lround(ids[i / width]) - first_id, at = row * width + i % width;
      if (row < 0 || row >= rows) continue;
      found[i] = table[at];
      sums[at] = static_cast<float>(sums[at] + grad[i]);  // The order is fixed, and so is every rounding.
    }
    trial.expect(out, Expected(found), 0);
    trial.expect(dtable, Expected(sums), 0);
  });
}

TEST_CASE("LookupGradient keeps its order over many tokens, and passes over padding") {
  run_trials(1, [](Trial& trial) {
    constexpr std::int64_t count = 4200, rows = 40, width = 3, padding = 7;
    const Input ids = trial.input(trial.uniform(count, 0, rows), {count}, DType::int32);
    const Input dtable = trial.random({rows, width}, f32), grad = trial.random({count, width}, f32);
    trial.device.run(kernels::LookupGradient{grad.view(), ids.view(), dtable.view(), 0, padding});
    Values sums = dtable.values;
    for (std::int64_t i = 0; i < grad.size(); ++i) {
      const std::int64_t row = std::lround(ids[i / width]), at = row * width + i % width;
      if (row != padding) sums[at] = static_cast<float>(sums[at] + grad[i]);
    }
    trial.expect(dtable, Expected(sums), 0);
  });
}

TEST_CASE("Ids outside the vocabulary are refused") {
  run_trials(1, [](Trial& trial) {
    const Array table = trial.random({4, 3}, f32), out = trial.output({2, 3}, f32), pairs = trial.output({2, 2}, f32);
    const auto lookup = [&](double id) {
      const Input ids = trial.input({9, id}, {2}, DType::int32);
      run_now(trial.device, kernels::Lookup{table.view(), ids.view(), out.view(), 0, 10});
    };
    const auto statistics = [&](double id) {
      const Input targets = trial.input({9, id}, {2}, DType::int32);
      run_now(trial.device, kernels::LogSumExp{out.view(), targets.view(), pairs.view(), 0, 10});
    };
    CHECK_NOTHROW(lookup(0));
    CHECK_THROWS_AS(lookup(10), InputError);
    CHECK_THROWS_WITH(lookup(-1), says("token id -1 is outside the vocabulary of 10"));
    CHECK_NOTHROW(statistics(-100));
    CHECK_THROWS_AS(statistics(10), InputError);
    CHECK_THROWS_WITH(statistics(12), says("target 12 is outside the vocabulary of 10"));
  });
}

double log_sum_exp_twin(const Values& logits, std::int64_t first, std::int64_t count) {
  double total = 0;
  for (std::int64_t i = first; i < first + count; ++i) total += std::exp(logits[i]);
  return std::log(total);
}

Values losses_twin(const Values& logits, const Values& targets, std::int64_t vocabulary) {
  Values losses(targets.size());
  for (std::int64_t row = 0; row < std::ssize(targets); ++row) {
    if (targets[row] < 0) continue;
    const std::int64_t first = row * vocabulary;
    losses[row] = log_sum_exp_twin(logits, first, vocabulary) - logits[first + std::lround(targets[row])];
  }
  return losses;
}

TEST_CASE("Cross-entropy over shards equals that over the whole vocabulary") {
  run_trials(2 * all_matrices, [](Trial& trial) {
    const std::int64_t rows = matrix_for(trial)[0], vocabulary = matrix_for(trial)[1] + 1;
    const double spread = trial.one_of({3, 200});  // exp(200) is far beyond a float.
    const Input logits = trial.random({rows, vocabulary}, f32, spread);
    Values ids = trial.uniform(rows, 0, static_cast<double>(vocabulary));
    for (double& id : ids) id = trial.one_of({id, id, id, -100.0});
    const Input targets = trial.input(ids, {rows}, DType::int32);
    const std::int64_t cut = trial.between(0, vocabulary), bounds[] = {0, cut, cut, vocabulary};
    const Array statistics = trial.output({3, rows, 2}, f32);
    std::vector<Array> shards;
    Expected expected_statistics(statistics.size());
    for (std::int64_t shard = 0; shard < 3; ++shard) {
      const std::int64_t first = bounds[shard], columns = bounds[shard + 1] - first;
      shards.push_back(trial.output({rows, columns}, f32));
      trial.device.run(kernels::Copy{logits.view().slice(1, first, columns), shards[shard].view()});
      trial.device.run(
          kernels::LogSumExp{shards[shard].view(), targets.view(), statistics.view().at(shard), first, vocabulary});
      for (std::int64_t row = 0; row < rows; ++row) {
        const std::int64_t at = 2 * (shard * rows + row), target = std::lround(targets[row]);
        expected_statistics.add(at, log_sum_exp_twin(logits.values, row * vocabulary + first, columns), spread + 8);
        if (target >= first && target < first + columns)
          expected_statistics.add(at + 1, logits[row * vocabulary + target], 0);
      }
    }
    trial.expect(statistics, expected_statistics, 2);

    Expected expected_losses(losses_twin(logits.values, targets.values, vocabulary));
    std::ranges::fill(expected_losses.magnitudes, spread + 8);
    const Array gathered = trial.output(logits.shape(), f32);
    const bool weighted = trial.index % 2 == 1;
    const Input weights = weighted ? trial.random({rows}, f32) : trial.input(Values(rows, 1), {rows}, f32);
    const auto run_shards = [&](bool gradient) {
      for (std::int64_t shard = 0; shard < 3; ++shard) {
        const View part = shards[shard].view();
        const Array losses = trial.output({rows}, f32);
        trial.device.run(kernels::CrossEntropy{part, targets.view(), statistics.view(), losses.view(), bounds[shard],
                                               gradient, weighted ? std::optional(weights.view()) : std::nullopt});
        trial.expect(losses, expected_losses, 4);
        trial.device.run(kernels::Copy{part, gathered.view().slice(1, bounds[shard], part.shape[1])});
      }
    };
    run_shards(false);
    trial.expect(gathered, Expected(logits.values), 0);
    run_shards(true);
    Expected expected(logits.size());
    for (std::int64_t row = 0; row < rows; ++row) {
      if (targets[row] < 0) continue;
      const std::int64_t first = row * vocabulary;
      const double log_total = log_sum_exp_twin(logits.values, first, vocabulary);
      for (std::int64_t i = first; i < first + vocabulary; ++i)
        expected.add(i, weights[row] * std::exp(logits[i] - log_total));
      expected.add(first + std::lround(targets[row]), -weights[row]);
    }
    const double roundings = 4 * (spread + 8);  // An error in an exponent is a relative error in the probability.
    trial.expect(gathered, expected, roundings);
    if (!is_small(trial)) return;
    const auto of_logits = [&](const Values& values) { return losses_twin(values, targets.values, vocabulary); };
    trial.expect(gathered, numerical_gradient(of_logits, logits.values, weights.values), roundings);
  });
}

Values divergences_twin(const Values& logits, const Values& taught, std::int64_t vocabulary) {
  Values losses(logits.size() / vocabulary);
  for (std::int64_t row = 0; row < std::ssize(losses); ++row) {
    const std::int64_t first = row * vocabulary;
    const double own_total = log_sum_exp_twin(logits, first, vocabulary);
    const double taught_total = log_sum_exp_twin(taught, first, vocabulary);
    for (std::int64_t i = first; i < first + vocabulary; ++i)
      losses[row] += std::exp(taught[i] - taught_total) * (taught[i] - taught_total - logits[i] + own_total);
  }
  return losses;
}

TEST_CASE("Cross-entropy with a teacher gives each shard's term of the KL divergence") {
  run_trials(all_matrices, [](Trial& trial) {
    const std::int64_t rows = matrix_for(trial)[0], vocabulary = matrix_for(trial)[1] + 1;
    const double spread = trial.one_of({3, 200}), roundings = 4 * (spread + 8);
    const std::array models{trial.random({rows, vocabulary}, f32, spread),
                            trial.random({rows, vocabulary}, f32, spread)};
    const Input &logits = models[0], &taught = models[1], weights = trial.random({rows}, f32);
    const Array targets = trial.device.full(i32, {rows}, -1), statistics = trial.output({2, 3, rows, 2}, f32);
    const std::int64_t cut = trial.between(0, vocabulary), bounds[] = {0, cut, cut, vocabulary};
    std::array<std::array<Array, 3>, 2> shards;
    for (std::int64_t model = 0; model < 2; ++model) {
      for (std::int64_t shard = 0; shard < 3; ++shard) {
        const std::int64_t first = bounds[shard], columns = bounds[shard + 1] - first;
        const View part = (shards[model][shard] = trial.output({rows, columns}, f32)).view();
        trial.device.run(kernels::Copy{models[model].view().slice(1, first, columns), part});
        trial.device.run(
            kernels::LogSumExp{part, targets.view(), statistics.view().at(model).at(shard), first, vocabulary});
      }
    }
    Expected expected_terms(3 * rows), expected_gradient(logits.size());
    for (std::int64_t row = 0; row < rows; ++row) {
      const double own_total = log_sum_exp_twin(logits.values, row * vocabulary, vocabulary);
      const double taught_total = log_sum_exp_twin(taught.values, row * vocabulary, vocabulary);
      for (std::int64_t column = 0; column < vocabulary; ++column) {
        const std::int64_t i = row * vocabulary + column;
        const double wanted = std::exp(taught[i] - taught_total);
        const double log_ratio = taught[i] - taught_total - logits[i] + own_total;
        expected_terms.add((column < cut ? 0 : 2) * rows + row, wanted * log_ratio, wanted * (std::abs(log_ratio) + 1));
        expected_gradient.add(i, weights[row] * std::exp(logits[i] - own_total));
        expected_gradient.add(i, -weights[row] * wanted);
      }
    }

    const Array gathered = trial.output(logits.shape(), f32);
    for (const bool gradient : {false, true}) {
      const Array terms = trial.output({3, rows}, f32);
      for (std::int64_t shard = 0; shard < 3; ++shard) {
        const View part = shards[0][shard].view();
        trial.device.run(kernels::CrossEntropy{
            part, targets.view(), statistics.view().at(0), terms.view().at(shard), bounds[shard], gradient,
            weights.view(), kernels::TeacherLogits{shards[1][shard].view(), statistics.view().at(1)}});
        trial.device.run(kernels::Copy{part, gathered.view().slice(1, bounds[shard], part.shape[1])});
      }
      trial.expect(terms, expected_terms, roundings);
      trial.expect(gathered, gradient ? expected_gradient : Expected(logits.values), gradient ? roundings : 0);
    }
    if (!is_small(trial)) return;
    const auto of_logits = [&](const Values& values) { return divergences_twin(values, taught.values, vocabulary); };
    trial.expect(gathered, numerical_gradient(of_logits, logits.values, weights.values), roundings);
  });
}

TEST_CASE("LogSumExp passes infinities and NaN on") {
  run_trials(1, [](Trial& trial) {
    const Input logits = trial.input({-infinity, -infinity, -infinity, 2, infinity, 1, 1, not_a_number}, {4, 2}, f32);
    const Array targets = trial.device.full(DType::int32, {4}, -1), statistics = trial.output({4, 2}, f32);
    trial.device.run(kernels::LogSumExp{logits.view(), targets.view(), statistics.view(), 0, 2});
    trial.expect(statistics, Expected(Values{-infinity, 0, 2, 0, infinity, 0, not_a_number, 0}), 0);
  });
}

TEST_CASE("AdamW takes PyTorch's step") {
  run_trials(all_matrices, [](Trial& trial) {
    const Dims shape = matrix_for(trial);
    const Input weights = trial.random(shape, f32, 0.1), grad = trial.random(shape, f32),
                first = trial.random(shape, f32);
    const Input second = trial.input(trial.uniform(grad.size(), 0, 1), shape, f32);
    const kernels::AdamW adam{
        weights.view(),           grad.view(), first.view(), second.view(), 0.75F, 0.02, 0.9, 0.999, 1e-3, 0.1,
        trial.one_of({1, 2, 700})};
    trial.device.run(adam);
    Expected new_weights(grad.size()), new_first(grad.size()), new_second(grad.size());
    for (std::int64_t i = 0; i < grad.size(); ++i) {
      const double g = grad[i] * adam.grad_factor;
      new_first.add(i, adam.beta1 * first[i]);
      new_first.add(i, (1 - adam.beta1) * g);
      new_second.add(i, adam.beta2 * second[i] + (1 - adam.beta2) * g * g);
      const double denominator = std::sqrt(new_second.values[i] / (1 - std::pow(adam.beta2, adam.step))) + adam.epsilon;
      const double rate = adam.learning_rate / (1 - std::pow(adam.beta1, adam.step)) / denominator;
      new_weights.add(i, weights[i] * (1 - adam.learning_rate * adam.weight_decay));
      new_weights.add(i, -rate * new_first.values[i], rate * new_first.magnitudes[i]);
    }
    trial.expect(first, new_first, 6);
    trial.expect(second, new_second, 6);
    trial.expect(weights, new_weights, 12);
  });
}

}  // namespace
}  // namespace tessera::test
