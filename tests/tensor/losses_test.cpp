// The losses that never store the logits. property_test.cpp has their numerical gradients and random layouts.

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/parameter/parameter.hpp"
#include "tessera/tensor.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

/// Every fifth is negative.
std::vector<std::int32_t> spread_targets(std::int64_t count, std::int64_t vocabulary) {
  std::vector<std::int32_t> ids(count);
  for (std::int64_t i = 0; i < count; ++i) ids[i] = i % 5 == 4 ? -100 : static_cast<std::int32_t>(i * 133 % vocabulary);
  return ids;
}

template <class Hidden, class Head>
auto plain_log_softmax(const Hidden& hidden, const Head& head, float temperature = 1) {
  const auto logits = einsum<"row vocab">(hidden, head) / temperature;
  return logits - log(sum<"vocab">(exp(logits)));
}

void check_agreement(const std::vector<float>& actual, const std::vector<float>& expected) {
  CHECK(largest_magnitude(expected) > 0);
  CHECK(largest_error(actual, expected) <= 2e-5 * largest_magnitude(expected));
}

using StoredHead = Parameter<P<"vocab@tensor embed@fsdp">>;
using HeadInUse = P<"vocab@tensor embed | reduced(fsdp)">;
using HiddenStates = P<"batch@fsdp length embed | reduced(tensor)">;
using PerToken = P<"batch@fsdp length">;

}  // namespace

TEST_CASE("Losses in many chunks equal their definitions") {
  Rank rank;
  constexpr std::int64_t rows = 140, vocabulary = 33000;  // A chunk has 128 rows.
  const auto hidden = track(random_normal<float, P<"row embed">>(rank, {rows, 4}, 1));
  const auto head = track(random_normal<float, P<"vocab embed">>(rank, {vocabulary, 4}, 2));
  const auto weights = track(random_normal<float, P<"row">>(rank, {rows}, 3));
  const auto targets = distribute<P<"row">>(rank, {rows}, spread_targets(rows, vocabulary));
  const auto check_like = [&](const auto& fused, const auto& plain) {
    check_agreement(to_vector(fused), to_vector(plain));
    const Gradients actual = backward(fused * 0.5F), expected = backward(plain * 0.5F);
    check_agreement(to_vector(actual[hidden]), to_vector(expected[hidden]));
    check_agreement(to_vector(actual[head]), to_vector(expected[head]));
    check_agreement(to_vector(actual[weights]), to_vector(expected[weights]));
  };
  const auto plain_logprobs = [&] {
    std::vector<std::int32_t> ids = to_vector(targets);
    std::vector<float> counted(rows);
    for (std::int64_t i = 0; i < rows; ++i) {
      counted[i] = ids[i] < 0 ? 0 : 1;
      ids[i] = std::max(ids[i], 0);
    }
    CHECK(to_vector(target_mask(targets)) == counted);
    const auto picked = einsum<"row">(hidden, lookup<float>(head, distribute<P<"row">>(rank, {rows}, ids)));
    return (picked - log(sum<"vocab">(exp(einsum<"row vocab">(hidden, head))))) * target_mask(targets);
  };

  SECTION("cross_entropy with weights") {
    check_like(cross_entropy(hidden, head, targets, weights), -sum<"row">(plain_logprobs() * weights));
  }
  SECTION("token_logprobs") {
    check_like(sum<"row">(tanh(token_logprobs(hidden, head, targets) / 16.0F) * weights),
               sum<"row">(tanh(plain_logprobs() / 16.0F) * weights));
  }
  SECTION("kl_divergence") {
    const auto teacher_hidden = random_normal<float, P<"row embed">>(rank, {rows, 6}, 4);
    const auto teacher_head = random_normal<float, P<"vocab embed">>(rank, {vocabulary, 6}, 5);
    const auto taught = plain_log_softmax(teacher_hidden, teacher_head, 2);
    check_like(kl_divergence(hidden, head, teacher_hidden, teacher_head, weights, 2),
               sum<"row">(sum<"vocab">(exp(taught) * (taught - plain_log_softmax(hidden, head, 2))) * weights));
  }
}

