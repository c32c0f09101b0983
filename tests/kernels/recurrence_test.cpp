#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/trial.hpp"
#include "support/bfloat16_units.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

/// Documents of 1 to `longest` positions, or with 0 one for each row. Ids come again, as only their changes count.
Input random_documents(Trial& trial, std::int64_t batch, std::int64_t length, std::int64_t longest) {
  Values ids;
  for (int id = 0; std::ssize(ids) < batch * length; id = 1 - id)
    ids.insert(ids.end(), longest > 0 ? trial.between(1, longest) : length, id);
  ids.resize(batch * length);
  return trial.input(ids, {batch, length}, DType::int32);
}

/// Errors count against the largest value.
Expected against_largest(const Values& values) {
  Expected expected(values);
  if (!values.empty()) std::ranges::fill(expected.magnitudes, std::ranges::max(expected.magnitudes));
  return expected;
}

/// Runs `body` on pieces of the length in turn, with its own contiguous copy of each of `whole`. The last is an output.
void run_in_pieces(Trial& trial, const std::vector<Array>& whole,
                   const std::function<void(const std::vector<Array>&)>& body) {
  const std::int64_t length = whole[0].shape()[1];
  for (std::int64_t first = 0, count = 0; first < length; first += count) {
    count = std::min<std::int64_t>(trial.one_of({1, 1, 2, 5, 40}), length - first);
    std::vector<Array> pieces;
    for (const Array& array : whole) {
      const View part = array.view().slice(1, first, count);
      pieces.push_back(trial.device.empty(array.dtype(), part.shape));
      trial.device.run(kernels::Copy{part, pieces.back().view()});
    }
    body(pieces);
    trial.device.run(kernels::Copy{pieces.back().view(), whole.back().view().slice(1, first, count)});
  }
}

Values convolution_twin(const Dims& shape, std::int64_t taps, const Values& x, const Values& weights,
                        const Values& ids) {
  const std::int64_t length = shape[1], channels = shape[2];
  Values out(x.size());
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    const std::int64_t token = i / channels;
    double sum = 0;
    for (std::int64_t age = 0; age < taps && age <= token % length && ids[token - age] == ids[token]; ++age)
      sum += weights[i % channels * taps + taps - 1 - age] * x[i - age * channels];
    out[i] = sum / (1 + std::exp(-sum));
  }
  return out;
}

TEST_CASE("CausalConvolution matches its twin, whole or continued from a window") {
  const std::vector<Dims> shapes{{0, 3, 2}, {2, 0, 3}, {2, 3, 0}, {1, 1, 1}, {2, 2, 19}, {3, 50, 600}};
  run_trials(24, [&](Trial& trial) {
    const Dims shape = shapes[trial.index / 4];
    const std::int64_t taps = trial.one_of({1, 2, 4, 7});
    const bool packed = trial.index % 2 == 0;
    const Input x = trial.random(shape, trial.real_type()), weights = trial.random({shape[2], taps}, trial.real_type());
    const Input ids = random_documents(trial, shape[0], shape[1], packed ? 6 : 0);
    const Expected expected = against_largest(convolution_twin(shape, taps, x.values, weights.values, ids.values));
    const Array out = trial.output(shape, trial.real_type());
    trial.device.run(kernels::CausalConvolution{
        x.view(), weights.view(), out.view(), packed ? std::optional(ids.view()) : std::nullopt, {}});
    trial.expect(out, expected, 16);
    if (packed) return;

    const Array window = trial.device.full(DType::float32, {shape[0], taps - 1, shape[2]}, 0);
    const Array continued = trial.output(shape, trial.real_type());
    run_in_pieces(trial, {x, continued}, [&](const std::vector<Array>& piece) {
      trial.device.run(kernels::CausalConvolution{piece[0].view(), weights.view(), piece[1].view(), {}, window.view()});
    });
    trial.expect(continued, expected, 16);
  });
}

