// Misuse that only extents or values show is refused with its cause.

#include "support/catch.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

TEST_CASE("Attention and rope refuse extents that do not fit") {
  Rank rank;
  const auto queries = zeros<float, P<"b l h d">>(rank, {2, 4, 6, 8});
  const auto keys = [&](const Shape& shape) { return zeros<float, P<"b s g d">>(rank, shape); };
  const auto fitting = keys({2, 4, 3, 8});
  CHECK(sizes(attention(queries, fitting, fitting).shape()) == Dims{2, 4, 6, 8});
  for (const Shape& shape : {Shape{1, 4, 3, 8}, Shape{2, 3, 3, 8}, Shape{2, 4, 4, 8}, Shape{2, 4, 3, 4}}) {
    CAPTURE(to_string(sizes(shape)));
    CHECK_THROWS_WITH(attention(queries, keys(shape), keys(shape)), says("do not fit"));
  }
  CHECK_THROWS_WITH(attention(queries, fitting, keys({2, 5, 3, 8})), says("do not fit"));
  CHECK_THROWS_WITH(attention(queries, fitting, fitting, {.segments = zeros<std::int32_t, P<"b s">>(rank, {2, 3})}),
                    says("the segments have the shape [2, 3]"));
  CHECK_THROWS_WITH(rope(queries, zeros<float, P<"pairs">>(rank, {5})), says("5 pairs do not fit in the width 8"));
}

TEST_CASE("Heads, biases and losses of the wrong size are refused") {
  Rank rank;
  const auto x = zeros<float, P<"a">>(rank, {8});
  CHECK_THROWS_WITH((split_heads<"a", "heads width">(x, 3)), says("do not make 3 heads"));
  CHECK_THROWS_WITH(top_k<"choice">(x, 2, {.bias = zeros<float, P<"a">>(rank, {7})}), says("[7], not [8]"));
  CHECK_THROWS_WITH(backward(track(ShardedTensor<float, Auto>(x))), says("is no scalar"));
  CHECK_THROWS_WITH(Rank::dry_run({{"data", 2}}, 2), says("has no rank 2"));
}

TEST_CASE("A routing needs an expert, and takes back only its own rows") {
  Rank rank;
  const auto choices = zeros<std::int32_t, P<"token choice">>(rank, {2, 1});
  CHECK_THROWS_WITH(plan_dispatch<P<"experts">>(choices, 0), says("there must be an expert"));
  const auto routing = plan_dispatch<P<"experts">>(choices, 2);
  CHECK_THROWS_WITH(
      combine(zeros<float, P<"rows embed">>(rank, {3, 4}), zeros<float, P<"token choice">>(rank, {2, 1}), routing),
      says("not the 2 rows"));
}

TEST_CASE("An array is never read or written beyond its elements") {
  Rank rank;
  Device& device = rank.device();
  const Array array = device.full(DType::float32, {2, 3}, 1);
  CHECK_THROWS_WITH(array.data<std::int32_t>(), says("holds float32, not int32"));
  CHECK_THROWS_WITH(array.reshaped({7}), says("differ in size"));
  CHECK(array.flat_part(2, 4).size() == 4);
  CHECK_THROWS_WITH(array.flat_part(3, 4), says("not within 6"));
  CHECK_THROWS_WITH(array.flat_part(-1, 2), says("not within 6"));
  CHECK_THROWS_WITH(array.with_host_copy({1, 2}), says("no copy"));
  CHECK_THROWS_WITH(device.empty(DType::float32, {2, -3}), says("cannot have the shape"));
  CHECK_THROWS_WITH(device.upload<float>(std::vector<float>(5), {2, 3}), says("has 24 bytes, not 20"));
}
