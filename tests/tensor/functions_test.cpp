// Values and gradients at ties, edges and NaN, which are PyTorch's; masks and integers; and weights as operands.

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/parameter/parameter.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Reals = std::vector<float>;
using Integers = std::vector<std::int32_t>;
using Line = ShardedTensor<float, P<"a">>;

constexpr float inf = std::numeric_limits<float>::infinity(), no_number = std::numeric_limits<float>::quiet_NaN();

Line tracked(Rank& rank, const Reals& values) { return track(distribute<P<"a">>(rank, {std::ssize(values)}, values)); }

template <class Tensor>
void check_values(const Tensor& x, const Reals& expected) {
  const Reals actual = to_vector(cast<float>(x));
  CAPTURE(actual, expected);
  CHECK(std::ranges::equal(actual, expected, [](float a, float b) {
    return a == b || (std::isnan(a) && std::isnan(b)) || (std::isfinite(b) && std::abs(a - b) <= 1e-6F * std::abs(b));
  }));
}

template <Text Spelling, class T = float>
using Typed = ShardedTensor<T, P<Spelling>>;
template <Text Spelling, class T = float>
const Typed<Spelling, T>& typed();

static_assert(std::same_as<decltype(typed<"a@x | reduced(y)">() < typed<"a">()), Typed<"a@x | reduced(y)", int>>);
static_assert(std::same_as<decltype(where(typed<"a@x", int>(), typed<"b a | reduced(x)">(), 0)), Typed<"b a@x">>);
static_assert(std::same_as<decltype(where(typed<"a", int>(), 1, 0)), Typed<"a", int>>);
static_assert(std::same_as<decltype(expand_like(typed<"a@x | reduced(y)">(), typed<"b@y a">())), Typed<"a@x b@y">>);
static_assert(std::same_as<decltype(argmax<"b">(typed<"a@x b@y | reduced(z)">())), Typed<"a@x", int>>);
static_assert(std::same_as<decltype(pow(2, typed<"a", bfloat16>())), Typed<"a", bfloat16>>);
static_assert(std::same_as<decltype(typed<"a", int>() < 1L), Typed<"a", int>>);

}  // namespace

TEST_CASE("minimum, maximum and clamp share gradients at ties and NaN as PyTorch does") {
  Rank rank;
  const Line a = tracked(rank, {no_number, 1, 1, 0}), b = tracked(rank, {1, no_number, 1, 1});
  check_values(minimum(a, b), {no_number, no_number, 1, 0});
  const Gradients of_minimum = backward(sum<"a">(minimum(a, b)));
  check_values(of_minimum[a], {1, 1, 0.5F, 1});
  check_values(of_minimum[b], {1, 1, 0.5F, 0});
  check_values(backward(sum<"a">(maximum(1, a) * inf))[a], {inf, inf, inf, 0});

  const Line x = tracked(rank, {no_number, 0, 1, 2, -1, 5});
  const Line low = tracked(rank, {0, 0, 0, 0, 0, 3}), high = tracked(rank, Reals(6, 1));
  check_values(clamp(x, 0, 1), {no_number, 0, 1, 1, 0, 1});
  check_values(clamp(x, low, high), {no_number, 0, 1, 1, 0, 1});
  const Gradients of_clamp = backward(sum<"a">(clamp(x, low, high)));
  check_values(of_clamp[x], {0, 1, 1, 0, 0, 0});
  check_values(of_clamp[low], {0, 0, 0, 0, 1, 0});
  check_values(of_clamp[high], {0, 0, 0, 1, 0, 1});
}

