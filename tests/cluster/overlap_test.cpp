// How many calls a step makes, and what runs beside them.

#include <algorithm>

#include "cluster/hosts.hpp"
#include "models/golden_case.hpp"
#include "models/gradients.hpp"
#include "support/catch.hpp"
#include "tessera/plan/training_planner.hpp"

namespace tessera::test {
namespace {

Plan plan_of_8b(const std::string& recipe) {
  TrainSettings settings;
  settings.model = "qwen3-8b";
  settings.mesh = "fsdp=128";
  settings.batch = 256;
  settings.seq = 4096;
  settings.quantization = recipe;
  return TrainingPlanner(settings, {}, find_hardware("h100").value()).plan();
}

TEST_CASE("Qwen3-8B on 128 GPUs makes at most 5 calls a layer, and waits for under 5% of a step") {
  const std::string recipe = GENERATE("none", "fp8_block");
  CAPTURE(recipe);
  const Plan plan = plan_of_8b(recipe);
  std::int64_t count = 0;
  for (const Traffic& entry : plan.collectives) count += entry.calls;
  CHECK(count <= 5 * 36);
  CHECK(plan.compute_seconds() > 0.95 * plan.seconds);
}

/// For each transfer of the first step whose name starts so, whether a product began while it was under way.
std::vector<bool> overlaps(const Mesh& mesh, const std::string& kind) {
  Rank rank = Rank::dry_run(mesh);
  const Qwen3<> model(rank, {.hidden_size = 512, .intermediate_size = 1024, .layers = 12});
  initialize(model, 1);
  const auto timeline = std::make_shared<Timeline>();
  rank.device().record_to(timeline);
  accumulate_gradients(model, random_batch(8, 16), 2);
  // A transfer is noted when its wait ends, so only the order of events matters, and not how long they took.
  double last_product = -1;
  std::vector<bool> found;
  for (const Timeline::Span& span : timeline->spans) {
    if (span.name.ends_with("Gemm")) last_product = span.start;
    if (span.track == Timeline::Track::transfer && span.name.starts_with(kind))
      found.push_back(last_product > span.start);
  }
  return found;
}

TEST_CASE("From the first step on, gathers and gradient sums run beside products") {
  const std::vector<bool> scatters = overlaps({{"fsdp", 4}}, "reduce-scatter");
  CHECK(scatters.size() <= 2 * (12 + 2));
  CHECK(std::ranges::count(scatters, true) >= 2 * 11);
  CHECK(std::ranges::count(overlaps({{"fsdp", 4}}, "all-gather"), true) >= 2 * 2 * 10);
  // Only the last microbatch sums over the replicas.
  const std::vector<bool> sums = overlaps({{"data", 4}}, "all-reduce");
  CHECK(sums.size() <= 12 + 3);
  CHECK(std::ranges::count(sums, true) >= 11);
}

TEST_CASE("Parts that are padded for NCCL's rings give the same steps") {
  const auto losses = [](Rank& rank) {
    DenseConfig config = tiny_base;
    config.vocab_size = 37;
    const Qwen3<> model(rank, config);
    initialize(model, 1);
    AdamW optimizer(model, {.zero1 = true});
    std::vector<float> all;
    for (int step = 0; step < 3; ++step) {
      all.push_back(accumulate_gradients(model, tiny_rows(7), 2));
      optimizer.step(0.01);
    }
    return all;
  };
  Rank alone;
  const auto found =
      on_hosts({{"data", 3}, {"tensor", 2}}, {0, 0, 0, 1, 1, 1}, [&](Rank& rank, FarBytes&) { return losses(rank); });
  CHECK(largest_error(found[0], losses(alone)) < 1e-4);
}

}  // namespace
}  // namespace tessera::test