TEST_CASE("CausalConvolutionGradient matches a numerical gradient") {
  const std::vector<Dims> shapes{{0, 3, 2}, {2, 0, 3}, {2, 9, 5}, {3, 7, 17}, {1, 2, 259}};
  run_trials(5, [&](Trial& trial) {
    const Dims shape = shapes[trial.index];
    const std::int64_t taps = trial.index == 4 ? 2 : 4;
    const Input x = trial.random(shape, trial.real_type()), weights = trial.random({shape[2], taps}, trial.real_type());
    const Input ids = random_documents(trial, shape[0], shape[1], trial.index == 3 ? 5 : 0);
    const Input grad = trial.random(shape, trial.real_type());
    const Array dx = trial.output(shape, trial.real_type()), dweights = trial.output(weights.shape(), DType::float32);
    trial.device.run(kernels::CausalConvolutionGradient{
        {x.view(), weights.view(), {}, ids.view(), {}}, grad.view(), dx.view(), dweights.view()});
    const auto of_x = [&](const Values& moved) {
      return convolution_twin(shape, taps, moved, weights.values, ids.values);
    };
    const auto of_weights = [&](const Values& moved) {
      return convolution_twin(shape, taps, x.values, moved, ids.values);
    };
    trial.expect(dx, numerical_gradient(of_x, x.values, grad.values), 16);
    trial.expect(dweights, numerical_gradient(of_weights, weights.values, grad.values), 16);
  });
}

struct DeltaProblem {
  std::int64_t batch, length, key_heads, members, key_dim, value_dim;
  double fastest_decay;  ///< A slow one shows a state that leaks or is lost, and a fast one an overflow.
  std::int64_t longest_document = 0;
};

class DeltaCase {
 public:
  using Operands = std::array<Values, 5>;
  static constexpr float scale = 0.4F;

  DeltaCase(Trial& trial, const DeltaProblem& problem)
      : p(problem), ids(random_documents(trial, p.batch, p.length, p.longest_document)) {
    const Dims keys{p.batch, p.length, p.key_heads, p.key_dim}, gates{p.batch, p.length, p.key_heads * p.members};
    const auto gate = [&](double least, double most) {
      return trial.input(trial.uniform(element_count(gates), least, most), gates, DType::float32);
    };
    in = {trial.random(keys, trial.real_type()), trial.random(keys, trial.real_type()),
          trial.random({p.batch, p.length, gates[2], p.value_dim}, trial.real_type()), gate(-p.fastest_decay, 0),
          gate(0, 1)};
    // If all three are bfloat16, a device may round its products' operands. That has tests of its own.
    if (in[0].dtype() == DType::bfloat16 && in[1].dtype() == DType::bfloat16)
      in[2] = trial.input(in[2].values, in[2].shape(), DType::float32);
  }

  Operands values() const { return {in[0].values, in[1].values, in[2].values, in[3].values, in[4].values}; }

  kernels::DeltaRule kernel(const View& out) const {
    const auto segments = p.longest_document > 0 ? std::optional(ids.view()) : std::nullopt;
    return {in[0].view(), in[1].view(), in[2].view(), in[3].view(), in[4].view(), out, segments, {}, scale};
  }

  /// The recurrence, one position and one column of the state at a time.
  Values twin(const Operands& x) const {
    const auto& [q, k, v, log_decay, beta] = x;
    const Values unit_q = normalized(q), unit_k = normalized(k);
    const std::int64_t heads = p.key_heads * p.members, columns = heads * p.value_dim;
    Values out(v.size()), states(columns * p.key_dim);
    for (std::int64_t token = 0; token < p.batch * p.length; ++token) {
      if (token % p.length == 0 || ids[token] != ids[token - 1]) std::ranges::fill(states, 0);
      for (std::int64_t column = 0; column < columns; ++column) {
        const std::int64_t gate = token * heads + column / p.value_dim, key = gate / p.members * p.key_dim;
        double* state = &states[column * p.key_dim];
        const double decay = std::exp(log_decay[gate]);
        const double recalled = decay * std::inner_product(state, state + p.key_dim, &unit_k[key], 0.0);
        const double update = beta[gate] * (v[token * columns + column] - recalled);
        for (std::int64_t i = 0; i < p.key_dim; ++i) state[i] = decay * state[i] + unit_k[key + i] * update;
        out[token * columns + column] = scale * std::inner_product(state, state + p.key_dim, &unit_q[key], 0.0);
      }
    }
    return out;
  }

  DeltaProblem p;
  Input ids;
  std::array<Input, 5> in;

