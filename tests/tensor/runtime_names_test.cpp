// Operations with names at run time do what those with names in their template arguments do.

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Unchecked = ShardedTensor<float, Auto>;

template <class Tensor>
concept SummableByName = requires(Tensor x) { sum(x, "a"); };
static_assert(SummableByName<Unchecked> && !SummableByName<ShardedTensor<float, P<"a@data">>>);

}  // namespace

TEST_CASE("Names at run time give the same results and layouts") {
  const std::vector<int> differing = on_first_rank({{"data", 2}, {"tensor", 2}}, [](Rank& rank) {
    const Unchecked x = random_normal<float, P<"a@data b@tensor c">>(rank, {2, 6, 3}, 1);
    const auto w = random_normal<float, P<"b@data d">>(rank, {6, 4}, 2);
    const auto scale = random_normal<float, P<"b">>(rank, {6}, 3);
    const std::string b = "b";
    const Name c = x.layout().names().back();
    const std::vector<std::pair<Unchecked, Unchecked>> pairs{
        {einsum(x, w, {"d", "a", c}), einsum<"d a c">(x, w)},
        {einsum(x, w, parse_layout("a c d@tensor")), einsum<P<"a c d@tensor">>(x, w)},
        {transpose(x, "c a b"), transpose<"c a b">(x)},
        {rename(x, b, "z"), rename<"b", "z">(x)},
        {split(x, b, "p q", {3, 2}), split<"b", "p q">(x, {3, 2})},
        {merge(x, {"a", "b"}, "z"), merge<"a b", "z">(x)},
        {concatenate(x, x, b), concatenate<"b">(x, x)},
        {slice(x, b, 1, 3), slice<"b">(x, 1, 3)},
        {sum(x, x.layout().names()), sum<"a b c">(x)},
        {sum(x, parse_layout("a c | unreduced(tensor)")), sum<P<"a c | unreduced(tensor)">>(x)},
        {mean(x, c), mean<"c">(x)},
        {max(x, "b a"), max<"b a">(x)},
        {softmax(x, b), softmax<"b">(x)},
        {log_softmax(x, b), log_softmax<"b">(x)},
        {logsumexp(x, b), logsumexp<"b">(x)},
        {cast<float>(argmax(x, b)), cast<float>(argmax<"b">(x))},
        {cumsum(x, b), cumsum<"b">(x)},
        {expand(x, "z", 2), expand<"z">(x, 2)},
        {rms_norm(x, b, scale, 0.1F), rms_norm<"b">(x, scale, 0.1F)},
        {layer_norm(x, b, scale, 0.1F), layer_norm<"b">(x, scale, 0.1F)},
        {layer_norm(x, b, scale, exp(scale), 0.1F), layer_norm<"b">(x, scale, exp(scale), 0.1F)}};
    std::vector<int> found;
    for (int i = 0; i < std::ssize(pairs); ++i) {
      const auto& [actual, expected] = pairs[i];
      if (to_vector(actual) != to_vector(expected) || actual.layout() != expected.layout()) found.push_back(i);
    }
    return found;
  });
  CAPTURE(differing);
  CHECK(differing.empty());
}

TEST_CASE("Names at run time are checked") {
  Rank rank;
  const Unchecked x = zeros<float, P<"a b">>(rank, {2, 3});
  CHECK_THROWS_WITH(sum(x, "z"), says("'z'"));
  CHECK_THROWS_WITH(sum(x, "a@data"), says("only dimension names"));
  CHECK_THROWS_AS(mean(x, {"a", "a"}), LayoutError);
  CHECK_THROWS_WITH(rename(x, "a", "p q"), says("exactly one dimension name"));
  CHECK_THROWS_WITH(rename(x, "a", Name("p q")), says("not one dimension name"));
  CHECK_THROWS_WITH(rename(x, "a", Name()), says("not one dimension name"));
  CHECK_THROWS_WITH(rename(x, "a", "b"), says("two dimensions would be called 'b'"));
  CHECK_THROWS_WITH(transpose(x, "b"), says("bad_permutation"));
}