TEST_CASE("pow has PyTorch's gradients at 0, at negative bases and at NaN") {
  Rank rank;
  const Line a = tracked(rank, {0, 0, 0, 0, -2, -2, no_number, 1});
  const Line b = tracked(rank, {0, 2, -1, 0.5F, 3, 0.5F, 0, no_number});
  check_values(pow(a, b), {1, 0, inf, 0, -8, no_number, 1, 1});
  const Gradients gradients = backward(sum<"a">(pow(a, b)));
  check_values(gradients[a], {0, 0, -inf, inf, 12, no_number, 0, no_number});
  check_values(gradients[b], {0, 0, -inf, 0, no_number, no_number, no_number, 0});
  // bfloat16 would round this base to 1.
  check_values(pow(1.001F, cast<bfloat16>(tracked(rank, {1024}))),
               {static_cast<float>(bfloat16(std::pow(1.001F, 1024.0F)))});
}

TEST_CASE("where lets nothing through from the side not taken") {
  Rank rank;
  const Line a = tracked(rank, {1, no_number, inf}), b = tracked(rank, {no_number, 2, 3});
  const auto taken = where(abs(a) < inf, a, b);
  check_values(taken, {1, 2, 3});
  const Gradients gradients = backward(taken, detach(tracked(rank, {inf, no_number, 5})));
  check_values(gradients[a], {inf, 0, 0});
  check_values(gradients[b], {0, no_number, 5});
  check_values(where(a != a, 0, cast<bfloat16>(a)), {1, 0, inf});  // NOLINT(misc-redundant-expression)
  check_values(cast<bfloat16>(tracked(rank, {0.1F, 0.2F})) == 0.1, {1, 0});
}

TEST_CASE("logsumexp and log_softmax survive large and infinite values, with empty shards too") {
  const auto results = on_first_rank({{"x", 3}}, [](Rank& rank) {
    const auto x =
        distribute<P<"a b@x">>(rank, {5, uneven(2)}, Reals{-inf, -inf, inf, 1, no_number, 1, -inf, 0, 900, 900});
    return std::array{to_vector(logsumexp<"b">(x)), to_vector(log_softmax<"b">(x))};
  });
  Rank rank;
  const float ln2 = std::log(2.0F);
  check_values(tracked(rank, results[0]), {-inf, inf, no_number, 0, 900 + ln2});
  check_values(tracked(rank, results[1]),
               {no_number, no_number, no_number, no_number, no_number, no_number, -inf, 0, -ln2, -ln2});
  check_values(logsumexp<"a">(tracked(rank, {})), {-inf});
}

TEST_CASE("argmax gives the lowest of equal maxima, or the first NaN, on any mesh") {
  const Reals values{1, 7, 3, 7, 7, -inf, -inf, -inf, -inf, -inf, inf, 0, no_number, 0, no_number, 0, 1, 2, 3, 4};
  for (const int shards : {1, 2, 4}) {
    CAPTURE(shards);
    const auto found = on_each_rank({{"x", shards}}, [&](Rank& rank) {
      const auto x = distribute<P<"a b@x">>(rank, {4, uneven(5)}, values);
      return std::array{to_vector(argmax<"b">(x)), to_vector(argmax<"b">(cast<bfloat16>(transpose<"b a">(x))))};
    });
    for (const auto& [along_rows, along_columns] : found) {
      CHECK(along_rows == Integers{1, 0, 2, 4});
      CHECK(along_columns == along_rows);
    }
  }
  Rank rank;
  CHECK_THROWS_WITH(argmax<"a">(tracked(rank, {})), says("and has 0"));
  CHECK_THROWS_WITH(argmax<"a">(zeros<float, P<"a">>(rank, {ragged(2)})), says("is ragged"));
}

TEST_CASE("A windowed causal mask comes from two aranges, without communication") {
  const auto masks = on_each_rank({{"x", 2}, {"y", 4}}, [](Rank& rank) {
    const auto queries = arange<std::int32_t, P<"length@x">>(rank, 2, 1);
    const auto keys = arange<std::int32_t, P<"kv_length@y">>(rank, uneven(3));
    const auto distance = expand_like(queries, keys) - keys;
    const auto visible = distance >= 0 && !(distance > 1);
    return rank.communicator().traffic().empty() ? to_vector(visible) : Integers{};
  });
  for (const Integers& mask : masks) CHECK(mask == Integers{1, 1, 0, 0, 1, 1});
}

