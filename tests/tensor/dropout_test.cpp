#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

static_assert(!std::is_default_constructible_v<RandomKey> && !std::is_constructible_v<RandomKey, std::uint64_t> &&
              !std::is_constructible_v<RandomStream, std::uint64_t>);

TEST_CASE("Dropout keeps its share, and keys that differ in anything give unrelated masks") {
  Rank rank;
  constexpr std::int64_t count = 40'000;
  const auto ones = full<float, P<"a">>(rank, {count}, 1);
  const RandomStream stream(1, 2, 3);
  std::vector<std::vector<float>> masks;
  for (const RandomKey& key : {stream.key("mlp", 4), stream.key("mlp", 5), stream.key("attention", 4),
                               RandomStream(2, 2, 3).key("mlp", 4), RandomStream(1, 3, 3).key("mlp", 4),
                               RandomStream(1, 2, 4).key("mlp", 3), RandomStream(1, 3, 2).key("mlp", 4)}) {
    const std::vector<float> mask = to_vector(dropout(ones, 0.75F, key));
    const double limit = 5 * 0.5 / std::sqrt(count);  // Five standard errors of any share.
    CHECK(std::ranges::count(mask, 4.0F) + std::ranges::count(mask, 0.0F) == count);
    CHECK(std::abs(static_cast<double>(std::ranges::count(mask, 4.0F)) / count - 0.25) < limit);
    for (const std::vector<float>& other : masks) {
      const double both_kept = std::inner_product(mask.begin(), mask.end(), other.begin(), 0.0) / 16 / count;
      CHECK(std::abs(both_kept - 0.25 * 0.25) < limit);
    }
    masks.push_back(mask);
  }
  CHECK((to_vector(dropout(ones, 0.75F, RandomStream(1, 2, 3).key("mlp", 4))) == masks[0]));
}

TEST_CASE("Dropout repeats under recomputation, on a mesh and in bfloat16") {
  const auto gradient = [](Rank& rank, bool recompute) {
    const auto x = track(random_normal<bfloat16, P<"a@data b@tensor">>(rank, {uneven(3), 32}, 5));
    const auto layer = [key = RandomStream(1, 0).key("mlp", 0)](const auto& in) {
      return tanh(dropout(in, 0.5F, key));
    };
    return to_vector(cast<float>(backward(sum<"a b">(remat_if(recompute, layer, x)))[x]));
  };
  Rank alone;
  const std::vector<float> expected = gradient(alone, false);
  CHECK(std::ranges::count(expected, 0.0F) > 24);
  CHECK(std::ranges::count(expected, 0.0F) < 72);
  CHECK(on_first_rank({{"data", 4}, {"tensor", 2}}, [&](Rank& rank) { return gradient(rank, true); }) == expected);
}

TEST_CASE("Dropout takes the rates 0 and 1, and refuses what has no meaning") {
  Rank rank;
  const RandomKey key = RandomStream(1, 0).key("x", 0);
  const auto x = full<float, P<"a">>(rank, {2}, 3);
  CHECK(to_vector(dropout(x, 0, key)) == std::vector{3.0F, 3.0F});
  CHECK(to_vector(dropout(x, 1, key)) == std::vector{0.0F, 0.0F});
  for (const float rate : {-0.1F, 10.0F, std::nanf("")}) CHECK_THROWS_WITH(dropout(x, rate, key), says("from 0 to 1"));
  CHECK_THROWS_WITH(dropout(zeros<float, P<"rows">>(rank, {ragged(2)}), 0.5F, key), says("after combine"));
}
