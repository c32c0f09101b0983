// Experts on several hosts.

#include <random>
#include <set>

#include "cluster/hosts.hpp"
#include "models/golden_case.hpp"
#include "models/gradients.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

StepTrace step_of_moe(Rank& rank, const DecoderOptions& options) {
  const Qwen3Moe<> model(
      rank, {.base = tiny_base, .experts = {.router = {.experts = 8, .top_k = 3}, .expert_width = 8}}, options);
  initialize(model, 1);
  const float loss = accumulate_gradients(model, tiny_rows(16));
  return take_step(model, loss);
}

TEST_CASE("Experts on several hosts give one rank's gradients") {
  const auto [mesh, hosts] = GENERATE(table<const char*, std::vector<int>>({
      {"expert=4", {0, 0, 1, 1}},
      {"expert=4", {0, 1, 2, 3}},
      {"expert=4", {0, 0, 0, 1}},
      {"expert=4", {0, 1, 0, 1}},
      {"expert=8", {0, 0, 1, 1, 2, 2, 3, 3}},
      {"expert=4,tensor=2", {0, 0, 0, 0, 1, 1, 1, 1}},
      {"fsdp=2,expert=4", {0, 0, 1, 1, 2, 2, 3, 3}},
  }));
  const DecoderOptions options = GENERATE(DecoderOptions{}, DecoderOptions{.recompute = true},
                                          DecoderOptions{.recompute = true, .batch_split = true});
  CAPTURE(mesh, hosts, options.recompute, options.batch_split);
  Rank alone;
  const StepTrace expected = step_of_moe(alone, {});
  const StepTrace found =
      on_hosts(Mesh::parse(mesh), hosts, [&](Rank& rank, FarBytes&) { return step_of_moe(rank, options); })[0];
  CHECK(std::abs(found.loss - expected.loss) < 1e-5);
  CHECK(gradient_error(found, expected) < 1e-4);
}

TEST_CASE("Two legs change nothing about a dispatch in fp8, with or without recomputation") {
  const Mesh mesh{{"expert", 4}};
  const StepTrace expected = on_first_rank(mesh, [](Rank& rank) { return step_of_moe(rank, {.fp8_dispatch = true}); });
  const bool recompute = GENERATE(false, true);
  const StepTrace found = on_hosts(mesh, {0, 0, 1, 1}, [&](Rank& rank, FarBytes&) {
    return step_of_moe(rank, {.recompute = recompute, .fp8_dispatch = true});
  })[0];
  CHECK(gradient_error(found, expected) < 1e-4);
}

TEST_CASE("A token crosses the network once for each other host that needs it, as codes if asked") {
  constexpr std::int64_t tokens = 60, width = 24, k = 4, experts = 12, ranks = 6, host_count = 3;
  std::mt19937 random(1);
  std::vector<std::int32_t> chosen(tokens * k);
  for (std::int32_t& expert : chosen) expert = static_cast<std::int32_t>(random() % experts);
  std::int64_t crossings = 0;
  for (std::int64_t token = 0; token < tokens; ++token) {
    std::set<std::int64_t> needed;
    for (std::int64_t i = 0; i < k; ++i) needed.insert(chosen[token * k + i] * host_count / experts);
    needed.erase(token * host_count / tokens);
    crossings += std::ssize(needed);
  }

  const bool fp8 = GENERATE(false, true);
  const auto sent = on_hosts({{"expert", ranks}}, {0, 0, 1, 1, 2, 2}, [&](Rank& rank, FarBytes& far) {
    const auto choices = distribute<P<"token@expert choice">>(rank, {tokens, k}, chosen);
    const auto routing = plan_dispatch<P<"experts@expert">>(choices, experts);
    dispatch(zeros<bfloat16, P<"token@expert embed">>(rank, {tokens, width}), routing, {.fp8 = fp8}).local();
    return far;
  });
  FarBytes total;
  for (const FarBytes& far : sent) {
    for (const auto& [dtype, bytes] : far) total[dtype] += bytes;
  }
  CHECK(total[DType::bfloat16] == (fp8 ? 0 : crossings * width * 2));
  CHECK(total[DType::e4m3] == (fp8 ? crossings * width : 0));
  CHECK(total[DType::float32] == (fp8 ? crossings * 4 : 0));
}

TEST_CASE("Recomputation keeps a sparse layer's tokens, and not a row for each of their experts") {
  const auto kept_by_layer = [](std::int64_t k) {
    const auto kept = [k](std::int64_t layers) {
      Rank rank = Rank::dry_run({{"expert", 4}});
      const Qwen3Moe<> model(
          rank, {.base = {.hidden_size = 512, .layers = layers}, .experts = {.router = {.experts = 16, .top_k = k}}},
          {.recompute = true});
      initialize(model, 1);
      const std::int64_t weights = rank.device().usage().live_bytes;
      const auto loss = model.summed_loss(random_batch(4, 256));
      return rank.device().usage().live_bytes - weights;
    };
    return kept(3) - kept(2);
  };
  constexpr std::int64_t row_for_each_token = std::int64_t{256} * 512 * 4;
  CHECK(kept_by_layer(8) - kept_by_layer(1) < row_for_each_token / 4);
  CHECK(kept_by_layer(8) < 4 * row_for_each_token);
}

}  // namespace
}  // namespace tessera::test
