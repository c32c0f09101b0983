// What becomes of a save that is under way when a job fails.

#include <atomic>
#include <thread>

#include "tessera/train/checkpoint.hpp"
#include "trainer/tiny_settings.hpp"

namespace tessera::test {
namespace {

TEST_CASE("A save on the way is kept when the next step throws on one of several ranks") {
  const auto [mesh, thrower] = GENERATE(table<const char*, int>({{"fsdp=3", 0}, {"fsdp=3", 2}, {"stage=2,fsdp=2", 3}}));
  CAPTURE(mesh, thrower);
  const ScratchFolder folder;
  TrainSettings settings = tiny_settings();
  settings.overrides = {"num_hidden_layers=2", "hidden_size=24", "intermediate_size=48", "head_dim=4",
                        "vocab_size=257"};
  settings.data = {"synthetic"};
  settings.mesh = mesh;
  settings.batch = 6;
  settings.seq = 8;
  settings.steps = 4;
  TrainerOptions options{.learning_rate = [](std::int64_t, const TrainSettings&) { return 0.01; }};
  const double whole = ModelTrainer(settings, options).run().loss;

  settings.out = folder / "run";
  settings.save_every = 2;
  std::atomic<std::thread::id> failing_thread{};
  std::atomic<std::int64_t> started_after = -1;
  options.hooks.on_start = [&, index = thrower](const RunState& run) {
    started_after = run.step;
    if (run.step == 0 && run.model.rank().index() == index) failing_thread = std::this_thread::get_id();
  };
  TrainerOptions failing = options;
  failing.learning_rate = [&](std::int64_t step, const TrainSettings&) {
    if (step == 3 && failing_thread == std::this_thread::get_id()) throw Error("out of memory");
    return 0.01;
  };
  CHECK_THROWS_WITH(ModelTrainer(settings, failing).run(), says("out of memory"));
  REQUIRE(CheckpointFolder::steps_in(folder / "run/checkpoints") == std::vector<std::int64_t>{2});
  for (const auto& entry : std::filesystem::directory_iterator(folder / "run/checkpoints/step-2"))
    CHECK_FALSE(entry.path().filename().string().starts_with('.'));

  settings.resume = true;
  CHECK(ModelTrainer(settings, options).run().loss == whole);
  CHECK(started_after == 2);
}

}  // namespace
}  // namespace tessera::test
