#include "tessera/plan/training_planner.hpp"
#include "tessera/tessera.hpp"
#include "trainer/tiny_settings.hpp"

namespace tessera::test {
namespace {

TrainSettings with_muon(const std::string& mesh) {
  TrainSettings settings = tiny_settings();
  settings.model = "qwen3-moe-tiny";
  settings.overrides = {"num_hidden_layers=2", "vocab_size=257"};
  settings.data = {"synthetic"};
  settings.seq = 8;
  settings.steps = 4;
  settings.lr = 0.003;
  settings.optimizer = "muon";
  settings.mesh = mesh;
  return settings;
}

TEST_CASE("A run with Muon resumes on other meshes, and with AdamW only if that is accepted") {
  const TrainResult whole = ModelTrainer(with_muon("")).run();
  const ScratchFolder folder;
  const auto leg = [&](const char* mesh, const std::vector<const char*>& options, std::int64_t last_step) {
    TrainSettings settings = with_muon(mesh);
    settings.out = folder.path();
    settings.resume = true;
    for (const char* option : options) settings.set(option);
    return ModelTrainer(settings, {.hooks = {.after_step = stop_after(last_step)}}).run();
  };
  leg("data=3", {"--zero1"}, 1);
  leg("stage=2,expert=2", {}, 2);
  CHECK(std::abs(leg("fsdp=2,tensor=2", {}, 4).loss - whole.loss) < 1e-4);
  CHECK_THROWS_WITH(leg("", {"--steps=5", "--optimizer=adamw"}, 5), says("--optimizer was muon and is adamw"));
  CHECK(std::isfinite(leg("", {"--steps=5", "--optimizer=adamw", "--accept-changed=model"}, 5).loss));
}

TEST_CASE("Muon in bfloat16 follows Muon in float32") {
  TrainSettings narrow = with_muon("data=2,expert=2");
  narrow.dtype = "bfloat16";
  CHECK(std::abs(ModelTrainer(narrow).run().loss - ModelTrainer(with_muon("")).run().loss) < 0.02);
}

TEST_CASE("Muon trains a model whose other parameters are frozen, or whose matrices are") {
  TrainSettings settings = with_muon("");
  settings.freeze = {GENERATE("_proj", R"(embed|norm|lm_head|\.gate\.)")};
  CHECK(std::isfinite(ModelTrainer(settings).run().loss));
}

TEST_CASE("Replicas share Muon's work, and repeat none") {
  const auto flops_of_muon = [](const Mesh& mesh) {
    TrainSettings settings = with_muon("");
    const double with = TrainingPlanner(settings).plan(mesh).flops();
    settings.optimizer = "adamw";
    return with - TrainingPlanner(settings).plan(mesh).flops();
  };
  const Mesh mesh = Mesh::parse(GENERATE("data=4", "fsdp=2,tensor=2", "data=2,expert=2"));
  CHECK(std::abs(flops_of_muon(mesh) / flops_of_muon({}) - 0.25) < 0.03);
}

}  // namespace
}  // namespace tessera::test
