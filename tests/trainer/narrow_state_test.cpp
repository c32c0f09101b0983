// Optimizer state in bfloat16.

#include "support/ranks.hpp"
#include "tessera/tessera.hpp"
#include "trainer/tiny_settings.hpp"

namespace tessera::test {
namespace {

struct OneMatrix {
  Parameter<P<"rows@fsdp columns@tensor">> weight;

  void visit(ParameterVisitor& visitor) const { visitor("weight", weight); }
};

/// The state after a large gradient and then many small ones, under a decay that is below bfloat16's precision.
std::vector<float> decayed_state(const Mesh& mesh, bool is_muon, DType dtype) {
  return on_first_rank(mesh, [&](Rank& rank) {
    const OneMatrix model{{rank, {6, 22}}};
    initialize(model, 0);
    const AdamWOptions options{.beta2 = 0.999, .clip_norm = 0, .state_dtype = dtype};
    Optimizer optimizer =
        is_muon ? Optimizer(
                      model,
                      {{.rule = std::make_shared<MuonRule>(MuonRuleOptions{.momentum = 0.999, .state_dtype = dtype})}},
                      {.clip_norm = 0})
                : Optimizer(AdamW(model, options));
    for (int step = 0; step < 100; ++step) {
      backward(sum(model.weight.value(), "rows columns") * (step == 0 ? 1.0F : 0.0F));
      optimizer.step(0);
    }
    return to_vector(ParameterList(optimizer).at(is_muon ? "momentum.weight" : "second_moment.weight").value());
  });
}

TEST_CASE("bfloat16 state follows changes that rounding to the nearest would undo, alike on every mesh") {
  const bool is_muon = GENERATE(false, true);
  const std::vector<float> narrow = decayed_state({}, is_muon, DType::bfloat16);
  const double exact = decayed_state({}, is_muon, DType::float32)[0];
  CHECK(std::abs(exact / 0.001 - std::pow(0.999, 99)) < 1e-3);
  CHECK(std::abs(std::reduce(narrow.begin(), narrow.end(), 0.0) / 132 / exact - 1) < 0.01);
  CHECK(std::ranges::all_of(narrow, [](float value) { return std::bit_cast<std::uint32_t>(value) % 0x10000 == 0; }));
  CHECK(decayed_state(Mesh::parse("fsdp=2,tensor=2"), is_muon, DType::bfloat16) == narrow);
}

TEST_CASE("A run with bfloat16 state resumes on another mesh, and with the other type") {
  TrainSettings settings = tiny_settings();
  for (const char* option : {"--data=synthetic", "--seq=8", "--steps=5", "--lr=0.01", "--optimizer-state=bfloat16"})
    settings.set(option);
  settings.optimizer = GENERATE("adamw", "muon");
  const double whole = ModelTrainer(settings).run().loss;
  const ScratchFolder folder;
  settings.out = folder.path();
  settings.resume = true;
  const auto leg = [&](const char* option, std::int64_t last_step) {
    settings.set(option);
    return ModelTrainer(settings, {.hooks = {.after_step = stop_after(last_step)}}).run().loss;
  };
  settings.zero1 = true;
  leg("--mesh=data=3", 2);
  leg("--mesh=fsdp=2,tensor=2", 3);
  CHECK(std::abs(leg("--optimizer-state=float32", 5) - whole) < 1e-3);
}

}  // namespace
}  // namespace tessera::test
