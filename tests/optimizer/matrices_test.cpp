// Parameters as matrices, and Muon and the example's matrix rule against one in plain loops.

#include "tessera/parameter/matrices.hpp"

#include <numeric>

#include "mixed_model.hpp"
#include "own_optimizer.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/train/muon.hpp"

namespace tessera::test {
namespace {

using Doubles = std::vector<double>;

const std::vector<std::pair<std::string, bool>> meshes_and_zero1{{"data=1", false},
                                                                 {"data=3", true},
                                                                 {"fsdp=2,tensor=2", false},
                                                                 {"data=2,expert=2", true},
                                                                 {"data=2,fsdp=2,tensor=2", true}};

/// Row-major `a` times row-major `b`, which has `inner` rows.
Doubles host_product(const Doubles& a, const Doubles& b, std::size_t inner) {
  const std::size_t rows = a.size() / inner, columns = b.size() / inner;
  Doubles product(rows * columns);
  for (std::size_t i = 0; i < product.size(); ++i) {
    for (std::size_t k = 0; k < inner; ++k) product[i] += a[i / columns * inner + k] * b[k * columns + i % columns];
  }
  return product;
}

/// X = a X + (b S + c S S) X with S = X X^T, whichever side is shorter.
Doubles host_newton_schulz(Doubles x, std::size_t rows) {
  const std::size_t columns = x.size() / rows;
  const double norm = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
  for (double& value : x) value /= norm + 1e-7;
  for (int step = 0; step < 5; ++step) {
    Doubles transposed(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) transposed[i % columns * rows + i / columns] = x[i];
    const Doubles gram = host_product(x, transposed, columns);
    const Doubles once = host_product(gram, x, rows), twice = host_product(gram, once, rows);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = 3.4445 * x[i] - 4.775 * once[i] + 2.0315 * twice[i];
  }
  return x;
}

/// One parameter and its state. It follows AdamW if it has no matrices.
struct HostParameter {
  std::size_t matrices = 0, rows = 0;
  double rate = 0, decay = 0;
  Doubles weights{}, first{}, second{};

  void update(const Doubles& gradient, int step) {
    first.resize(weights.size());
    second.resize(weights.size());
    const Doubles direction = matrices > 0 ? newton_schulz(gradient) : adamw(gradient, step);
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = (1 - rate * decay) * weights[i] - rate * direction[i];
  }

  Doubles adamw(Doubles g, int step) {
    for (std::size_t i = 0; i < g.size(); ++i) {
      first[i] = 0.9 * first[i] + 0.1 * g[i];
      second[i] = 0.95 * second[i] + 0.05 * g[i] * g[i];
      g[i] = first[i] / (1 - std::pow(0.9, step)) / (std::sqrt(second[i] / (1 - std::pow(0.95, step))) + 1e-8);
    }
    return g;
  }

  Doubles newton_schulz(const Doubles& g) {
    const std::size_t size = g.size() / matrices, columns = size / rows;
    Doubles direction, matrix;
    for (std::size_t i = 0; i < g.size(); ++i) {
      first[i] = 0.95 * first[i] + 0.05 * g[i];
      matrix.push_back(0.95 * first[i] + 0.05 * g[i]);
      if (matrix.size() < size) continue;
      for (const double value : host_newton_schulz(std::exchange(matrix, {}), rows))
        direction.push_back(0.2 * std::sqrt(std::max(rows, columns)) * value);
    }
    return direction;
  }
};

/// With the gradients clipped to the norm 1 over all parameters.
void host_step(std::vector<HostParameter>& parameters, int step) {
  std::vector<Doubles> gradients;
  double squares = 0;
  for (const HostParameter& parameter : parameters) {
    Doubles& gradient = gradients.emplace_back(parameter.weights);
    for (std::size_t i = 0; i < gradient.size(); ++i) squares += std::pow(gradient[i] += MixedModel::pull(i, step), 2);
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    for (double& value : gradients[i]) value *= std::min(1.0, 1 / (std::sqrt(squares) + 1e-6));
    parameters[i].update(gradients[i], step);
  }
}

TEST_CASE("A matrix rule beside AdamW gives the result of plain loops, on any mesh and with ZeRO-1") {
  constexpr int steps = 3;
  const bool is_example = GENERATE(false, true);
  CAPTURE(is_example);
  const auto train = [is_example](Rank& rank, bool zero1, int count) {
    const MixedModel model(rank);
    initialize(model, 1);
    std::shared_ptr<UpdateRule> rule = std::make_shared<MuonRule>();
    if (is_example) rule = std::make_shared<own_optimizer::NewtonSchulz>();
    Optimizer optimizer(
        model,
        {{.select = is_linear_weight, .rule = rule}, {.rule = adamw_rule(), .rate_scale = 0.5, .weight_decay = 0.3}},
        {.zero1 = zero1});
    for (int step = 1; step <= count; ++step) {
      model.add_gradients(step);
      optimizer.step(0.2);
    }
    return values_of(model);
  };
  Rank alone;
  const auto start = train(alone, false, 0);
  std::vector<HostParameter> expected{
      {0, 0, 0.1, 0.3}, {1, 6, 0.2, 0.1}, {1, 4, 0.2, 0.1}, {2, 7, 0.2, 0.1}, {0, 0, 0.1, 0}};
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i].weights.assign(start[i].begin(), start[i].end());
  for (int step = 1; step <= steps; ++step) host_step(expected, step);

