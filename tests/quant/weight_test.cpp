// Parameters under recipes: what is gathered, saved, counted and remembered.

#include <array>

#include "quant/passes.hpp"
#include "tessera/quant/amax_history.hpp"
#include "tessera/quant/metrics.hpp"

namespace tessera::test {

TEST_CASE("tgmm and its gradients in bfloat16 and fp8 are near those in float32") {
  Rank rank;
  const auto sizes = distribute<P<"group">>(rank, {3}, std::vector{20, 0, 30});
  const auto run = [&]<class T>(T /*type*/, const Recipe& recipe) {
    const auto a = track(random_normal<float, P<"rows a">>(rank, {50, 9}, 1));
    const auto b = track(random_normal<float, P<"rows b">>(rank, {50, 7}, 2));
    const auto out = cast<float>(tgmm(cast<T>(a), cast<T>(b), sizes, recipe));
    const Gradients gradients = backward(out, random_normal<float, P<"group a b">>(rank, {3, 9, 7}, 3));
    return std::array{to_vector(out), to_vector(gradients[a]), to_vector(gradients[b])};
  };
  const auto exact = run(0.0F, Recipe()), narrow = run(bfloat16(), Recipe()), fp8 = run(0.0F, Recipe::fp8_full());
  for (std::size_t i = 0; i < 3; ++i) {
    const double size = largest_magnitude(exact[i]);
    CHECK((0 < largest_error(narrow[i], exact[i]) && largest_error(narrow[i], exact[i]) < size / 64));
    CHECK((size / 256 < largest_error(fp8[i], exact[i]) && largest_error(fp8[i], exact[i]) < size / 8));
  }
}

TEST_CASE("A weight is gathered for each pass, as codes under a recipe, and is not kept between them") {
  const Recipe recipe = Recipe::named(GENERATE(from_range(Recipe::names())));
  INFO(recipe.name);
  Rank rank = Rank::dry_run({{"fsdp", 4}});
  const Parameter<P<"n k@fsdp">> weight(rank, {1024, 1024}, {.recipe = recipe});
  weight.initialize(1);
  const auto x = track(zeros<float, P<"m@fsdp k">>(rank, {512, 1024}));
  const std::int64_t before = rank.device().usage().live_bytes;
  const auto y = einsum<"m n">(x, weight.as<P<"n k | reduced(fsdp)">>());
  // Besides the result there are the shard's codes and the input's, of each at most two sets.
  CHECK(rank.device().usage().live_bytes - before - y.local().bytes() < 1024 * 1024 * 7 / 8);
  backward(y, detach(y));
  std::int64_t code_gathers = 0, gathered = 0;
  for (const Traffic& entry : rank.communicator().traffic()) {
    if (entry.kind == Collective::all_gather && entry.dtype == recipe.weights.type) code_gathers += entry.calls;
    if (entry.kind == Collective::all_gather) gathered += entry.bytes;
  }
  CHECK(code_gathers == 2);
  constexpr double in_bfloat16 = 2 * 2 * 1024 * 1024 * 3 / 4.0;
  if (recipe.quantizes()) CHECK(static_cast<double>(gathered) / in_bfloat16 <= 0.55);
  CHECK(calls(rank, Collective::reduce_scatter, "fsdp") == 1);
  const DeviceUsage usage = rank.device().usage();
  CHECK((recipe.weights.type == DType::int8 ? usage.int8_products : usage.fp8_products) == (recipe.gradients.quantizes()
                                                                                                ? 3
                                                                                            : recipe.quantizes() ? 2
                                                                                                                 : 0));
}

TEST_CASE("Products with one input save it once, at a byte an element") {
  const auto saved = [](const Recipe& recipe) {
    Rank rank = Rank::dry_run({});
    const auto make = [&] { return Parameter<P<"n k">>(rank, {512, 512}, {.recipe = recipe}); };
    const std::array weights{make(), make(), make()};
    const auto source = track(zeros<bfloat16, P<"m k">>(rank, {1024, 512}));
    const auto loss_of = [&](std::size_t products) {
      const auto x = source * 2.0F;
      auto loss = sum<"m n">(einsum<"m n">(x, weights[0].as<P<"n k">>()));
      for (std::size_t i = 1; i < products; ++i) loss = loss + sum<"m n">(einsum<"m n">(x, weights[i].as<P<"n k">>()));
      return loss;
    };
    for (const auto& weight : weights) weight.initialize(1);
    backward(loss_of(3));
    const std::int64_t before = rank.device().usage().live_bytes;
    const auto loss = loss_of(3);
    backward(loss_of(1));  // What is kept for the next product is not saved for the backward pass.
    return static_cast<double>(rank.device().usage().live_bytes - before);
  };
  const double plain = saved(Recipe());
  CHECK(std::abs(plain - 2 * 1024 * 512) < 64);
  for (const char* name : {"fp8_full", "fp8_block", "fp8_delayed", "int8", "aqt_int8"}) {
    INFO(name);
    const double ratio = saved(Recipe::named(name)) / plain;
    CHECK(ratio > 0.49);
    CHECK(ratio <= 0.52);
  }
}

TEST_CASE("Weights are quantized once per step, however many passes use them") {
  Rank rank;
  const Parameter<P<"n k">> weight(rank, {4, 8}, {.recipe = Recipe::fp8_full()});
  const auto weights_quantized = [&] {
    const auto y = einsum<"m n">(full<float, P<"m k">>(rank, {2, 8}, 1), weight.as<P<"n k">>());
    backward(y, detach(y));
    return take_quantization_metrics(rank).weights.has_value();
  };
  for (const std::uint64_t step : {1, 2}) {
    weight.initialize(step);
    CHECK(weights_quantized());
    CHECK_FALSE(weights_quantized());
  }
}

TEST_CASE("Metrics give the shares that saturated and underflowed, over all ranks") {
  Recipe recipe = Recipe::fp8_full();
  recipe.activations.calibration = Calibration::fixed(-448, 448);
  const auto metrics = on_first_rank(Mesh::parse(GENERATE("data=1", "data=2", "data=2,tensor=2")), [&](Rank& rank) {
    const auto x = distribute<P<"m@data k">>(rank, {2, 4}, Floats{448, 0, 0x1p-9F, 1, 449, -1e9F, 0x1p-10F, 500});
    einsum<"m n">(full<float, P<"m@tensor k">>(rank, {2, 4}, 1), full<float, P<"k n">>(rank, {4, 3}, 0.3F), recipe);
    einsum<"m n">(full<float, P<"m k">>(rank, {4, 4}, 1), full<float, P<"k n">>(rank, {4, 3}, 0.3F), recipe);
    einsum<"m n">(x, full<float, P<"k n">>(rank, {4, 3}, 0.3F), recipe);
    return std::pair{take_quantization_metrics(rank), take_quantization_metrics(rank)};
  });
  CHECK(metrics.first.activations.value().saturated == 3 / 32.0);
  CHECK(metrics.first.activations.value().underflowed == 1 / 32.0);
  CHECK(metrics.first.weights.value().saturated == 0);
  CHECK_FALSE(metrics.first.gradients);
  CHECK_FALSE(metrics.second.activations);
}

TEST_CASE("A delayed range is the largest of the remembered steps that were applied, over ranks and microbatches") {
  const Floats ranges = on_first_rank({{"data", 2}}, [](Rank& rank) {
    Recipe recipe = Recipe::fp8_delayed();
    recipe.history = std::make_shared<AmaxHistory>(rank, 2);
    const auto pass = [&](float on_second_rank) {
      einsum<"m n">(distribute<P<"m@data k">>(rank, {2, 1}, Floats{0, on_second_rank}),
                    full<float, P<"k n">>(rank, {1, 1}, 1), recipe);
    };
    Floats found;
    const auto step = [&](const Floats& microbatches, bool applied = true) {
      for (const float value : microbatches) pass(value);
      AmaxHistory::finish_step(std::array{recipe.history}, applied);
      found.push_back(to_vector(recipe.history->values().value())[0]);
    };
    step({3, -9, 4});
    step({50}, false);
    {
      const NoGradients validation(rank);
      pass(70);
    }
    for (const float value : {2.0F, std::numeric_limits<float>::infinity(), 1.0F, 0.0F, 0.0F}) step({value});
    return found;
  });
  CHECK(ranges == Floats{9, 9, 9, 9, 2, 1, 1});
}

TEST_CASE("A parameter says when it is misused") {
  Rank rank;
  const Parameter<P<"n k">> weight(rank, {2, 3});
  const auto x = track(zeros<float, P<"m k">>(rank, {1, 3}));
  CHECK_THROWS_WITH(einsum<"m n">(x, weight.as<P<"n k">>()), says("has no values"));
  CHECK_THROWS_WITH(weight.assign(zeros<float, P<"n k">>(rank, {3, 2})), says("cannot take"));
  weight.initialize(1);
  const auto loss = sum<"m n">(einsum<"m n">(x, weight.as<P<"n k">>()));
  weight.initialize(2);
  CHECK_THROWS_WITH(backward(loss), says("changed between a forward pass and its backward pass"));
  const auto replayed = remat([&](const auto& in) { return einsum<"m n">(in, weight.as<P<"n k">>()); }, x);
  weight.initialize(3);
  CHECK_THROWS_WITH(backward(sum<"m n">(replayed)), says("changed between a forward pass and its backward pass"));
  weight.set_recipe(Recipe::fp8_full());
  CHECK_THROWS_WITH(cross_entropy(x, weight.as<P<"n k">>(), zeros<std::int32_t, P<"m">>(rank, {1})),
                    says("only einsum and gmm"));
  CHECK_THROWS_WITH(einsum<"m n">(x, weight.as<P<"n k">>(), Recipe::fp8_delayed()), says("keep_amax_history"));
  CHECK_THROWS_WITH(Recipe::named("fp8_ful"), says("did you mean 'fp8_full'"));
}

}  // namespace tessera::test
