#include <numeric>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Floats = std::vector<float>;

/// 0, 1, 2, ...
template <class Spec>
auto counting(Rank& rank, const Shape& shape) {
  Floats values(element_count(sizes(shape)));
  std::iota(values.begin(), values.end(), 0.0F);
  return distribute<Spec>(rank, shape, values);
}

template <class Spec, class Tensor>
constexpr bool has_spec(const Tensor& /*x*/) {
  return std::is_same_v<typename Tensor::spec, Spec>;
}

/// It has no `backward`.
struct Remainder {
  void forward(const Shard<const float>& x, const Shard<const float>& y, const Shard<float>& z) const {
    for (std::size_t i = 0; i < z.elements.size(); ++i) z.elements[i] = std::fmod(x.elements[i], y.elements[i]);
  }
};

const Mesh two_by_two{{"data", 2}, {"tensor", 2}};

}  // namespace

TEST_CASE("Operations give the values that their definitions do") {
  Rank rank;
  const auto x = counting<P<"a@data b">>(rank, {2, 3});
  const auto y = counting<P<"b a">>(rank, {3, 2});
  CHECK(to_vector(x + y) == Floats{0, 3, 6, 4, 7, 10});
  CHECK(to_vector(x - counting<P<"a">>(rank, {2})) == Floats{0, 1, 2, 2, 3, 4});
  CHECK(to_vector(x * y / 2.0F) == Floats{0, 1, 4, 1.5, 6, 12.5});
  CHECK(to_vector(6.0F / (x + 1.0F)) == Floats{6, 3, 2, 1.5, 1.2F, 1});
  CHECK(to_vector(maximum(x, 4.0F - x)) == Floats{4, 3, 2, 3, 4, 5});
  CHECK(to_vector(sum<"a">(x)) == Floats{3, 5, 7});
  CHECK(to_vector(mean<"b">(x)) == Floats{1, 4});
  CHECK(item(max<"b a">(x)) == 5);
  CHECK(to_vector(transpose<"b a">(x)) == Floats{0, 3, 1, 4, 2, 5});
  CHECK(to_vector(concatenate<"b">(x, slice<"b">(x, 2, 1))) == Floats{0, 1, 2, 2, 3, 4, 5, 5});
  CHECK(to_vector(sum<"q">(split<"z", "p q">(merge<"a b", "z">(x), {3, 2}))) == Floats{1, 5, 9});
  CHECK(to_vector(einsum<"c a">(x, rename<"a", "c">(y))) == Floats{10, 28, 13, 40});
  CHECK(to_vector(einsum<"a">(x, y)) == Floats{10, 40});
  CHECK(to_vector(cast<float>(cast<bfloat16>(x + 256.0F))) == Floats{256, 256, 258, 260, 260, 260});
  CHECK(to_vector(lookup<float>(y, distribute<P<"n">>(rank, {2}, std::vector{2, 0}))) == Floats{4, 5, 0, 1});
}

TEST_CASE("Results and gradients carry their layouts in their types") {
  Rank rank;
  const auto x = track(counting<P<"batch@data embed | reduced(tensor)">>(rank, {2, 2}));
  const auto w = track(counting<P<"embed mlp@tensor | reduced(data)">>(rank, {2, 2}));
  const auto h = einsum<"batch mlp">(x, w);
  const auto loss = sum<P<" | unreduced(data,tensor)">>(h);
  const Gradients gradients = backward(loss);
  CHECK(has_spec<P<"batch@data mlp@tensor">>(h));
  CHECK(has_spec<P<"batch@data embed | unreduced(tensor)">>(gradients[x]));
  CHECK(has_spec<P<"embed mlp@tensor | unreduced(data)">>(gradients[w]));
  CHECK(to_vector(gradients[w]) == Floats{2, 2, 4, 4});

  const ShardedTensor<float, Auto> any = h;
  CHECK(has_spec<Auto>(any * h));
  CHECK(has_spec<Auto>(reshard<Constraint<P<"batch mlp">>>(h)));
  CHECK(has_spec<P<"batch@data mlp@tensor">>(checked<P<"batch@data mlp@tensor">>(any)));
  CHECK_THROWS_WITH(checked<P<"batch mlp">>(any), says("[batch@data mlp@tensor], not as [batch mlp]"));
}

