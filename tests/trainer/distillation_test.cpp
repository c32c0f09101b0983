// examples/distillation.cpp, as a user runs it.

#include <cmath>

#include "support/catch.hpp"
#include "support/program.hpp"
#include "support/reference_files.hpp"
#include "tessera/plan/training_planner.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

Words distil(const ScratchFolder& folder, const std::string& teacher = "data/models/llama") {
  return Words{"train", teacher, "--model=data/models/qwen3", "--data=data/models/qwen3/tokens.npy", "--no-shuffle"} +
         Words{"--batch=4", "--lr=1e-3", "--schedule=constant", "--threads=1", "--resume"} +
         Words{"--out=" + (folder / "run").string(), "--metrics=" + (folder / "metrics").string()};
}

std::string output_of(const Words& arguments) {
  const Outcome outcome = run_program(arguments);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome.out;
}

/// The sum under a printed plan's memory.
double peak_gibibytes(const std::string& plan) { return std::stod(plan.substr(plan.find("\n  total") + 8)); }

}  // namespace

TEST_CASE("Distillation has PyTorch's losses, and a resumed run the bits of an uninterrupted one") {
  // From tests/peers/distillation.py.
  const std::vector<double> expected{3.455283, 3.428570, 3.285061, 3.212121, 3.034979, 2.873410};
  const ScratchFolder whole, cut;
  const std::string printed = output_of(distil(whole) + Words{"--steps=6"});
  const std::vector<Json> lines = json_lines(read_bytes(whole / "metrics"));
  REQUIRE(lines.size() == expected.size());
  for (std::size_t i = 0; i < lines.size(); ++i) CHECK(std::abs(number(at(lines[i], "loss")) - expected[i]) < 1e-4);

  const std::string first_half = output_of(distil(cut) + Words{"--steps=3"});
  const Outcome refused = run_program(distil(cut, "data/models/llama_biased") + Words{"--steps=6"});
  CHECK(refused.status == 1);
  CHECK_THAT(refused.err, says("the teacher was data/models/llama in float32"));
  CHECK(first_half + output_of(distil(cut) + Words{"--steps=6"}) == printed);
  CHECK(read_bytes(cut / "run/model.safetensors") == read_bytes(whole / "run/model.safetensors"));
}

TEST_CASE("For Qwen3-8B, the planned peak of distillation is within 15% of the fused loss's plus the teacher") {
  const Words options{"--model=qwen3-8b", "--mesh=fsdp=2", "--device=cuda", "--batch=4", "--seq=4096", "--remat"};
  TrainSettings settings;
  for (const std::string& option : options) settings.set(option);
  const Plan fused = TrainingPlanner(settings).plan();
  // The teacher has the student's weights and working copies, and nothing else that lasts.
  const auto allowed = static_cast<double>(fused.memory.peak() + fused.memory.weights + fused.memory.working_copies);

  const std::string plan = output_of(Words{"plan", "qwen3-8b"} + options);
  INFO(plan);
  CHECK(std::abs(peak_gibibytes(plan) * 0x1p30 / allowed - 1) < 0.15);
}
