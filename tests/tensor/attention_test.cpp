// What attention's options mean, alone and with the KV cache. The kernels' own tests cover the tiles.

#include <cmath>
#include <numeric>

#include "runtime/kernel_costs.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tensor.hpp"

namespace tessera::test {
namespace {

using HeadsSpec = P<"batch length heads width">;
using Heads = ShardedTensor<float, HeadsSpec>;

auto token_ids(Rank& rank, std::int64_t rows, const std::vector<std::int32_t>& ids) {
  return distribute<P<"batch length">>(rank, {rows, std::ssize(ids) / rows}, ids);
}

/// With equal scores and one-hot values, a query's result is positive at just the keys that it sees.
std::vector<std::string> mask_of(std::int64_t queries, std::int64_t keys, const AttentionOptions& options, Rank& rank) {
  std::vector<float> one_hot(keys * keys);
  for (std::int64_t key = 0; key < keys; ++key) one_hot[key * keys + key] = 1;
  const std::vector<float> weights = to_vector(
      attention(zeros<float, HeadsSpec>(rank, {1, queries, 1, 1}), zeros<float, HeadsSpec>(rank, {1, keys, 1, 1}),
                distribute<HeadsSpec>(rank, {1, keys, 1, keys}, one_hot), options));
  std::vector<std::string> rows(queries);
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) rows[i / keys] += weights[i] > 0 ? 'x' : '.';
  return rows;
}

TEST_CASE("Attention's options show each query the keys that the manual says") {
  using Rows = std::vector<std::string>;
  Rank rank;
  CHECK(mask_of(2, 4, {}, rank) == Rows{"xxx.", "xxxx"});
  CHECK(mask_of(4, 4, {.window = 2}, rank) == Rows{"x...", "xx..", ".xx.", "..xx"});
  CHECK(mask_of(2, 4, {.window = 1}, rank) == Rows{"..x.", "...x"});
  CHECK(mask_of(2, 2, {.window = std::numeric_limits<std::int64_t>::max()}, rank) == Rows{"x.", "xx"});
  CHECK(mask_of(3, 2, {.causal = false}, rank) == Rows{"xx", "xx", "xx"});
  CHECK(mask_of(4, 4, {.causal = false, .window = 2}, rank) == Rows{"xx..", "xxx.", ".xxx", "..xx"});
  const auto segments = token_ids(rank, 1, {1, 1, 2, 2});
  CHECK(mask_of(4, 4, {.segments = segments, .causal = false}, rank) == Rows{"xx..", "xx..", "..xx", "..xx"});
  CHECK(mask_of(3, 4, {.segments = segments, .causal = false, .query_segments = token_ids(rank, 1, {2, 0, 1})}, rank) ==
        Rows{"..xx", "....", "xx.."});
}

TEST_CASE("The soft cap applies to the scaled scores") {
  Rank rank;
  const auto column = [&](const std::vector<float>& values) {
    return distribute<HeadsSpec>(rank, {1, std::ssize(values), 1, 1}, values);
  };
  const float weight =
      to_vector(attention(column({4}), column({0, 3}), column({0, 1}), {.scale = 0.5F, .soft_cap = 2}))[0];
  CHECK(std::abs(weight - 1 / (1 + std::exp(-2 * std::tanh(6.0 / 2)))) < 1e-6);
}

/// Self-attention with RoPE over some positions of `x`, whose four heads share two.
template <class Spec>
auto attend_with_rope(const ShardedTensor<float, Spec>& x, std::int64_t first, std::int64_t count,
                      const AttentionOptions& options) {
  const auto frequencies = distribute<P<"pairs">>(x.rank(), {2}, std::vector{0.9F, 0.02F});
  const ShardedTensor<float, Auto> part = slice<"length">(x, first, count);
  const auto rotated =
      rope(part, frequencies, {.first_position = options.positions ? 0 : first, .positions = options.positions});
  return attention(rotated, slice<"heads">(rotated, 0, 2), slice<"heads">(part, 2, 2), options);
}

TEST_CASE("Decoding with the KV cache gives what one pass gives, under any window and with segments") {
  const Mesh mesh = GENERATE(Mesh{}, Mesh{{"data", 2}, {"context", 2}});
  const auto window = GENERATE(as<std::optional<std::int64_t>>{}, std::nullopt, 1, 7, 150);
  const bool packed = GENERATE(false, true);
  constexpr std::int64_t length = 700;
  const double error = on_first_rank(mesh, [&](Rank& rank) {
    const Heads whole = random_normal<float, HeadsSpec>(rank, {2, uneven(length), 4, 4}, 1);
    const auto x =
        reshard(whole, mesh.size() == 1 ? HeadsSpec::layout : parse_layout("batch@data length@context heads width"));
    std::vector<std::int32_t> ids(2 * length);
    for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<std::int32_t>(i / 303);
    const auto segments = token_ids(rank, 2, ids);
    AttentionOptions options{.window = window, .soft_cap = 3};
    if (packed) options.segments = segments;
    const auto expected = attend_with_rope(x, 0, length, options);

    DecodingCache cache;
    options.cache = &cache;
    double largest = 0;
    for (const std::int64_t count : {310, 1, 1, 90, 90, 60, 1, 146, 1}) {
      const std::int64_t first = cache.length();
      if (packed) options.segments = slice<"length">(segments, first, count);
      largest = std::max(largest, largest_error(to_vector(attend_with_rope(x, first, count, options)),
                                                to_vector(slice<"length">(expected, first, count))));
      cache.advance(count);
    }
    return largest;
  });
  CHECK(error < 1e-5);
}

TEST_CASE("Non-causal queries see the whole cache and one another, and none of its unwritten room") {
  Rank rank;
  const Heads x = random_normal<float, HeadsSpec>(rank, {2, 9, 4, 4}, 1);
  DecodingCache cache;
  attend_with_rope(x, 0, 6, {.cache = &cache});
  cache.advance(6);
  CHECK(largest_error(to_vector(attend_with_rope(x, 6, 3, {.cache = &cache, .causal = false})),
                      to_vector(slice<"length">(attend_with_rope(x, 0, 9, {.causal = false}), 6, 3))) < 1e-5);
}

TEST_CASE("A row that is padded on the left decodes as it does alone") {
  Rank rank;
  const auto window = GENERATE(as<std::optional<std::int64_t>>{}, std::nullopt, 3);
  const Heads x = random_normal<float, HeadsSpec>(rank, {2, 7, 4, 4}, 1);
  DecodingCache cache;
  const auto pass = [&](const std::vector<std::int32_t>& segments, const std::vector<std::int32_t>& positions) {
    const std::int64_t count = std::ssize(segments) / 2;
    auto result = attend_with_rope(x, cache.length(), count,
                                   {.segments = token_ids(rank, 2, segments),
                                    .cache = &cache,
                                    .window = window,
                                    .positions = token_ids(rank, 2, positions)});
    cache.advance(count);
    return result;
  };
  const auto prompts = pass({1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1}, {0, 1, 2, 3, 4, 5, 0, 0, 0, 0, 0, 1});
  const auto together = concatenate<"length">(prompts, pass({1, 1}, {6, 2}));
  for (const auto& [row, padding] : {std::pair{0, 0}, std::pair{1, 4}}) {
    const auto unpadded = [&](const auto& rows) {
      return slice<"length">(slice<"batch">(rows, row, 1), padding, 7 - padding);
    };
    CHECK(largest_error(to_vector(unpadded(together)),
                        to_vector(attend_with_rope(unpadded(x), 0, 7 - padding, {.window = window}))) < 1e-5);
  }
}

TEST_CASE("Under a window the KV cache stops growing") {
  const auto kept_bytes = [](std::int64_t prompt, int steps) {
    Rank rank = Rank::dry_run({});
    DecodingCache cache;
    for (int step = 0; step <= steps; ++step) {
      const Heads x = zeros<float, HeadsSpec>(rank, {1, step == 0 ? prompt : 1, 2, 8});
      attention(x, x, Heads(x), {.cache = &cache, .window = 201});
      cache.advance(x.extent("length"));
    }
    return rank.device().usage().live_bytes;
  };
  constexpr std::int64_t two_windows = 400 * 2 * 2 * 8 * 4;
  CHECK(kept_bytes(100'000, 0) == two_windows);
  CHECK(kept_bytes(1, 1500) == two_windows);
}

TEST_CASE("A dry run counts only the scores that a query sees") {
  const auto flops = [](std::int64_t length, const AttentionOptions& options) {
    Rank rank = Rank::dry_run({});
    const Heads x = track(zeros<float, HeadsSpec>(rank, {1, length, 1, 1}));
    backward(attention(x, x, x, options), detach(x));
    return rank.device().usage().product_flops;
  };
  constexpr double per_pair = 2 * (2 + 5);  // Two GEMMs forward, and five backward.
  CHECK(flops(1000, {}) == per_pair * 500'500);
  CHECK(flops(1000, {.causal = false}) == per_pair * 1'000'000);
  CHECK(flops(9000, {.window = 64}) - flops(1000, {.window = 64}) == per_pair * 8000 * 64);
  CHECK(flops(9000, {.causal = false, .window = 64}) - flops(1000, {.causal = false, .window = 64}) ==
        per_pair * 8000 * 127);
}

TEST_CASE("The planner charges the first rank along context for the busiest one's attention") {
  const auto busiest = [](std::int64_t keys_before, std::int64_t keys_after) {
    const auto q = detail::View::of(nullptr, DType::float32, {1, 100, 1, 1});
    const auto k = detail::View::of(nullptr, DType::float32, {1, 400, 1, 1});
    const detail::kernels::Attention first{q, k, k, q, q, {}, 0, 1, keys_before, keys_after};
    return detail::busiest_flops(first, first.visible_pairs());
  };
  constexpr std::int64_t unlimited = detail::kernels::Attention::unlimited;
  CHECK(busiest(unlimited, 0) == 100 * 300 + 5050);
  CHECK(busiest(unlimited, unlimited) == 100 * 400);
  CHECK(busiest(9, 0) == 100 * 10);
  CHECK(busiest(9, 9) == 100 * 19);
}

TEST_CASE("Attention and rope refuse options that mean nothing") {
  Rank rank;
  const Heads x = zeros<float, HeadsSpec>(rank, {1, 3, 1, 2}), shorter = slice<"length">(x, 0, 2);
  const auto ids = token_ids(rank, 1, {0, 1, 2});
  CHECK_THROWS_WITH(attention(x, x, x, {.window = 0}), says("leave it unset"));
  for (const float cap : {0.0F, -1.0F, std::numeric_limits<float>::infinity(), std::nanf("")})
    CHECK_THROWS_WITH(attention(x, x, x, {.soft_cap = cap}), says("positive and finite"));
  CHECK_THROWS_WITH(attention(x, x, x, {.query_segments = ids}), says("Give those as segments"));
  CHECK_THROWS_WITH(attention(shorter, x, x, {.segments = ids, .causal = false}), says("Give query_segments too"));
  CHECK_THROWS_WITH(attention(shorter, x, x, {.segments = ids, .query_segments = ids}),
                    says("query_segments have the shape"));

  const auto frequencies = zeros<float, P<"pairs">>(rank, {1});
  CHECK_THROWS_WITH(rope(shorter, frequencies, {.positions = ids}), says("positions have the shape"));
  CHECK_THROWS_WITH(rope(x, frequencies, {.first_position = 1, .positions = ids}), says("Add it to the positions"));

  DecodingCache cache;
  attention(x, x, x, {.segments = ids, .cache = &cache, .window = 2});
  cache.advance(3);
  SECTION("segments that stop") {
    CHECK_THROWS_WITH(attention(x, x, x, {.cache = &cache, .window = 2}), says("in every pass or in none"));
  }
  SECTION("a window that widens") {
    CHECK_THROWS_WITH(attention(x, x, x, {.segments = ids, .cache = &cache}), says("Start a new cache"));
  }
}

}  // namespace
}  // namespace tessera::test