TEST_CASE("A rank holds its own part, and uneven parts are short or empty at the end") {
  const auto parts = on_each_rank(two_by_two, [](Rank& rank) {
    return rank.device().download<float>(counting<P<"a@(tensor,data)">>(rank, {uneven(3)}).local());
  });
  CHECK(parts == std::vector<Floats>{{0}, {2}, {1}, {}});
  const auto boxes = on_each_rank(two_by_two, [](Rank& rank) {
    const auto x = counting<P<"a@tensor">>(rank, {uneven(3)});
    static_assert(std::same_as<decltype(x)::element_type, float>);
    return std::vector{x.local_box().origin[0], x.local_box().extents[0]};
  });
  CHECK(boxes == std::vector<std::vector<std::int64_t>>{{0, 2}, {2, 1}, {0, 2}, {2, 1}});
}

TEST_CASE("Random values do not depend on the mesh") {
  const auto draw = [](Rank& rank) {
    return to_vector(random_normal<float, P<"a@tensor b@data">>(rank, {6, uneven(5)}, 7));
  };
  CHECK(on_first_rank(two_by_two, draw) == on_first_rank({}, draw));
}

TEST_CASE("What does not fit is refused before any data moves") {
  Rank rank = Rank::dry_run({{"tensor", 4}});
  const auto x = zeros<float, P<"a@tensor b">>(rank, {8, 6});
  CHECK_THROWS_WITH(reshard<P<"a b@tensor">>(x),
                    says("indivisible") && says("'b' has the extent 6") && says("1, 2, 3, 6"));
  CHECK_THROWS_WITH(reshard<P<"a b@stage">>(x), says("unknown_axis") && says("'stage'"));
  CHECK_THROWS_WITH((x + zeros<float, P<"b">>(rank, {5})), says("mismatched_extents") && says("[8, 6] and [5]"));
  CHECK_THROWS_WITH((split<"a", "p q">(x, {2, 4})), says("unshardable_reshape"));
  CHECK_THROWS_WITH((split<"a", "p q">(x, {4, 4})), says("do not multiply"));
  CHECK_THROWS_WITH(slice<"b">(x, 4, 3), says("not within the 6"));
  CHECK_THROWS_WITH(concatenate<"b">(x, zeros<float, P<"a@tensor b">>(rank, {4, 6})), says("differ in more than 'b'"));
  CHECK_THROWS_WITH((zeros<float, P<"a b">>(rank, {8})), says("one size"));
  CHECK_THROWS_WITH(distribute<P<"a">>(rank, {3}, Floats{1, 2}), says("3 elements, and 2 were given"));
  CHECK_THROWS_WITH(sum<"c">(ShardedTensor<float, Auto>(x)), says("no dimension 'c'"));
  CHECK_THROWS_WITH(item(x), says("not one element"));
  Rank other;
  CHECK_THROWS_WITH((x + zeros<float, P<"b">>(other, {6})), says("different ranks"));
  CHECK(rank.communicator().traffic().empty());
}

TEST_CASE("With fewer heads than ranks, each rank gets a copy, and the copies' gradients are summed") {
  const auto [heads, gradient] = on_first_rank({{"tensor", 4}}, [](Rank& rank) {
    const auto x = track(counting<P<"kv@tensor">>(rank, {4}));
    const auto copies = split_heads<"kv", "heads width">(x, 2);
    return std::pair(to_vector(copies),
                     to_vector(backward(copies, counting<P<"heads@tensor width">>(rank, {4, 2}))[x]));
  });
  CHECK(heads == Floats{0, 1, 0, 1, 2, 3, 2, 3});
  CHECK(gradient == Floats{0 + 2, 1 + 3, 4 + 6, 5 + 7});
}

TEST_CASE("Heads that do not nest with the ranks are repeated until they do") {
  const auto [heads, gradient] = on_first_rank({{"tensor", 3}}, [](Rank& rank) {
    const auto x = track(counting<P<"kv@tensor">>(rank, {uneven(4)}));
    const auto copies = split_heads<"kv", "heads width">(x, 2);
    return std::pair(to_vector(copies),
                     to_vector(backward(copies, counting<P<"heads@tensor width">>(rank, {6, 2}))[x]));
  });
  CHECK(heads == Floats{0, 1, 0, 1, 0, 1, 2, 3, 2, 3, 2, 3});
  CHECK(gradient == Floats{0 + 2 + 4, 1 + 3 + 5, 6 + 8 + 10, 7 + 9 + 11});
}

