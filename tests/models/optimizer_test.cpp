// What `Optimizer` does around an update rule.

#include "tessera/train/optimizer.hpp"

#include <limits>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/nn/quantization.hpp"
#include "tessera/tensor.hpp"

namespace tessera::test {
namespace {

/// Plain descent, which keeps the sum of its gradients and notes which parameters it was told to decay.
class NotingDescent : public Optimizer {
 public:
  NotingDescent(const ParameterList& parameters, const OptimizerOptions& options)
      : Optimizer(parameters, {"sum"}, options) {}

  std::vector<bool> decayed;

 private:
  void update(const ParameterUpdate& parameter) override {
    const auto gradient = parameter.weights.gradient() * parameter.clip_factor;
    parameter.weights.assign(parameter.weights.value() - gradient * static_cast<float>(parameter.learning_rate));
    parameter.state[0].assign(parameter.state[0].value() + gradient);
    decayed.push_back(parameter.decays);
  }
};

struct MatrixAndBias {
  Parameter<P<"a b">> matrix;
  Parameter<P<"a">> bias, frozen;

  explicit MatrixAndBias(Rank& rank)
      : matrix(rank, {3, 4}), bias(rank, {4}, {.kind = ParameterKind::bias}), frozen(rank, {1}) {
    frozen.set_trainable(false);
  }
  void visit(ParameterVisitor& visitor) const {
    visitor("matrix", matrix);
    visitor("bias", bias);
    visitor("frozen", frozen);
  }
  /// Every one of the 16 trained weights gets this gradient.
  void add_gradient(float value) const {
    const auto total = sum<"a b">(materialize<float>(matrix.as<P<"a b">>()));
    backward((total + sum<"a">(materialize<float>(bias.as<P<"a">>()))) * value);
  }
};

TEST_CASE("An optimizer of one's own gets clipping, skipped steps and state that ZeRO-1 splits") {
  struct Found {
    StepResult skipped, applied;
    std::vector<float> bias, sums;
    std::vector<bool> decayed;
    std::int64_t own_sums = 0, updates = 0;
  };
  const bool zero1 = GENERATE(false, true);
  const Found found = on_first_rank({{"data", 2}}, [zero1](Rank& rank) {
    const MatrixAndBias model(rank);
    NotingDescent optimizer(model, {.clip_norm = 2, .zero1 = zero1});
    initialize(model, 1);
    model.add_gradient(std::numeric_limits<float>::infinity());
    const StepResult skipped = optimizer.step(1);
    model.add_gradient(3);
    const StepResult applied = optimizer.step(4);
    const auto sums = ParameterList(optimizer).at("sum.matrix").value();
    return Found{.skipped = skipped,
                 .applied = applied,
                 .bias = to_vector(model.bias.value()),
                 .sums = to_vector(sums),
                 .decayed = optimizer.decayed,
                 .own_sums = sums.local().size(),
                 .updates = optimizer.updates()};
  });
  CHECK_FALSE(found.skipped.applied);
  CHECK(found.applied.grad_norm == 12);
  CHECK(found.updates == 1);
  CHECK(largest_error(found.sums, std::vector<float>(12, 0.5F)) < 1e-6);
  CHECK(largest_error(found.bias, std::vector<float>(4, -2)) < 1e-6);
  CHECK(found.decayed == std::vector{true, false});
  CHECK(found.own_sums == (zero1 ? 6 : 12));
}

TEST_CASE("An optimizer of one's own lists its state and the delayed scales' histories") {
  Rank rank;
  const MatrixAndBias model(rank);
  const NotingDescent optimizer(model, {});
  quantize(model, Recipe::fp8_delayed());
  std::vector<std::string> paths;
  for (const NamedParameter& entry : ParameterList(optimizer)) paths.push_back(entry.path);
  CHECK(paths == std::vector<std::string>{"sum.matrix", "sum.bias", "amax_history.matrix"});
  CHECK_THROWS_WITH(NotingDescent(model, {.clip_norm = -1}), says("the clipping norm is -1"));
}

TEST_CASE("A parameter's value carries its gradient, on any mesh and beside its other uses") {
  const bool zero1 = GENERATE(false, true);
  const std::vector<float> gradient = on_first_rank({{"data", 2}, {"tensor", 2}}, [zero1](Rank& rank) {
    const Parameter<P<"head_dim@tensor">> scale(rank, {6}, {.kind = ParameterKind::scale});
    if (zero1) scale.split_master_over("data");
    scale.initialize(0);
    const auto q = full<float, P<"batch@data heads@tensor head_dim">>(rank, {2, 4, 6}, 3);
    const auto add_gradient = [](const auto& product) { backward(sum<"batch heads head_dim">(product)); };
    add_gradient(q * scale.value());
    add_gradient(q * materialize<float>(scale.as<P<"head_dim">>()) * detach(scale.value()));
    add_gradient(q * scale.value());
    return to_vector(scale.gradient());
  });
  CHECK(gradient == std::vector<float>(6, 3 * 24));
}

TEST_CASE("A trainable parameter that no backward pass reached is refused, or if that is allowed left alone") {
  Rank rank;
  const MatrixAndBias model(rank);
  NotingDescent strict(model, {}), lenient(model, {.allow_unused = true});
  initialize(model, 1);
  backward(sum<"a b">(model.matrix.value()));
  CHECK_THROWS_WITH(strict.step(1), says("no backward pass reached the trainable parameter 'bias'"));
  CHECK(strict.updates() == 0);
  CHECK(lenient.step(1).applied);
  CHECK(lenient.decayed == std::vector{true});
  CHECK_THROWS_WITH(strict.step(1), says("'matrix' and 1 more"));
}

/// Whether `Handle` can be made of these, with or without a key that is spelled `{}`.
template <class Handle, class... Parts>
concept Forgeable = std::constructible_from<Handle, Parts...> || requires(Parts... parts) { Handle({}, parts...); };

using Untyped = decltype(std::declval<ShardedTensor<float, P<"a@tensor">>>().untyped());
static_assert(!Forgeable<ShardedTensor<float, P<"a">>, Untyped>);
static_assert(!Forgeable<ShardedTensor<std::int32_t, Auto>, Untyped>);
static_assert(!Forgeable<Pending<float, P<"a">>, std::function<Untyped()>>);
static_assert(!Forgeable<Weight<P<"a">>, AnyParameter, Layout>);
static_assert(std::constructible_from<ShardedTensor<float, P<"a">>, detail::Trusted, Untyped>);

}  // namespace
}  // namespace tessera::test