TEST_CASE("Losses are typed, and take heads with empty shards, in either element type") {
  const auto train = [](Rank& rank) {
    const Extent batch = uneven(1), vocabulary = uneven(5);  // The second row and the fourth shard are empty.
    const StoredHead head(rank, {vocabulary, 4}, {.kind = ParameterKind::table});
    const StoredHead teacher_head(rank, {vocabulary, 6}, {.kind = ParameterKind::table});
    head.assign(random_normal<float, P<"vocab embed">>(rank, head.shape(), 1));
    teacher_head.assign(random_normal<float, P<"vocab embed">>(rank, teacher_head.shape(), 2));
    const auto hidden = track(random_normal<float, HiddenStates>(rank, {batch, 7, 4}, 3));
    const auto narrow = track(random_normal<bfloat16, HiddenStates>(rank, {batch, 7, 6}, 4));
    const auto targets = distribute<PerToken>(rank, {batch, 7}, spread_targets(7, 5));
    const auto weights = random_normal<bfloat16, PerToken>(rank, {batch, 7}, 5);

    using Loss = ShardedTensor<float, P<"| unreduced(fsdp)">>;
    const Loss weighted = cross_entropy(hidden, head.as<HeadInUse>(), targets, weights);
    const ShardedTensor<float, PerToken> logprobs = token_logprobs(hidden, head.as<HeadInUse>(), targets);
    const Loss divergence =
        kl_divergence(hidden, head.as<HeadInUse>(), narrow, teacher_head.as<HeadInUse>(), target_mask(targets), 1.5F);
    const Gradients gradients = backward(weighted + divergence + sum<P<"| unreduced(fsdp)">>(exp(logprobs)));
    std::vector found{to_vector(weighted), to_vector(logprobs), to_vector(divergence), to_vector(gradients[hidden]),
                      to_vector(head.gradient())};
    const bool teacher_learns = largest_magnitude(to_vector(teacher_head.gradient())) > 0 ||
                                largest_magnitude(to_vector(cast<float>(gradients[narrow]))) > 0;

    // With the roles exchanged, the student computes in bfloat16.
    backward(kl_divergence(narrow, teacher_head.as<HeadInUse>(), hidden, head.as<HeadInUse>()));
    backward(sum<"batch length">(token_logprobs(narrow, teacher_head.as<HeadInUse>(), targets)));
    found.push_back(to_vector(teacher_head.gradient()));
    return std::pair(found, teacher_learns);
  };
  const auto expected = on_first_rank({}, train).first;
  for (const auto& [found, teacher_learns] : on_each_rank({{"fsdp", 2}, {"tensor", 4}}, train)) {
    CHECK(!teacher_learns);
    for (std::size_t i = 0; i < expected.size(); ++i) check_agreement(found[i], expected[i]);
  }
}