TEST_CASE("Integers are exact beyond what a float holds") {
  Rank rank;
  constexpr std::int32_t large = (1 << 30) + 1;
  const auto x = arange<std::int32_t, P<"a">>(rank, 3, large - 1);
  CHECK(to_vector(x == large) == Integers{0, 1, 0});
  CHECK(to_vector(x <= large - 1 || large < x) == Integers{1, 0, 1});
  CHECK(to_vector(where(x > large, x, -large)) == Integers{-large, -large, large + 1});
  CHECK(to_vector(clamp(3 * (x - large), -2, 9)) == Integers{-2, 0, 3});
  CHECK(to_vector(-x) == Integers{1 - large, -large, -1 - large});
  CHECK(to_vector(cumsum<"a">(x != large)) == Integers{1, 1, 2});
  check_values(arange<bfloat16, P<"a">>(rank, 3, -1), {-1, 0, 1});
  CHECK_THROWS_WITH(x + (std::int64_t{1} << 31), says("does not fit in int32"));
  CHECK_THROWS_WITH((arange<std::int32_t, P<"a">>(rank, large, large)), says("do not fit in int32"));
  CHECK_THROWS_WITH(where(x > 0, tracked(rank, {1, 2}), 0), says("mismatched_extents"));
}

TEST_CASE("A weight is an operand of element-wise operations, with the gradient of its tensor") {
  using InUse = P<"b | reduced(data)">;
  const auto compute = [](const auto& x, const auto& w) {
    const auto normalized = layer_norm<"b">(x, w, w, 0.01F);
    return sum<"a b">((normalized + w) * (w - x) / (2 + exp(w)) + w * x + where(x > w, w, minimum(x, -w)) + pow(w, 2));
  };
  const auto gradient = [&](Rank& rank, bool as_tensor) {
    const Parameter<P<"b@data">> parameter(rank, {uneven(5)});
    parameter.initialize(3);
    const auto x = random_normal<float, P<"a@data b">>(rank, {4, uneven(5)}, 1);
    const auto weight = parameter.as<InUse>();
    backward(as_tensor ? compute(x, materialize<float>(weight)) : compute(x, weight));
    return to_vector(parameter.gradient());
  };
  Rank alone;
  const Reals expected = gradient(alone, true);
  CHECK(largest_magnitude(expected) > 1);
  CHECK(largest_error(on_first_rank({{"data", 2}}, [&](Rank& rank) { return gradient(rank, false); }), expected) <
        1e-5);
}

TEST_CASE("A bias added to bfloat16 rows gets their float32 sum") {
  Rank rank;
  const Parameter<P<"b">> bias(rank, {1}, {.kind = ParameterKind::bias});
  bias.initialize(0);
  const Typed<"a b", bfloat16> y = bias.as<P<"b">>() + zeros<bfloat16, P<"a b">>(rank, {1001, 1});
  backward(sum<"a b">(y));
  check_values(bias.gradient(), {1001});
}

TEST_CASE("The shape-only device runs the functions and their gradients") {
  Rank rank = Rank::dry_run({{"x", 2}});
  const auto x = track(zeros<bfloat16, P<"a b@x">>(rank, {1 << 15, 1 << 15}));
  const auto scale = zeros<float, P<"a">>(rank, {1 << 15});
  const auto dropped = dropout(gelu(layer_norm<"a">(x, scale, 0.01F)), 0.1F, RandomStream(0, 0).key("x", 0));
  const auto best = expand_like(argmax<"b">(x), x) == arange<std::int32_t, P<"b@x">>(rank, 1 << 15);
  const auto loss = logsumexp<"a b">(where(best, cumsum<"a">(dropped), pow(x, 3)));
  CHECK(backward(loss)[x].local().shape() == Dims{1 << 15, 1 << 14});
}
