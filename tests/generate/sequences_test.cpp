// A KV cache with sequences, in a loop of one's own.

#include "models/golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

namespace tessera::test {
namespace {

TEST_CASE("Sequences of unequal lengths give the logits of their whole texts, in any order of rows") {
  Rank rank;
  const auto model = load_model(rank, GoldenCase(GENERATE("gemma3", "deepseek_v2", "qwen3_next")).folder);
  DecodingCache cache;
  const auto longer = cache.add_sequence(), shorter = cache.add_sequence();
  cache.select({longer});
  model->continued_logits({1, 9, {1, 2, 3, 4, 5, 6, 7, 8, 9}}, 0, cache);
  cache.select({longer, shorter});
  model->continued_logits({2, 1, {10, 20}}, 0, cache);
  cache.select({shorter, DecodingCache::no_sequence, longer});
  const auto found = model->continued_logits({3, 2, {21, 22, 0, 0, 11, 12}}, 0, cache);

  CHECK((cache.length_of(shorter) == 3 && cache.length_of(longer) == 12 && cache.length() == 12));
  CHECK(largest_error(to_vector(slice<"batch">(found, 0, 1)), to_vector(model->logits({1, 3, {20, 21, 22}}, 1))) <=
        1e-4);
  CHECK(largest_error(to_vector(slice<"batch">(found, 2, 1)),
                      to_vector(model->logits({1, 12, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}}, 10))) <= 1e-4);
}

TEST_CASE("A cache refuses selections that would mix its sequences up") {
  Rank rank = Rank::dry_run({{"data", 2}});
  const auto model = create_model(rank, find_preset("qwen3-tiny").value());
  initialize(*model, 1);
  const TokenBatch two_rows{2, 1, {1, 2}};
  DecodingCache cache;
  const auto first = cache.add_sequence(), second = cache.add_sequence(), third = cache.add_sequence();
  CHECK_THROWS_WITH(cache.select({first, first}), says("for two rows"));
  CHECK_THROWS_WITH(cache.select({7}), says("never added"));
  CHECK_THROWS_WITH(cache.select({DecodingCache::no_sequence}), says("at least one"));
  cache.select({first, second});
  CHECK_THROWS_WITH(model->continued_logits({1, 1, {1}}, 0, cache), says("was given 2"));
  model->continued_logits(two_rows, 0, cache);
  SECTION("another rank") {
    cache.select({second, first});
    CHECK_THROWS_WITH(model->continued_logits(two_rows, 0, cache), says("began on another rank"));
  }
  SECTION("a removed sequence") {
    cache.remove_sequence(first);
    CHECK_THROWS_WITH(model->continued_logits(two_rows, 0, cache), says("has been removed"));
  }
  SECTION("rotary positions that count from one length") {
    cache.select({first, third});
    const auto x = zeros<float, P<"batch length heads width">>(rank, {2, 1, 1, 2});
    CHECK_THROWS_WITH(Rotary(rank, RopeConfig(), 2)(x, {.cache = &cache}), says("have 0 to 1 positions"));
  }
  SECTION("a cache without sequences") {
    DecodingCache plain;
    model->continued_logits(two_rows, 0, plain);
    CHECK_THROWS_WITH(plain.add_sequence(), says("Start a new cache"));
  }
}

}  // namespace
}  // namespace tessera::test
