// The recipes that Qwix cannot express, against their definitions.

#include <limits>

#include "quant/reference.hpp"
#include "tessera/quant/amax_history.hpp"

namespace tessera::test {
namespace {

constexpr DType e4m3 = DType::e4m3, e5m2 = DType::e5m2, int8 = DType::int8;

/// On one rank and on a mesh whose shards cut the tiles, by each way.
void check_recipe(const Problem& problem, const Recipe& recipe, const Passes& expected) {
  for (const char* mesh : {"data=1", "data=3,fsdp=2,tensor=2"}) {
    INFO(recipe.name << " on " << mesh);
    for (const Way way :
         problem.sizes.empty() ? std::vector<Way>{with_tensor, with_parameter} : std::vector<Way>{with_groups}) {
      check_passes(on_first_rank(Mesh::parse(mesh), [&](Rank& rank) { return way(rank, problem, recipe); }), expected,
                   problem);
    }
  }
}

/// Each group's matrix on its own.
Floats weights_in_blocks(const Problem& problem, std::int64_t height, std::int64_t width, const Rounding& rounding) {
  Floats all;
  for (auto first = problem.rhs.begin(); first != problem.rhs.end(); first += problem.k * problem.n) {
    const Floats matrix = in_blocks({first, first + problem.k * problem.n}, problem.n, height, width, rounding);
    all.insert(all.end(), matrix.begin(), matrix.end());
  }
  return all;
}

Problem plain_or_grouped(bool grouped, std::int64_t k, std::int64_t n) {
  return random_problem(1, 150, k, n, grouped ? std::vector{70, 0, 75} : std::vector<std::int32_t>());
}

}  // namespace

TEST_CASE("fp8_block has DeepSeek-V3's tiles and blocks, with short last ones") {
  const Problem p = plain_or_grouped(GENERATE(false, true), 140, 131);
  const Rounding each = by_absmax(e4m3);
  const Rounding tokens = p.sizes.empty() ? each : by_power_of_two(e4m3);
  const Floats weights = weights_in_blocks(p, 128, 128, each);
  check_recipe(
      p, Recipe::fp8_block(),
      products_of(p, {in_blocks(p.lhs, p.k, 1, 128, each), weights, in_blocks(p.grad, p.n, 1, 128, each), weights,
                      in_blocks(p.lhs, p.k, 128, 1, tokens), in_blocks(p.grad, p.n, 128, 1, tokens)}));
  check_recipe(p, Recipe::fp8_weight_only(), products_of(p, {p.lhs, weights, p.grad, weights, p.lhs, p.grad}));
}

TEST_CASE("aqt_int8 quantizes the originals along each product's own sum") {
  const Problem p = plain_or_grouped(GENERATE(false, true), 37, 21);
  const Rounding each = by_absmax(int8, -127);
  Recipe nearest = Recipe::aqt_int8();
  nearest.stochastic_rounding = false;
  check_recipe(p, nearest,
               products_of(p, {in_blocks(p.lhs, p.k, 1, whole, each), weights_in_blocks(p, whole, 1, each),
                               in_blocks(p.grad, p.n, 1, whole, each), weights_in_blocks(p, 1, whole, each),
                               in_blocks(p.lhs, p.k, whole, 1, each), in_blocks(p.grad, p.n, whole, 1, each)}));
}

TEST_CASE("Stochastic rounding takes a neighbouring code without bias, afresh in each pass and alike on any mesh") {
  // With the identity for weights, the input's gradient is the rounded gradient. Its first column makes the scales 1.
  constexpr std::int64_t rows = 400, width = 20;
  Problem p{rows, width, width, Floats(rows * width, 1), Floats(width * width, 0), Floats(rows * width)};
  for (std::int64_t i = 0; i < width; ++i) p.rhs[i * width + i] = 127.5F / 127;
  for (std::int64_t i = 0; i < rows * width; ++i)
    p.grad[i] = i % width == 0 ? 127.5F : static_cast<float>(i % width) * -0.23F;
  const auto twice = [&](Rank& rank) {
    const Floats first = with_parameter(rank, p, Recipe::aqt_int8()).dlhs;
    return std::pair{first, with_parameter(rank, p, Recipe::aqt_int8()).dlhs};
  };
  const auto [first, second] = on_first_rank({}, twice);
  CHECK(largest_error(first, second) > 0.9);
  CHECK(largest_error(on_first_rank({{"data", 3}, {"tensor", 2}}, twice).second, second) < 1e-4);
  for (std::int64_t j = 1; j < width; ++j) {
    double total = 0;
    for (std::int64_t i = 0; i < rows; ++i) {
      const float code = first[i * width + j];
      REQUIRE((std::abs(code - std::round(code)) < 1e-5 && std::abs(code - p.grad[j]) < 1));
      total += code;
    }
    CHECK(std::abs(total / rows - p.grad[j]) < 4 * 0.5 / std::sqrt(rows));
  }
}

TEST_CASE("fp8_delayed scales by 1 at first, and then by the largest magnitudes of earlier steps") {
  const bool grouped = GENERATE(false, true);
  std::vector<Problem> steps;
  for (const float size : {1.0F, 3.0F, 0.2F, 1.0F}) {
    Problem& p = steps.emplace_back(
        random_problem(steps.size(), 9, 14, 6, grouped ? std::vector{4, 0, 5} : std::vector<std::int32_t>()));
    for (Floats* values : {&p.lhs, &p.rhs, &p.grad}) {
      for (float& value : *values) value *= size;
    }
  }
  const Way way = grouped ? with_groups : GENERATE(as<Way>(), with_tensor, with_parameter);
  const std::vector<Passes> actual =
      on_first_rank(Mesh::parse(GENERATE("data=1", "data=2,fsdp=2,tensor=2")), [&](Rank& rank) {
        Recipe recipe = Recipe::fp8_delayed();
        recipe.history = std::make_shared<AmaxHistory>(rank);
        std::vector<Passes> passes(steps.size());
        for (std::size_t i = 0; i < steps.size(); ++i) {
          passes[i] = way(rank, steps[i], recipe);
          AmaxHistory::finish_step(std::array{recipe.history});
        }
        return passes;
      });
  std::array<double, 3> seen{};
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const auto delayed = [&](const Floats& values, std::size_t part, DType type, double first) {
      const Floats result = rounded(values, type, static_cast<float>(i == 0 ? first : seen[part]));
      seen[part] = std::max(seen[part], largest_magnitude(values));
      return Floats(result);
    };
    const Floats x = delayed(steps[i].lhs, 0, e4m3, 448), w = delayed(steps[i].rhs, 1, e4m3, 448),
                 g = delayed(steps[i].grad, 2, e5m2, 57344);
    check_passes(actual[i], products_of(steps[i], {x, w, g, w, x, g}), steps[i]);
  }
}