TEST_CASE("A number is not rounded to a narrow tensor's type") {
  Rank rank;
  const auto x = full<bfloat16, P<"">>(rank, {}, 256);
  CHECK(item(cast<float>(x / 257.0F)) == 1 - 1.0F / 256);
  CHECK(item(cast<float>(257.0F / (x * 0.75F))) == static_cast<float>(bfloat16(257.0F / 192)));
}

TEST_CASE("Shards go round a ring, and gradients go back") {
  const auto [rotated, gradient] = on_first_rank({{"context", 3}}, [](Rank& rank) {
    const auto x = track(counting<P<"length@context">>(rank, {6}));
    const auto y = rotate_shards<"length">(x);
    return std::pair(to_vector(y), to_vector(backward(y, detach(x))[x]));
  });
  CHECK(rotated == Floats{4, 5, 0, 1, 2, 3});
  CHECK(gradient == Floats{2, 3, 4, 5, 0, 1});
}

TEST_CASE("A norm gathers its scale only if it must, and leaves the gradient's sum pending") {
  Rank rank = Rank::dry_run(two_by_two);
  const auto q = zeros<float, P<"batch@data heads@tensor head_dim">>(rank, {2, 2, 8});
  const auto aligned = track(zeros<float, P<"head_dim | reduced(data,tensor)">>(rank, {8}));
  backward(rms_norm<"head_dim">(q, aligned, 1e-6F), q);
  CHECK(rank.communicator().traffic().empty());

  const auto split = track(zeros<float, P<"head_dim@tensor | reduced(data)">>(rank, {8}));
  backward(rms_norm<"head_dim">(q, split, 1e-6F), q);
  CHECK(calls(rank, Collective::all_gather, "tensor") == 1);
  CHECK(calls(rank, Collective::reduce_scatter, "tensor") == 1);
  CHECK(rank.communicator().traffic().size() == 2);
}

TEST_CASE("A started reshard overlaps the work before its wait in both passes") {
  Rank rank = Rank::dry_run(two_by_two);
  const auto x = track(zeros<float, P<"a@data">>(rank, {4}));
  const auto y = track(zeros<float, P<"a@tensor">>(rank, {4}));
  const auto pending = start_reshard<P<"a | reduced(data)">>(x);
  const auto meanwhile = reshard<P<"a | reduced(tensor)">>(y);
  const auto loss = sum<"a">(reshard<P<"a">>(meanwhile)) + sum<"a">(reshard<P<"a">>(pending.wait()));
  backward(loss);
  std::string order;
  for (const Traffic& entry : rank.communicator().traffic()) order += to_string(entry.axes) + " ";
  CHECK(order == "data tensor data tensor ");
}

TEST_CASE("Neither attention nor the loss stores its whole matrix") {
  Rank rank = Rank::dry_run({});
  constexpr std::int64_t length = 16384, vocabulary = 248320;
  const auto q = track(zeros<float, P<"batch length heads width">>(rank, {1, length, 1, 16}));
  const auto head = track(zeros<float, P<"vocab embed">>(rank, {vocabulary, 16}));
  const auto hidden = merge<"heads width", "embed">(attention(q, q, q));
  backward(cross_entropy(hidden, head, zeros<std::int32_t, P<"batch length">>(rank, {1, length})));
  CHECK(rank.device().usage().peak_bytes < length * length * 4 / 5);
  CHECK(rank.device().usage().product_flops > 6.0 * length * vocabulary * 16);
  CHECK_THROWS_WITH(to_vector(q), says("holds no values"));
}

TEST_CASE("The loss is the same in many chunks as by its definition") {
  Rank rank;
  constexpr std::int64_t rows = 300, vocabulary = 40000;
  const auto hidden = track(random_normal<float, P<"row embed">>(rank, {rows, 4}, 1));
  const auto head = track(random_normal<float, P<"vocab embed">>(rank, {vocabulary, 4}, 2));
  std::vector<std::int32_t> ids(rows);
  for (std::int32_t i = 0; i < rows; ++i) ids[i] = i * 133;
  const auto targets = distribute<P<"row">>(rank, {rows}, ids);

  const auto fused = cross_entropy(hidden, head, targets);
  const auto plain = sum<"row">(log(sum<"vocab">(exp(einsum<"row vocab">(hidden, head)))) -
                                einsum<"row">(hidden, lookup<float>(head, targets)));
  CHECK(std::abs(item(fused) / item(plain) - 1) < 1e-5);
  const Gradients actual = backward(fused * 0.5F), expected = backward(plain * 0.5F);
  CHECK(largest_error(to_vector(actual[hidden]), to_vector(expected[hidden])) < 1e-4);
  CHECK(largest_error(to_vector(actual[head]), to_vector(expected[head])) < 1e-4);
}