 private:
  Values normalized(Values rows) const {
    for (auto row = rows.begin(); row != rows.end(); row += p.key_dim) {
      const double norm = std::sqrt(std::inner_product(row, row + p.key_dim, row, 1e-6));
      std::for_each(row, row + p.key_dim, [&](double& value) { value /= norm; });
    }
    return rows;
  }
};

const std::vector<DeltaProblem> delta_problems{{0, 3, 2, 1, 4, 4, 1},        {2, 0, 2, 1, 4, 4, 1},
                                               {2, 3, 0, 1, 4, 4, 1},        {2, 1, 2, 2, 5, 3, 1},
                                               {1, 33, 1, 3, 7, 19, 0.01},   {2, 100, 2, 2, 16, 32, 0.01},
                                               {2, 97, 2, 1, 20, 12, 30},    {3, 130, 1, 2, 8, 16, 0.01, 70},
                                               {2, 70, 2, 2, 6, 5, 0.01, 3}, {1, 75, 3, 1, 64, 80, 0.3}};

TEST_CASE("DeltaRule matches the recurrence, whole or continued from a state") {
  run_trials(static_cast<int>(delta_problems.size()), [&](Trial& trial) {
    const DeltaCase problem(trial, delta_problems[trial.index]);
    const auto& [q, k, v, log_decay, beta] = problem.in;
    const Expected expected = against_largest(problem.twin(problem.values()));
    const Array out = trial.output(v.shape(), trial.real_type());
    trial.device.run(problem.kernel(out.view()));
    trial.expect(out, expected, 32);
    if (problem.p.longest_document > 0) return;

    const Array state = trial.device.full(DType::float32, {v.shape()[0], v.shape()[2], q.shape()[3], v.shape()[3]}, 0);
    const Array continued = trial.output(v.shape(), trial.real_type());
    run_in_pieces(trial, {q, k, v, log_decay, beta, continued}, [&](const std::vector<Array>& piece) {
      trial.device.run(kernels::DeltaRule{piece[0].view(),
                                          piece[1].view(),
                                          piece[2].view(),
                                          piece[3].view(),
                                          piece[4].view(),
                                          piece[5].view(),
                                          {},
                                          state.view(),
                                          DeltaCase::scale});
    });
    trial.expect(continued, expected, 32);
  });
}

std::array<Array, 5> delta_gradients(Trial& trial, const DeltaCase& problem, const Input& grad, DType dtype) {
  std::array<Array, 5> d;
  for (std::size_t i = 0; i < d.size(); ++i) d[i] = trial.output(problem.in[i].shape(), i < 3 ? dtype : DType::float32);
  trial.device.run(kernels::DeltaRuleGradient{problem.kernel({}), grad.view(), d[0].view(), d[1].view(), d[2].view(),
                                              d[3].view(), d[4].view()});
  return d;
}

TEST_CASE("DeltaRuleGradient matches a numerical gradient in every element") {
  const std::vector<DeltaProblem> problems{
      {1, 67, 1, 2, 3, 2, 0.05}, {1, 40, 1, 1, 2, 3, 0.05, 25}, {2, 5, 2, 1, 3, 2, 9}};
  std::vector<std::array<Expected, 5>> known(problems.size());  // Every run of a trial has the same operands.
  run_trials(3, [&](Trial& trial) {
    const DeltaCase problem(trial, problems[trial.index]);
    const Input grad = trial.random(problem.in[2].shape(), trial.real_type());
    const std::array<Array, 5> gradients = delta_gradients(trial, problem, grad, trial.real_type());
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      INFO("operand " << i);
      const auto of_operand = [&, operands = problem.values()](const Values& moved) mutable {
        operands[i] = moved;
        return problem.twin(operands);
      };
      Expected& expected = known[trial.index][i];
      if (expected.values.empty()) expected = numerical_gradient(of_operand, problem.in[i].values, grad.values);
      trial.expect(gradients[i], expected, 32);
    }
  });
}