  for (const auto& setup : meshes_and_zero1) {
    const auto found =
        on_first_rank(Mesh::parse(setup.first), [&](Rank& rank) { return train(rank, setup.second, steps); });
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CAPTURE(setup.first, i);
      CHECK(largest_error(found[i], start[i]) > 0.02);
      CHECK(largest_error(found[i], {expected[i].weights.begin(), expected[i].weights.end()}) < 2e-6);
    }
  }
}

TEST_CASE("A parameter's matrices have its elements in order, and pass gradients both ways") {
  for (const auto& setup : meshes_and_zero1) {
    const auto by_rank = on_each_rank(Mesh::parse(setup.first), [&](Rank& rank) {
      const MixedModel model(rank);
      const Parameter<P<"a@tensor b@fsdp">> recut(rank, {4, 6}, {.saved_shape = Dims{3, 8}});
      std::vector<std::pair<Dims, bool>> found;
      for (const AnyParameter& parameter :
           std::vector<AnyParameter>{model.table, model.query, model.output, model.experts, recut}) {
        if (setup.second) parameter.split_master_over("data");
        parameter.initialize(1);
        const AutoTensor matrices = as_matrices(parameter, parameter.value());
        const AutoTensor whole = reshard(matrices, Layout(matrices.layout().names()));
        const AutoTensor back = from_matrices(parameter, transpose(whole, "columns stack rows"));
        backward(back, detach(back));
        const std::vector<float> values = to_vector(parameter.value());
        const std::vector results{to_vector(matrices), to_vector(back), to_vector(parameter.gradient())};
        found.emplace_back(sizes(matrices.shape()),
                           results == std::vector(3, values) && back.layout() == parameter.value().layout());
      }
      return found;
    });
    const std::vector<std::pair<Dims, bool>> expected{
        {{1, 5, 4}, true}, {{1, 6, 4}, true}, {{1, 4, 6}, true}, {{2, 7, 4}, true}, {{1, 3, 8}, true}};
    CAPTURE(setup.first);
    CHECK(std::ranges::count(by_rank, expected) == std::ssize(by_rank));
  }
}

TEST_CASE("A parameter's matrices stay split where they can, and what is no matrix is refused") {
  Rank rank = Rank::dry_run({{"fsdp", 2}, {"expert", 2}, {"tensor", 2}});
  const MixedModel model(rank);
  initialize(model, 1);
  const auto layout_of = [](const AnyParameter& parameter) {
    return to_string(as_matrices(parameter, parameter.value()).layout());
  };
  CHECK(layout_of(model.query) == "stack rows@tensor columns@fsdp");
  CHECK(layout_of(model.output) == "stack rows@fsdp columns@tensor");
  CHECK(layout_of(model.experts) == "stack@expert rows@tensor columns@fsdp");
  CHECK(rank.communicator().traffic().empty());
  CHECK_THROWS_WITH(layout_of(model.bias), says("[6] in files, which is no matrix"));
  CHECK_THROWS_WITH(as_matrices(model.query, model.output.value()), says("needs [heads head_dim embed]"));
  CHECK_THROWS_WITH(from_matrices(model.query, as_matrices(model.output, model.output.value())),
                    says("of the shape [1, 6, 4], not"));
}

}  // namespace
}  // namespace tessera::test
