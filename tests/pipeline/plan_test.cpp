#include "models/golden_case.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/plan/training_planner.hpp"

namespace tessera::test {
namespace {

Training staged_training(int chunks, std::int64_t microbatches) {
  return [=](Rank& rank, const PlanSteps& run) {
    const Qwen3<> model(rank, {.vocab_size = 256, .layers = 8, .tied_head = false},
                        {.pipeline = {.chunks_per_stage = chunks,
                                      .cuts = std::vector<std::int64_t>(std::size_t{4} * chunks, 2 / chunks)}});
    initialize(model, 1);
    AdamW optimizer(model);
    run(model, [&] {
      accumulate_gradients(model, random_batch(2 * microbatches, 64), microbatches);
      optimizer.step(1e-3);
    });
  };
}

TEST_CASE("A plan that leaves out repeated passes has each stage's real memory and traffic") {
  const Mesh mesh{{"stage", 4}, {"tensor", 2}};
  const Training training = staged_training(GENERATE(1, 2), 12);
  const Plan plan = plan_training(mesh, training, find_hardware("cpu").value());
  const auto real = on_each_rank(mesh, [&](Rank& rank) {
    training(rank, [&](const ParameterList& /*model*/, const std::function<void()>& step) {
      step();
      rank.communicator().reset_traffic();
      step();
    });
    return std::pair(rank.device().usage().peak_bytes, rank.communicator().bytes_sent("tensor"));
  });
  REQUIRE(plan.stages.size() == 4);
  for (std::size_t stage = 0; stage < 4; ++stage) {
    CAPTURE(stage);
    const auto planned = static_cast<double>(plan.stages[stage].memory.peak());
    CHECK(std::abs(planned / static_cast<double>(real[2 * stage].first) - 1) < 0.1);
    CHECK(plan.stages[stage].parameters < plan.parameters * 3 / 10);
  }
  CHECK(plan.memory.peak() == plan.stages[0].memory.peak());
  std::int64_t over_tensor = 0;
  for (const Traffic& entry : plan.collectives) over_tensor += entry.axes.contains("tensor") ? entry.bytes : 0;
  CHECK(over_tensor == real[6].second);
}

TEST_CASE("Stages before the first trainable weight keep nothing for a backward pass") {
  const auto activations = [](const char* frozen) {
    const Training training = [=](Rank& rank, const PlanSteps& run) {
      const Qwen3<> model(rank, {.vocab_size = 256, .layers = 8, .tied_head = false},
                          {.pipeline = {.cuts = {1, 6, 1}}});
      initialize(model, 1);
      freeze(model, frozen);
      run(model, [&] { accumulate_gradients(model, random_batch(8, 64), 4); });
    };
    return plan_training({{"stage", 3}}, training, find_hardware("cpu").value()).stages.at(1).memory.activations;
  };
  CHECK(4 * activations("embed|layers.[0-6]") < activations("layers.[0-6]"));
}

TEST_CASE("A plan's bubble is near the formula's") {
  const int chunks = GENERATE(1, 2);
  const Plan plan = plan_training({{"stage", 4}}, staged_training(chunks, 16), find_hardware("cpu").value());
  CHECK(std::abs(plan.bubble_seconds() / plan.seconds - 3.0 / (16 * chunks + 3)) < 0.025);
}

TEST_CASE("A search finds a pipeline for DeepSeek-V3 that fits 2,048 H100s at 1,300 tokens a second each") {
  TrainSettings settings;
  settings.model = "deepseek3-671b";
  settings.mesh = "expert=8,fsdp=1,context=1,tensor=1";
  settings.quantization = "fp8_block";
  settings.batch = 15360;
  settings.seq = 4096;
  const Plan best = TrainingPlanner(settings).search(2048).at(0);
  CHECK(best.mesh.stages() > 1);
  CHECK(best.fits(Hardware()) == true);
  CHECK(15360.0 * 4096 / 2048 / best.seconds >= 1300);
}

}  // namespace
}  // namespace tessera::test