TEST_CASE("DeltaRuleGradient matches a numerical gradient along random directions of larger problems") {
  std::vector<Values> known(delta_problems.size());
  run_trials(static_cast<int>(delta_problems.size()), [&](Trial& trial) {
    const DeltaCase problem(trial, delta_problems[trial.index]);
    const Input grad = trial.random(problem.in[2].shape(), trial.real_type());
    const std::array<Array, 5> gradients = delta_gradients(trial, problem, grad, DType::float32);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      const Values direction = trial.uniform(gradients[i].size(), -1, 1), found = trial.read(gradients[i]);
      const auto along = [&](const Values& distance) {
        DeltaCase::Operands operands = problem.values();
        for (std::size_t j = 0; j < direction.size(); ++j) operands[i][j] += distance[0] * direction[j];
        return problem.twin(operands);
      };
      Values& slopes = known[trial.index];
      if (slopes.size() == i) slopes.push_back(numerical_gradient(along, {0}, grad.values).values[0]);
      INFO("operand " << i);
      const double norm = std::sqrt(std::inner_product(found.begin(), found.end(), found.begin(), 0.0));
      CHECK(std::abs(std::inner_product(found.begin(), found.end(), direction.begin(), 0.0) - slopes[i]) <=
            1e-5 * norm + 1e-8);
    }
  });
}

TEST_CASE("On bfloat16 units, the delta rule and its gradient stay within a few roundings of float32 arithmetic") {
  std::vector<DeltaProblem> problems{{2, 100, 2, 2, 16, 32, 0.01},
                                     {1, 150, 1, 2, 64, 64, 0.01, 90},
                                     {1, 75, 2, 1, 130, 70, 0.3},
                                     {1, 600, 1, 1, 32, 32, 0.001}};
  const bool on_gpu = device_kind() != DeviceKind::cpu;
  if (on_gpu) {  // Its chunks take heads of up to 128 elements, in multiples of 8.
    problems[2] = {1, 75, 2, 1, 128, 72, 0.3};
    problems.insert(problems.end(), {{1, 64, 1, 1, 8, 128, 30}, {2, 129, 1, 1, 24, 8, 0.01, 3}});
  }
  const auto compare = [&](Trial& trial) {
    DeltaCase problem(trial, problems[trial.index]);
    const auto results = [&](DType operands) {
      for (std::size_t i = 0; i < 3; ++i)
        problem.in[i] = trial.input(problem.in[i].values, problem.in[i].shape(), operands);
      const Array out = trial.output(problem.in[2].shape(), DType::float32);
      trial.device.run(problem.kernel(out.view()));
      std::vector<Values> all{trial.read(out)};
      for (const Array& gradient : delta_gradients(trial, problem, problem.in[2], DType::float32))
        all.push_back(trial.read(gradient));
      return all;
    };
    // Operands of float32 keep the units out, though their values are the same.
    const std::vector<Values> rounded = results(DType::bfloat16), exact = results(DType::float32);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      double errors = 0, squares = 0;
      for (std::size_t j = 0; j < exact[i].size(); ++j) {
        errors += std::pow(rounded[i][j] - exact[i][j], 2);
        squares += std::pow(exact[i][j], 2);
      }
      CAPTURE(i);
      CHECK(errors > 0);
      CHECK(std::sqrt(errors / squares) < 4 * 0x1p-9);  // Two products in a row, each of two rounded factors.
    }
  };
  run_trials(static_cast<int>(problems.size()), compare, on_gpu ? for_each_target : for_each_bfloat16_path);
}

TEST_CASE("In bfloat16, the delta rule continues from a state that chunks have left") {
  run_trials(1, [](Trial& trial) {
    DeltaCase problem(trial, {1, 200, 1, 2, 24, 40, 0.01});
    for (std::size_t i = 0; i < 3; ++i)
      problem.in[i] = trial.input(problem.in[i].values, problem.in[i].shape(), DType::bfloat16);
    const Array state = trial.device.full(DType::float32, {1, 2, 24, 40}, 0);
    const Array out = trial.output(problem.in[2].shape(), DType::float32);
    for (const auto& [first, count] : {std::pair{0, 70}, {70, 5}, {75, 120}, {195, 5}}) {
      kernels::DeltaRule piece = problem.kernel(out.view());
      for (View* x : {&piece.q, &piece.k, &piece.v, &piece.log_decay, &piece.beta, &piece.out})
        *x = x->slice(1, first, count);
      piece.state = state.view();
      trial.device.run(piece);
    }
    const bool rounds = trial.device.preferences().tensor_cores;
    trial.expect(out, against_largest(problem.twin(problem.values())), rounds ? 4 * 0x1p15 : 32);
  });
}

}  // namespace
}  // namespace tessera::test
