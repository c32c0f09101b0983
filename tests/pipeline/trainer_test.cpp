#include "tessera/tessera.hpp"
#include "trainer/tiny_settings.hpp"

namespace tessera::test {
namespace {

TrainSettings of_four_layers(const std::string& mesh) {
  TrainSettings settings = tiny_settings();
  std::vector<std::string> overrides = *settings.overrides;
  overrides[0] = "num_hidden_layers=4";
  settings.overrides = overrides;
  settings.data = {"synthetic"};
  settings.seq = 8;
  settings.steps = 6;
  settings.lr = 0.01;
  settings.accumulate = 4;
  settings.mesh = mesh;
  return settings;
}

TEST_CASE("A run resumes under other cuts, or none") {
  const TrainResult whole = ModelTrainer(of_four_layers("")).run();
  const ScratchFolder folder;
  const auto leg = [&](const char* mesh, const std::vector<const char*>& options, std::int64_t last_step) {
    TrainSettings settings = of_four_layers(mesh);
    settings.out = folder.path();
    settings.resume = true;
    for (const char* option : options) settings.set(option);
    return ModelTrainer(settings, {.hooks = {.after_step = stop_after(last_step)}}).run();
  };
  leg("stage=3,data=2", {"--zero1", "--pipeline-cuts=1,3,0", "--save-every=1"}, 2);
  leg("stage=2,tensor=2", {"--pipeline-schedule=interleaved"}, 3);
  leg("fsdp=2", {}, 4);
  CHECK(std::abs(leg("stage=4", {}, 6).loss - whole.loss) < 1e-4);
}

TEST_CASE("A resumed run keeps its cuts while it has as many chunks") {
  const ScratchFolder folder;
  const auto cuts_of = [&](TrainSettings settings, std::int64_t last_step) {
    settings.out = folder.path();
    settings.resume = true;
    std::vector<std::int64_t> cuts;
    const auto look = [&](const RunState& run) {
      if (run.model.rank().is_first()) cuts = run.model.pipeline_cuts();
    };
    ModelTrainer(settings, {.hooks = {.on_start = look, .after_step = stop_after(last_step)}}).run();
    return cuts;
  };
  TrainSettings first = of_four_layers("stage=2"), later;
  first.pipeline_cuts = "0,4";
  cuts_of(first, 1);
  later.mesh = "stage=2,data=2";
  CHECK(cuts_of(later, 2) == std::vector<std::int64_t>{0, 4});
  later.mesh = "stage=3";
  CHECK(cuts_of(later, 3).size() == 3);
  later.pipeline_chunks = 2;
  CHECK_THROWS_WITH(cuts_of(later, 4), says("needs --pipeline-schedule interleaved"));
}

TEST_CASE("A teacher that an objective loads runs on the last stage, in validation too") {
  const auto run = [](const char* mesh) {
    TrainSettings settings = of_four_layers(mesh);
    settings.steps = 2;
    settings.validation = {"0.01"};
    TrainSettings of_teacher = tiny_settings();
    of_teacher.seed = 5;
    const ModelSource source(of_teacher);
    const auto distil = [&](const LanguageModel& student) -> Objective {
      return [teacher = std::shared_ptr(source.load(student.rank()))](const ModelOutput& output) {
        return output.kl_divergence(teacher->infer(output.batch())) / output.batch().mean_divisor();
      };
    };
    return ModelTrainer(settings, {.objective = distil}).run();
  };
  const TrainResult plain = run(""), staged = run("stage=2,data=2");
  CHECK(std::abs(staged.loss / plain.loss - 1) < 1e-3);
  CHECK(std::abs(staged.validation_loss.value() / plain.validation_loss.value() - 1) < 1e-3);
}

TEST_CASE("A trace shows each stage's schedule") {
  const ScratchFolder folder;
  TrainSettings settings = of_four_layers("stage=2");
  settings.steps = 1;
  settings.trace = folder / "trace.json";
  ModelTrainer(settings).run();
  CHECK_THAT(read_bytes(folder / "trace.json"),
             says(R"("name":"F0.3","pid":0,"tid":0)") && says(R"("name":"B1.0","pid":1,"tid":0)"));
}

}  // namespace
}  // namespace tessera::test
