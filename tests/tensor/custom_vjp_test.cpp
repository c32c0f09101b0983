// custom_vjp's bookkeeping. operations.cpp has a case for its gradients on every layout.

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/parameter/parameter.hpp"
#include "tessera/tensor.hpp"

namespace tessera::test {
namespace {

using Numbers = std::vector<float>;
using Series = ShardedTensor<float, P<"n">>;

Series series_of(Rank& rank, const Numbers& values) { return distribute<P<"n">>(rank, {std::ssize(values)}, values); }

/// Its gradients are ten times the true ones, to tell them from the tape's.
const auto product_and_sum =
    custom_vjp([](const auto& a, const auto& b) { return saving(std::tuple{a * b, a + b}, a, b, 10.0F); },
               [](const auto& a, const auto& b, float gain, const auto& dproduct, const auto& dsum) {
                 return std::tuple{gain * (dproduct * b + dsum), gain * (dproduct * a + dsum)};
               });

TEST_CASE("custom_vjp uses its backward, whichever outputs get a gradient") {
  Rank rank;
  const Series a = track(series_of(rank, {1, 2})), b = track(series_of(rank, {3, 5}));
  const auto [product, total] = product_and_sum(a, b);
  STATIC_REQUIRE(std::same_as<decltype(product), const Series>);
  CHECK(to_vector(product) == Numbers{3, 10});
  CHECK(to_vector(total) == Numbers{4, 7});
  SECTION("both") {
    const Gradients gradients = backward(sum<"n">(product + total + total));
    CHECK(to_vector(gradients[a]) == Numbers{50, 70});
    CHECK(to_vector(gradients[b]) == Numbers{30, 40});
  }
  SECTION("the first") { CHECK(to_vector(backward(sum<"n">(product))[a]) == Numbers{30, 50}); }
  SECTION("the second") { CHECK(to_vector(backward(sum<"n">(total))[a]) == Numbers{10, 10}); }
  SECTION("one input twice") {
    CHECK(to_vector(backward(sum<"n">(std::get<0>(product_and_sum(a, a))))[a]) == Numbers{20, 40});
  }
  SECTION("under remat") {
    const auto first = [](const Series& x, const Series& y) { return std::get<0>(product_and_sum(x, y)); };
    CHECK(to_vector(backward(sum<"n">(remat(first, a, b)))[b]) == Numbers{10, 20});
  }
}

TEST_CASE("custom_vjp gives no gradient to ids, or where backward returns none") {
  Rank rank;
  const auto scaled =
      custom_vjp([](const auto& ids, const Series& x,
                    const Series& shift) { return saving(std::tuple{ids, x * cast<float>(ids) + shift}, ids); },
                 [](const auto& ids, const Series& dy) { return std::tuple{dy * cast<float>(ids), std::nullopt}; });
  const Series x = track(series_of(rank, {1, 2})), shift = track(series_of(rank, {1, 1}));
  const auto [ids, y] = scaled(distribute<P<"n">>(rank, {2}, std::vector<std::int32_t>{4, 7}), x, shift);
  CHECK(to_vector(ids) == std::vector<std::int32_t>{4, 7});
  const Gradients gradients = backward(sum<"n">(y));
  CHECK(to_vector(gradients[x]) == Numbers{4, 7});
  CHECK(to_vector(gradients[shift]) == Numbers{0, 0});
}

TEST_CASE("custom_vjp trains a sharded parameter as the built-in operations do") {
  using InUse = P<"embed | reduced(data)">;
  const bool recompute = GENERATE(false, true);
  const auto gradient = [&]<class T>(T /*type*/, int ranks, bool own) {
    return on_first_rank({{"data", ranks}}, [&](Rank& rank) {
      const auto scaled =
          custom_vjp([](const auto& x, const ShardedTensor<T, InUse>& scale) { return saving(x * scale, x, scale); },
                     [](const auto& x, const auto& scale, const auto& dy) {
                       return std::tuple{dy * scale, sum<P<"embed | unreduced(data)">>(dy * x)};
                     });
      const Parameter<P<"embed@data">> scale(rank, {2});
      scale.assign(distribute<P<"embed">>(rank, {2}, Numbers{2, 3}));
      const auto layer = [&](const auto& x) {
        return own ? scaled(x, scale.as<InUse>()) : x * materialize<T>(scale.as<InUse>());
      };
      const auto y =
          remat_if(recompute, layer, cast<T>(distribute<P<"batch@data embed">>(rank, {2, 2}, Numbers{1, 2, 3, 4})));
      backward(sum<"batch embed">(y * y));
      return to_vector(scale.gradient());
    });
  };
  CHECK(gradient(float{}, 1, false) == Numbers{40, 120});
  CHECK(gradient(float{}, 2, true) == Numbers{40, 120});
  CHECK(gradient(bfloat16{}, 2, true) == Numbers{40, 120});
}

TEST_CASE("custom_vjp keeps only what is saved, and nothing under NoGradients, on a dry run too") {
  Rank rank = GENERATE(false, true) ? Rank::dry_run({}) : Rank();
  constexpr std::int64_t bytes = 4096;
  int backward_calls = 0;
  const auto f = custom_vjp([](const Series& x) { return saving(exp(tanh(x)), tanh(x)); },
                            [&](const Series& saved, const Series& dy) {
                              ++backward_calls;
                              return dy * saved;
                            });
  const Series x = track(zeros<float, P<"n">>(rank, {bytes / 4}));
  const auto extra_bytes = [&, before = rank.device().usage().live_bytes] {
    return rank.device().usage().live_bytes - before;
  };
  {
    const NoGradients guard(rank);
    const Series y = f(x);
    CHECK(extra_bytes() == bytes);
    CHECK_THROWS_WITH(backward(y, y), says("NoGradients"));
  }
  const Series y = f(x);
  CHECK(extra_bytes() == 2 * bytes);
  CHECK(backward(y, y)[x].shape() == x.shape());
  CHECK(extra_bytes() == bytes);
  CHECK(backward_calls == 1);
}

TEST_CASE("custom_vjp refuses a gradient that does not fit, and what forward captures from the tape") {
  Rank rank;
  const Series x = track(series_of(rank, {1, 2}));
  const auto differentiate = [&](const auto& rule) {
    backward(sum<"n">(custom_vjp([](const Series& in) { return in; }, rule)(x)));
  };
  CHECK_THROWS_WITH(differentiate([](const Series& dy) { return slice<"n">(dy, 0, 1); }),
                    says("mismatched_extents: custom_vjp") && says("for input 1"));
  CHECK_THROWS_WITH(differentiate([](const Series& dy) { return ShardedTensor<float, Auto>(rename<"n", "m">(dy)); }),
                    says("mismatched_dimensions: custom_vjp"));

  const Parameter<P<"n">> weight(rank, {2});
  weight.initialize(1);
  const auto times = [&](const auto& factor) {
    return custom_vjp([&](const Series& in) { return in * factor(); }, [](const auto& dy) { return dy; })(x);
  };
  CHECK_THROWS_WITH(times([&] { return weight.value(); }), says("Pass it as an input"));
  CHECK_THROWS_WITH(times([&] { return Series(x); }), says("Pass it as an input"));
  CHECK(to_vector(times([&] { return detach(x); })) == Numbers{1, 4});
}

}  // namespace
}  // namespace tessera::test