TEST_CASE("The tape says when it is misused") {
  Rank rank;
  const auto plain = counting<P<"a">>(rank, {3});
  const auto x = track(plain), unused = track(plain);
  const auto loss = sum<"a">(x * x);
  const Gradients gradients = backward(loss);
  CHECK(to_vector(gradients[unused]) == Floats{0, 0, 0});
  CHECK_THROWS_WITH(gradients[plain], says("track(x)"));
  CHECK_THROWS_WITH(backward(loss), says("differentiated before"));
  CHECK_THROWS_WITH(backward(sum<"a">(detach(x))), says("no tracked tensor"));
  CHECK_THROWS_WITH(backward(sum<"a">(remat([&](const auto& y) { return y * x; }, unused))),
                    says("not one of its inputs"));
  CHECK(to_vector(backward(sum<"a">(x * x))[x]) == Floats{0, 2, 4});
  const NoGradients untracked(rank);
  CHECK_THROWS_WITH(backward(sum<"a">(x)), says("NoGradients"));
}

TEST_CASE("Adding up a gradient overwrites no term that something else holds") {
  Rank rank;
  const Floats own{1, 2, 3};
  const auto borrowed = from_local<float, P<"a">>(rank, {3}, Array::borrow(own.data(), {3}));
  for (const auto& seed : {borrowed, borrowed + 0.0F}) {
    // A sum passes one and the same gradient to both of its operands.
    const auto x = track(counting<P<"a">>(rank, {3})), y = track(x * 2.0F), z = track(counting<P<"a">>(rank, {3}));
    const Gradients gradients = backward(x + y + z + x, seed);
    CHECK(to_vector(gradients[x]) == Floats{4, 8, 12});
    CHECK(to_vector(gradients[y]) == Floats{1, 2, 3});
    CHECK(to_vector(gradients[z]) == Floats{1, 2, 3});
    CHECK(to_vector(seed) == Floats{1, 2, 3});
  }
}

TEST_CASE("Records are freed with their tensors, however long the chain") {
  Rank rank = Rank::dry_run({});
  {
    auto x = track(zeros<float, P<"a">>(rank, {2}));
    for (int i = 0; i < 100000; ++i) x = exp(x);
    CHECK(rank.device().usage().live_bytes > 100000);
  }
  CHECK(rank.device().usage().live_bytes == 0);
}

TEST_CASE("A caller's buffer becomes a tensor without a copy") {
  Rank rank;
  const Floats own{1, 2, 3};
  const auto x = from_local<float, P<"a@data">>(rank, {3}, Array::borrow(own.data(), {3}));
  CHECK(reshard<P<"a">>(x).local().data<float>() == own.data());
  CHECK(item(sum<"a">(x)) == 6);
  CHECK_THROWS_WITH((from_local<float, P<"a">>(rank, {4}, x.local())),
                    says("holds float32 [4]") && says("given float32 [3]"));
}

TEST_CASE(
    "An element-wise operation of one's own keeps its input's layout, and needs no backward until it is tracked") {
  using Spec = P<"a@data | reduced(tensor)">;
  const auto [remainders, sent] = on_first_rank(two_by_two, [](Rank& rank) {
    const auto z = apply_elementwise(Remainder{}, counting<Spec>(rank, {4}), full<float, Spec>(rank, {4}, 3));
    static_assert(std::is_same_v<decltype(z)::spec, Spec>);
    const std::size_t collectives = rank.communicator().traffic().size();
    return std::pair(to_vector(z), collectives);
  });
  CHECK(remainders == Floats{0, 1, 2, 0});
  CHECK(sent == 0);

  Rank rank;
  const auto x = counting<P<"a">>(rank, {4});
  CHECK_THROWS_WITH(apply_elementwise(Remainder{}, x, track(x)), says("apply_elementwise") && says("has no backward"));
  CHECK_THROWS_WITH(apply_elementwise(Remainder{}, x, counting<P<"a">>(rank, {3})), says("disagree on 'a'"));
  const ShardedTensor<float, Auto> other = counting<P<"b">>(rank, {4});
  CHECK_THROWS_WITH(apply_elementwise(Remainder{}, x, other), says("the same dimensions"));
}