TEST_CASE("Each part has its own calibration, and what a range leaves out gets no gradient") {
  const Problem p = plain_or_grouped(GENERATE(false, true), 19, 11);
  const auto rms_range = [](const Floats& block) {
    double squares = 0;
    for (const float value : block) squares += double{value} * value;
    return 1.5F * std::sqrt(static_cast<float>(squares) / static_cast<float>(block.size()));
  };
  const Rounding by_rms = [&](const Floats& block) { return rounded(block, e4m3, rms_range(block)); };
  const Recipe recipe{.name = "mixed",
                      .activations = {int8, Granularity::channel, Calibration::parse("minmax,0.75")},
                      .weights = {e4m3, Granularity::channel, Calibration::parse("rms,1.5")},
                      .gradients = {e5m2, Granularity::tensor},
                      .residuals = Residuals::original};
  const Floats g = in_blocks(p.grad, p.n, whole, whole, by_absmax(e5m2));
  Passes expected = products_of(p, {in_blocks(p.lhs, p.k, 1, whole, by_minmax(0.75F)),
                                    weights_in_blocks(p, whole, 1, by_rms), g, p.rhs, p.lhs, g});
  Recipe unmasked = recipe;
  unmasked.gradient_mask = false;
  check_recipe(p, unmasked, expected);

  const auto inside = [](Floats block, float low, float high) {
    for (float& value : block) value = low <= value && value <= high ? 1 : 0;
    return block;
  };
  const Floats in_lhs = in_blocks(p.lhs, p.k, 1, whole, [&](const Floats& row) {
    return inside(row, 0.75F * std::ranges::min(row), 0.75F * std::ranges::max(row));
  });
  const Floats in_rhs = weights_in_blocks(
      p, whole, 1, [&](const Floats& column) { return inside(column, -rms_range(column), rms_range(column)); });
  std::ranges::transform(expected.dlhs, in_lhs, expected.dlhs.begin(), std::multiplies());
  std::ranges::transform(expected.drhs, in_rhs, expected.drhs.begin(), std::multiplies());
  check_recipe(p, recipe, expected);
}

TEST_CASE("A gradient absorbs the scales of codes with zero points") {
  const Problem p = random_problem(2, 12, 19, 11);
  Recipe recipe = Recipe::int8();
  recipe.activations.calibration = Calibration::parse("minmax");
  recipe.gradients.type = e5m2;
  recipe.weights = {};
  const Floats x = in_blocks(p.lhs, p.k, 1, whole, by_minmax());
  const Floats scales = in_blocks(p.lhs, p.k, 1, whole, [](const Floats& row) {
    return Floats(row.size(), (std::ranges::max(row) - std::ranges::min(row)) / 255);
  });
  Floats bare = x, absorbed = p.grad;
  for (std::size_t i = 0; i < bare.size(); ++i) bare[i] = std::round(bare[i] / scales[i]);
  for (std::size_t i = 0; i < absorbed.size(); ++i) absorbed[i] *= scales[i / p.n * p.k];
  check_recipe(p, recipe,
               products_of(p, {x, p.rhs, in_blocks(p.grad, p.n, 1, whole, by_absmax(e5m2)), p.rhs, bare,
                               in_blocks(absorbed, p.n, whole, 1, by_absmax(e5m2))}));
}

