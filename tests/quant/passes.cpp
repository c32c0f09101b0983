#include "quant/passes.hpp"

namespace tessera::test {

using ResultSpec = P<"m@data n@tensor">;

Passes with_tensor(Rank& rank, const Problem& problem, const Recipe& recipe) {
  const Extent m = uneven(problem.m), k = uneven(problem.k), n = uneven(problem.n);
  const auto lhs = track(distribute<P<"m@data k@fsdp">>(rank, {m, k}, problem.lhs));
  const auto rhs = track(distribute<P<"k@fsdp n@tensor">>(rank, {k, n}, problem.rhs));
  const auto out = einsum<ResultSpec>(lhs, rhs, recipe);
  const Gradients gradients = backward(out, distribute<ResultSpec>(rank, {m, n}, problem.grad));
  return {to_vector(out), to_vector(gradients[lhs]), to_vector(gradients[rhs])};
}

Passes with_parameter(Rank& rank, const Problem& problem, const Recipe& recipe) {
  const Extent m = uneven(problem.m), k = uneven(problem.k), n = uneven(problem.n);
  const auto lhs = track(distribute<P<"m@data k">>(rank, {m, k}, problem.lhs));
  const Parameter<P<"n@tensor k@fsdp">> weight(rank, {n, k}, {.recipe = recipe});
  weight.split_master_over("data");
  weight.assign(transpose<"n k">(distribute<P<"k n">>(rank, {k, n}, problem.rhs)));
  const auto out = einsum<"m n">(lhs, weight.as<P<"n@tensor k | reduced(data)">>());
  const Gradients gradients = backward(out, distribute<ResultSpec>(rank, {m, n}, problem.grad));
  return {to_vector(out), to_vector(gradients[lhs]), to_vector(transpose<"k n">(weight.gradient()))};
}

Passes with_groups(Rank& rank, const Problem& problem, const Recipe& recipe) {
  const Extent k = uneven(problem.k), n = uneven(problem.n), groups = std::ssize(problem.sizes);
  const auto lhs = track(distribute<P<"m k@fsdp">>(rank, {problem.m, k}, problem.lhs));
  const auto rhs = track(distribute<P<"g k@fsdp n@tensor">>(rank, {groups, k, n}, problem.rhs));
  const auto out = reshard<P<"m n">>(gmm(lhs, rhs, distribute<P<"g">>(rank, {groups}, problem.sizes), recipe));
  const Gradients gradients = backward(out, distribute<P<"m n">>(rank, {problem.m, n}, problem.grad));
  return {to_vector(out), to_vector(gradients[lhs]), to_vector(gradients[rhs])};
}

void check_passes(const Passes& actual, const Passes& expected, const Problem& problem) {
  Problem magnitudes = problem;
  for (Floats* values : {&magnitudes.lhs, &magnitudes.rhs, &magnitudes.grad}) {
    for (float& value : *values) value = std::abs(value);
  }
  Rank rank;
  const Passes bound = (problem.sizes.empty() ? with_tensor : with_groups)(rank, magnitudes, Recipe());
  for (const auto& [name, pass] : {std::pair{"out", &Passes::out}, {"dlhs", &Passes::dlhs}, {"drhs", &Passes::drhs}}) {
    REQUIRE((actual.*pass).size() == (expected.*pass).size());
    for (std::size_t i = 0; i < (actual.*pass).size(); ++i) {
      if (std::abs((actual.*pass)[i] - (expected.*pass)[i]) <= 4e-6 * (bound.*pass)[i]) continue;
      FAIL(name << '[' << i << "] is " << (actual.*pass)[i] << ", not " << (expected.*pass)[i]);
    }
  }
}

}  // namespace tessera::test
