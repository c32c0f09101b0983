#include "tessera/quant/quantized_tensor.hpp"

#include <limits>

#include "quant/reference.hpp"
#include "support/narrow_types.hpp"

namespace tessera::test {

using Spread = P<"e@expert n@tensor k@(fsdp,data) | reduced(context)">;
static_assert(std::same_as<QuantizedTensor<Spread, PerTensor>::ScalesSpec, P<"">>);
static_assert(std::same_as<QuantizedTensor<Spread, PerChannel<"n e">>::ScalesSpec, P<"e@expert n@tensor">>);
static_assert(std::same_as<QuantizedTensor<Spread, PerTile<"k">>::ScalesSpec, P<"e@expert n@tensor k">>);
static_assert(std::same_as<QuantizedTensor<Spread, PerBlock<"n k">>::ScalesSpec, P<"e@expert n k">>);
static_assert(std::same_as<QuantizedTensor<Auto, PerTile<"k">>::ScalesSpec, Auto>);

TEST_CASE("Codes follow their definition for any granularity and mesh, and can move and be multiplied") {
  Dice dice(1);
  for (std::uint32_t round = 0; round < 40; ++round) {
    const Problem p = random_problem(round, dice.between(1, 40), dice.between(1, 40), 3);
    const Mesh mesh{{"data", dice.one_of({1, 2, 3})}, {"fsdp", dice.one_of({1, 2})}, {"tensor", dice.one_of({1, 2})}};
    const bool asymmetric = dice.flip();
    const DType type = asymmetric ? DType::int8 : dice.one_of({DType::e4m3, DType::e5m2, DType::int8});
    CAPTURE(p.m, p.k, to_string(mesh), asymmetric, to_string(type));
    const auto check = [&]<class Per>(Per /*granularity*/, std::int64_t height, std::int64_t width) {
      const auto found = on_first_rank(mesh, [&](Rank& rank) {
        const auto x = distribute<P<"m@data k@(fsdp,tensor)">>(rank, {uneven(p.m), uneven(p.k)}, p.lhs);
        const auto codes = quantize<Per>(x, type, Calibration::parse(asymmetric ? "minmax" : "absmax"));
        const auto moved = reshard<P<"m@(tensor,data) k">>(codes);
        const auto product = einsum<"m n">(distribute<P<"k n">>(rank, {p.k, p.n}, p.rhs), moved);
        return std::array{to_vector(dequantize(codes)), to_vector(dequantize(moved)), to_vector(product),
                          to_vector(codes.scales())};
      });
      const Floats expected = in_blocks(p.lhs, p.k, height, width, asymmetric ? by_minmax() : by_absmax(type));
      CHECK(found[0] == expected);
      CHECK(found[1] == expected);
      const Floats product = products_of(p, {expected, p.rhs, p.grad, p.rhs, p.lhs, p.grad}).out;
      CHECK(largest_error(found[2], product) <= 1e-5 * largest_magnitude(product));
      CHECK(std::ssize(found[3]) == ((p.m - 1) / height + 1) * ((p.k - 1) / width + 1));
    };
    check(PerTensor(), whole, whole);
    check(PerChannel<"k">(), whole, 1);
    check(PerTile<"k", 8>(), 1, 8);
    check(PerTile<"m", 6>(), 6, 1);
    check(PerBlock<"k m", 4, 16>(), 16, 4);
  }
}

TEST_CASE("Tiles run over joined dimensions, however each is split") {
  Recipe recipe = Recipe::fp8_block();
  recipe.tile = 8;
  const std::int64_t length = GENERATE(5, 12, 16);
  const Problem p = random_problem(1, 3 * length, 10, 12);
  const Passes actual = on_first_rank({{"data", 2}, {"context", 2}, {"tensor", 3}}, [&](Rank& rank) {
    using Out = P<"b@data l@context h@tensor d">;
    const auto lhs = track(distribute<P<"b@data l@context k">>(rank, {uneven(3), uneven(length), 10}, p.lhs));
    const auto rhs = track(distribute<P<"k h@tensor d">>(rank, {10, 3, 4}, p.rhs));
    const auto out = einsum<Out>(lhs, rhs, recipe);
    const Gradients gradients = backward(out, distribute<Out>(rank, {uneven(3), uneven(length), 3, 4}, p.grad));
    return Passes{to_vector(out), to_vector(gradients[lhs]), to_vector(gradients[rhs])};
  });
  Rank rank;
  check_passes(actual, with_tensor(rank, p, recipe), p);
}

TEST_CASE("The product of two int8 tensors is exact at any depth") {
  const std::int64_t depth = GENERATE(1, 300, 140000);
  Rank rank;
  const auto codes = [&](float value) {
    return quantize<PerTensor>(full<float, P<"k">>(rank, {depth}, value), DType::int8,
                               Calibration::fixed(-127.5F, 127.5F));
  };
  CHECK(item(einsum<"">(codes(-128), codes(-128))) == 16384.0F * static_cast<float>(depth));
}

TEST_CASE("A scale is NaN just where it covers a NaN or an infinity, under any calibration") {
  const Calibration calibration = Calibration::parse(GENERATE("absmax", "minmax", "rms,2", "fixed,3", "fixed,-1,2"));
  const float special = GENERATE(std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity());
  const Floats scales = on_first_rank({{"tensor", 2}}, [&](Rank& rank) {
    const auto x = distribute<P<"m k@tensor">>(rank, {2, 4}, Floats{1, 2, special, 4, 0, 0, 0, 0});
    return to_vector(quantize<PerChannel<"m">>(x, DType::int8, calibration).scales());
  });
  CHECK((std::isnan(scales[0]) && std::isfinite(scales[1]) && scales[1] > 0));
}

TEST_CASE("quantize refuses what it cannot do") {
  Rank rank;
  const ShardedTensor<float, Auto> x = zeros<float, P<"m k">>(rank, {2, 2});
  CHECK_THROWS_WITH(quantize<PerTensor>(x, DType::bfloat16), says("codes are e4m3, e5m2 or int8"));
  CHECK_THROWS_WITH(quantize<PerTensor>(x, DType::e4m3, Calibration::parse("minmax")), says("needs a zero point"));
  CHECK_THROWS_WITH(quantize<PerTensor>(x, DType::e4m3, Calibration::parse("delayed")), says("needs the history"));
  CHECK_THROWS_WITH(quantize<PerTile<"n">>(x, DType::e4m3), says("mismatched_dimensions"));
  const ShardedTensor<float, Auto> pending = reshard<P<"m k | unreduced(data)">>(x);
  CHECK_THROWS_WITH(quantize<PerTensor>(pending, DType::e4m3), says("finish the sum first"));
}

}  // namespace tessera::test