TEST_CASE("Losses take about the memory of the plain cross-entropy, at Qwen3-8B's sizes") {
  constexpr std::int64_t vocabulary = 151936, width = 4096, batch = 8, length = 4096;
  for (const Mesh& mesh : {Mesh{}, Mesh{{"fsdp", 2}, {"tensor", 2}}}) {
    const auto peak_of = [&](const auto& loss) {
      Rank rank = Rank::dry_run(mesh);
      const StoredHead head(rank, {vocabulary, width}, {.kind = ParameterKind::table});
      head.initialize(1);
      const auto teacher_head = zeros<bfloat16, HeadInUse>(rank, {vocabulary, width});
      const auto teacher_hidden = zeros<bfloat16, HiddenStates>(rank, {batch, length, width});
      const auto hidden = track(zeros<bfloat16, HiddenStates>(rank, {batch, length, width}));
      const auto targets = zeros<std::int32_t, PerToken>(rank, {batch, length});
      const std::int64_t before = rank.device().usage().live_bytes;
      backward(loss(hidden, head.as<HeadInUse>(), targets, teacher_hidden, teacher_head));
      return static_cast<double>(rank.device().usage().peak_bytes - before);
    };
    const double plain =
        peak_of([](const auto& x, const auto& w, const auto& ids, const auto&...) { return cross_entropy(x, w, ids); });
    CAPTURE(to_string(mesh), plain);
    CHECK(plain < 4.0 * batch * length * vocabulary / mesh.size());  // What the logits alone would take.
    CHECK(peak_of([](const auto& x, const auto& w, const auto& ids, const auto&...) {
            return cross_entropy(x, w, ids, target_mask(ids));
          }) < 1.01 * plain);
    CHECK(peak_of([](const auto& x, const auto& w, const auto& ids, const auto&...) {
            return sum<"batch length">(token_logprobs(x, w, ids));
          }) < 1.01 * plain);
    CHECK(peak_of([](const auto& x, const auto& w, const auto& ids, const auto& y, const auto& v) {
            return kl_divergence(x, w, y, v, target_mask(ids), 2);
          }) < 1.01 * plain);
  }
}

TEST_CASE("Losses refuse operands that do not meet") {
  Rank rank;
  const auto hidden = zeros<float, P<"row embed">>(rank, {3, 4});
  const auto head = zeros<float, P<"vocab embed">>(rank, {5, 4});
  const auto targets = zeros<std::int32_t, P<"row">>(rank, {3});
  const auto matrix = [&](std::string_view layout, const Shape& shape) {
    return distribute(rank, parse_layout(layout), shape, std::vector<float>(element_count(sizes(shape))));
  };
  CHECK_THROWS_WITH(cross_entropy(hidden, head, targets, matrix("row", {2})), says("disagree on 'row'"));
  CHECK_THROWS_WITH(cross_entropy(hidden, head, targets, matrix("other", {3})), says("the targets' dimensions"));
  CHECK_THROWS_WITH(token_logprobs(hidden, head, full<std::int32_t, P<"row">>(rank, {3}, 5)),
                    says("target 5 is outside the vocabulary"));
  CHECK_THROWS_WITH(kl_divergence(hidden, head, hidden, matrix("vocab embed", {6, 4})), says("the teacher's [3, 6]"));
  CHECK_THROWS_WITH(kl_divergence(hidden, head, matrix("row embed", {2, 4}), head), says("the teacher's [2, 5]"));
  CHECK_THROWS_WITH(kl_divergence(hidden, head, matrix("embed row", {4, 3}), head), says("and then a width"));
  CHECK_THROWS_WITH(kl_divergence(hidden, head, hidden, head, 0), says("the temperature is 0"));

  const Parameter<P<"vocab embed">> quantized(rank, {5, 4}, {.recipe = Recipe::fp8_full()});
  quantized.initialize(1);
  CHECK_THROWS_WITH(token_logprobs(hidden, quantized.as<P<"vocab embed">>(), targets), says("only einsum and gmm"));
  CHECK_THROWS_WITH(kl_divergence(hidden, head, hidden, quantized.as<P<"vocab embed">>()), says("only einsum and gmm"));

  const auto fault = [](std::string_view teacher_hidden, std::string_view teacher_head) {
    return rules::kl_divergence(parse_layout("row@data embed"), parse_layout("vocab@tensor embed"),
                                parse_layout(teacher_hidden), parse_layout(teacher_head))
        .fault;
  };
  CHECK(fault("row@data wide", "vocab@tensor wide") == Fault::none);
  CHECK(fault("row wide", "vocab@tensor wide") == Fault::mismatched_sharding);
  CHECK(fault("row@data wide", "vocab wide") == Fault::mismatched_sharding);
  CHECK(fault("row@data wide", "vocab@tensor wide@fsdp") == Fault::hidden_communication);
}
