#include <array>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/reference_files.hpp"
#include "tessera/quant/grouped.hpp"
#include "tessera/quant/product.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Floats = std::vector<float>;

/// One value for each of the three products.
struct Passes {
  Floats out, dlhs, drhs;
};

struct Problem {
  Extent m, k, n;
  Floats lhs, rhs, grad;

  Problem magnitudes() const {
    Problem result = *this;
    for (Floats* values : {&result.lhs, &result.rhs, &result.grad}) {
      for (float& value : *values) value = std::abs(value);
    }
    return result;
  }
};

using Out = P<"m@data n@tensor">;

Passes with_tensor(Rank& rank, const Problem& problem, const Recipe& recipe) {
  const auto lhs = track(distribute<P<"m@data k@fsdp">>(rank, {problem.m, problem.k}, problem.lhs));
  const auto rhs = track(distribute<P<"k@fsdp n@tensor">>(rank, {problem.k, problem.n}, problem.rhs));
  const auto out = einsum<Out>(lhs, rhs, recipe);
  const Gradients gradients = backward(out, distribute<Out>(rank, {problem.m, problem.n}, problem.grad));
  return {to_vector(out), to_vector(gradients[lhs]), to_vector(gradients[rhs])};
}

Passes with_parameter(Rank& rank, const Problem& problem, const Recipe& recipe) {
  const auto lhs = track(distribute<P<"m@data k">>(rank, {problem.m, problem.k}, problem.lhs));
  const Parameter<P<"n@tensor k@fsdp">> weight(rank, {problem.n, problem.k});
  weight.split_master_over("data");
  weight.assign(transpose<"n k">(distribute<P<"k n">>(rank, {problem.k, problem.n}, problem.rhs)));
  weight.set_recipe(recipe);
  const auto out = einsum<"m n">(lhs, weight.as<P<"n@tensor k | reduced(data)">>());
  const Gradients gradients = backward(out, distribute<Out>(rank, {problem.m, problem.n}, problem.grad));
  return {to_vector(out), to_vector(gradients[lhs]), to_vector(transpose<"k n">(weight.gradient()))};
}

void check_within(const Floats& actual, const Floats& expected, const Floats& magnitudes) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) REQUIRE(std::abs(actual[i] - expected[i]) <= 4e-6 * magnitudes[i]);
}

void check_passes(const Passes& actual, const SafetensorsFile& file, const std::string& name, const Passes& bound) {
  check_within(actual.out, read_floats(file, name + ".fp8_full.out"), bound.out);
  check_within(actual.dlhs, read_floats(file, name + ".fp8_full.dlhs"), bound.dlhs);
  check_within(actual.drhs, read_floats(file, name + ".fp8_full.drhs"), bound.drhs);
}

Problem problem_in(const SafetensorsFile& file, const Json& entry) {
  const std::string name = at(entry, "problem").text;
  const auto extent = [&](const char* dim) { return uneven(std::stoll(at(entry, dim).text)); };
  return {extent("m"),
          extent("k"),
          extent("n"),
          read_floats(file, name + ".lhs"),
          read_floats(file, name + ".rhs"),
          read_floats(file, name + ".grad")};
}

Passes grouped(Rank& rank, const Problem& problem, const std::vector<std::int32_t>& sizes, const Recipe& recipe) {
  const auto lhs = track(distribute<P<"m k@fsdp">>(rank, {problem.m, problem.k}, problem.lhs));
  const auto rhs =
      track(distribute<P<"g k@fsdp n@tensor">>(rank, {std::ssize(sizes), problem.k, problem.n}, problem.rhs));
  const auto out = reshard<P<"m n">>(gmm(lhs, rhs, distribute<P<"g">>(rank, {std::ssize(sizes)}, sizes), recipe));
  const Gradients gradients = backward(out, distribute<P<"m n">>(rank, {problem.m, problem.n}, problem.grad));
  return {to_vector(out), to_vector(gradients[lhs]), to_vector(gradients[rhs])};
}

}  // namespace

TEST_CASE("fp8_full gives Qwix's three products on any mesh") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "data=2,fsdp=3,tensor=2"));
  const auto route = GENERATE(&with_tensor, &with_parameter);
  const SafetensorsFile file("data/quant.safetensors");
  const Json index = Json::read("data/quant.json");
  int checked = 0;
  for (const Json& entry : at(index, "cases").items) {
    if (at(entry, "recipe").text != "fp8_full" || at(entry, "group_sizes").kind != Json::Kind::null) continue;
    const std::string name = at(entry, "problem").text;
    INFO(name << " on " << to_string(mesh));
    const Problem problem = problem_in(file, entry);
    const Passes actual = on_first_rank(mesh, [&](Rank& rank) { return route(rank, problem, Recipe::fp8_full()); });
    const Passes bound =
        on_first_rank({}, [&](Rank& rank) { return with_tensor(rank, problem.magnitudes(), Recipe()); });
    check_passes(actual, file, name, bound);
    ++checked;
  }
  CHECK(checked == 12);
}

TEST_CASE("fp8_full gives Qwix's three grouped products") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "fsdp=3,tensor=2"));
  const SafetensorsFile file("data/quant.safetensors");
  const Json index = Json::read("data/quant.json");
  int checked = 0;
  for (const Json& entry : at(index, "cases").items) {
    if (at(entry, "recipe").text != "fp8_full" || at(entry, "group_sizes").kind == Json::Kind::null) continue;
    const std::string name = at(entry, "problem").text;
    INFO(name << " on " << to_string(mesh));
    std::vector<std::int32_t> sizes;
    for (const Json& size : at(entry, "group_sizes").items) sizes.push_back(std::stoi(size.text));
    const Problem problem = problem_in(file, entry);
    const Passes actual =
        on_first_rank(mesh, [&](Rank& rank) { return grouped(rank, problem, sizes, Recipe::fp8_full()); });
    check_passes(actual, file, name,
                 on_first_rank({}, [&](Rank& rank) { return grouped(rank, problem.magnitudes(), sizes, Recipe()); }));
    ++checked;
  }
  CHECK(checked == 6);
}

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

TEST_CASE("A weight is gathered for each pass, as codes under fp8, and is not kept between them") {
  const bool fp8 = GENERATE(false, true);
  Rank rank = Rank::dry_run({{"fsdp", 4}});
  const Parameter<P<"n k@fsdp">> weight(rank, {1024, 1024});
  weight.initialize(1);
  const auto x = track(zeros<float, P<"m@fsdp k">>(rank, {4, 1024}));
  const auto y = einsum<"m n">(x, weight.as<P<"n k | reduced(fsdp)">>(), fp8 ? Recipe::fp8_full() : Recipe());
  CHECK(rank.device().usage().live_bytes < 1024 * 1024 * 3 / 2);  // The shard is 1 MiB, and its codes a quarter.
  backward(y, detach(y));
  for (const Traffic& entry : rank.communicator().traffic()) {
    if (entry.kind == Collective::all_gather) CHECK(entry.dtype == (fp8 ? DType::e4m3 : DType::float32));
  }
  CHECK(calls(rank, Collective::all_gather, "fsdp") == 2);
  CHECK(calls(rank, Collective::reduce_scatter, "fsdp") == 1);
  CHECK(rank.device().usage().fp8_products == (fp8 ? 3 : 0));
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
  CHECK_THROWS_WITH(Recipe::named("fp8_ful"), says("did you mean 'fp8_full'"));
}