TEST_CASE("A batched einsum quantizes each matrix as it would alone, and so does tgmm") {
  Recipe recipe = Recipe::named(GENERATE("fp8_full", "fp8_block", "int8", "fp8_weight_only"));
  recipe.tile = 8;
  const std::array problems{random_problem(3, 13, 17, 9), random_problem(4, 13, 17, 9)};
  const auto both = [&](Floats Problem::* part) {
    Floats all = problems[0].*part;
    all.insert(all.end(), (problems[1].*part).begin(), (problems[1].*part).end());
    return all;
  };
  const Passes batched = on_first_rank(Mesh::parse(GENERATE("data=1", "data=3,tensor=2")), [&](Rank& rank) {
    using Out = P<"b@data m@tensor n">;
    const auto lhs = track(distribute<P<"b@data m@tensor k">>(rank, {uneven(2), uneven(13), 17}, both(&Problem::lhs)));
    const auto rhs = track(distribute<P<"b@data k n">>(rank, {uneven(2), 17, 9}, both(&Problem::rhs)));
    const auto out = einsum<Out>(lhs, rhs, recipe);
    const Gradients gradients = backward(out, distribute<Out>(rank, {uneven(2), uneven(13), 9}, both(&Problem::grad)));
    return Passes{to_vector(out), to_vector(gradients[lhs]), to_vector(gradients[rhs])};
  });
  Rank rank;
  for (std::int64_t b = 0; b < 2; ++b) {
    const auto half = [b](const Floats& all) {
      return Floats(all.begin() + b * std::ssize(all) / 2, all.begin() + (b + 1) * std::ssize(all) / 2);
    };
    check_passes({half(batched.out), half(batched.dlhs), half(batched.drhs)}, with_tensor(rank, problems[b], recipe),
                 problems[b]);
  }

  // With one group, tgmm is a plain product. Its tiles would have powers of two.
  recipe.activations.granularity = recipe.weights.granularity = recipe.gradients.granularity = Granularity::channel;
  const Problem& p = problems[0];
  const auto lhs = track(distribute<P<"m k">>(rank, {p.m, p.k}, p.lhs));
  const auto rhs = track(distribute<P<"k n">>(rank, {p.k, p.n}, p.rhs));
  const auto out = tgmm(transpose<"k m">(lhs), rhs, distribute<P<"g">>(rank, {1}, std::vector{17}), recipe);
  const Gradients gradients = backward(out, distribute<P<"g m n">>(rank, {1, p.m, p.n}, p.grad));
  check_passes({to_vector(out), to_vector(gradients[lhs]), to_vector(gradients[rhs])}, with_tensor(rank, p, recipe), p);
}

TEST_CASE("Under every recipe zeros, subnormals and outliers stay finite, and a NaN or an infinity does not") {
  std::vector<Recipe> recipes;
  for (const std::string& name : Recipe::names()) recipes.push_back(Recipe::named(name));
  for (const char* calibration : {"fixed,4", "fixed,-1,3", "minmax", "rms,3", "absmax,0.5"}) {
    Recipe& recipe = recipes.emplace_back(Recipe::int8());
    recipe.name = calibration;
    recipe.activations.calibration = recipe.weights.calibration = recipe.gradients.calibration =
        Calibration::parse(calibration);
  }
  const auto finite = [](const Floats& values) { return std::isfinite(largest_magnitude(values)); };
  constexpr float infinity = std::numeric_limits<float>::infinity();
  Rank rank;
  for (const Recipe& recipe : recipes) {
    INFO(recipe.name);
    const auto run = [&](Floats Problem::* part, float value, bool everywhere) {
      Problem p = random_problem(5, 5, 7, 3);
      std::fill_n((p.*part).begin(), everywhere ? (p.*part).size() : 1, value);
      return with_parameter(rank, p, recipe);
    };
    for (const auto part : {&Problem::lhs, &Problem::rhs, &Problem::grad}) {
      for (const Passes& passes : {run(part, 0, true), run(part, 1e-42F, true), run(part, -1e25F, false)}) {
        CHECK((finite(passes.out) && finite(passes.dlhs) && finite(passes.drhs)));
      }
      const bool forward = part != &Problem::grad;
      CHECK(largest_magnitude(forward ? run(part, 0, true).out : run(part, 0, true).dlhs) == 0);
      for (const float value : {infinity, -infinity, std::numeric_limits<float>::quiet_NaN()}) {
        CHECK_FALSE(finite(forward ? run(part, value, false).out : run(part, value, false).dlhs));
      }
    }
  }
}

}  // namespace tessera::test
