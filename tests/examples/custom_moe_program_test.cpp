// examples/custom_moe, run as a program.

#include <cmath>
#include <map>
#include <sstream>

#include "support/program.hpp"
#include "tessera/formats/weight_folder.hpp"

namespace tessera::test {
namespace {

/// The lines of the form `name: number` that a run prints.
using Figures = std::map<std::string, double>;

const Words sharded{"--mesh", "data=2,expert=2,tensor=2", "--zero1"};

Figures figures_of(const std::string& command, const Words& options) {
  const Outcome outcome = run_program(Words{command, "../LICENSE"} + options);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  Figures figures;
  std::istringstream lines(outcome.out);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t colon = line.find(": ");
    if (colon != std::string::npos) figures[line.substr(0, colon)] = std::stod(line.substr(colon + 2));
  }
  return figures;
}

Figures trained(int steps, const Words& options = {}) {
  return figures_of("train", Words{"--steps", std::to_string(steps)} + options);
}

double loss_at(const Figures& run, int step) { return run.at("step " + std::to_string(step)); }

/// The bytes of each collective. Those of the dispatched rows depend on the routing, so only their calls are kept. In
/// fp8, the ranks of `tensor` also agree on a scale for each such row.
Figures collectives_of(Figures figures, bool fp8) {
  std::erase_if(figures, [](const auto& figure) { return !figure.first.starts_with("sent by "); });
  for (auto& [name, bytes] : figures) {
    if (name.ends_with("all-to-all of float32 over expert") ||
        (fp8 && name.ends_with("all-reduce of float32 over tensor")))
      bytes = 0;
  }
  return figures;
}

bool sends(const Figures& run, const std::string& what) {
  return std::ranges::any_of(run, [&](const auto& figure) { return figure.first.ends_with(what); });
}

TEST_CASE("The custom MoE learns in fp8") {
  const Figures run = trained(80, {"--recipe", "fp8_full"});
  CHECK(loss_at(run, 1) > 5);
  CHECK(loss_at(run, 80) < 2.7);  // The bytes' frequencies alone give 3.1.
}

TEST_CASE("The custom MoE has one rank's losses on a mesh, where ZeRO-1 halves Lion's state") {
  const Figures alone = trained(6), split = trained(6, sharded);
  const Figures gathering = trained(6, {"--mesh", "fsdp=2,context=2"});
  for (int step = 1; step <= 6; ++step) {
    CAPTURE(step);
    CHECK(std::abs(loss_at(split, step) - loss_at(alone, step)) <= 1e-4);
    CHECK(std::abs(loss_at(gathering, step) - loss_at(alone, step)) <= 1e-4);
  }
  CHECK(alone.at("optimizer bytes") == 4 * alone.at("parameters"));
  CHECK(2 * split.at("optimizer bytes") == trained(1, {sharded[0], sharded[1]}).at("optimizer bytes"));
}

TEST_CASE("The custom MoE multiplies and gathers in fp8") {
  const Figures plain = trained(1, sharded), fp8 = trained(1, sharded + Words{"--recipe", "fp8_full"});
  // Each of two blocks has four weights in attention, one in the router and three in the experts.
  CHECK(fp8.at("fp8 products") == 2 * 8 * 3);
  CHECK(plain.at("fp8 products") == 0);
  CHECK(sends(fp8, "all-gather of e4m3 over data"));
  CHECK_FALSE(sends(plain, "all-gather of e4m3 over data"));
  const double distance = std::abs(loss_at(fp8, 1) - loss_at(plain, 1));
  CHECK((0 < distance && distance < 0.01));
}

TEST_CASE("The custom MoE resumes bit for bit, with Lion's momentum, the routers' biases and the delayed scales") {
  const ScratchFolder unbroken, broken;
  const Words options = sharded + Words{"--recipe", "fp8_delayed", "--out"};
  const Figures whole = trained(4, options + Words{unbroken.path()});
  trained(2, options + Words{broken.path()});
  const Figures rest = trained(4, options + Words{broken.path()});
  CHECK_FALSE(rest.contains("step 2"));
  CHECK(loss_at(rest, 4) == loss_at(whole, 4));

  // The manifest has a checksum of every piece of every tensor.
  const std::string manifest = read_bytes(unbroken / "checkpoints/step-4/manifest.jsonl");
  CHECK_THAT(manifest, says("optimizer/momentum.blocks.1.mixture.experts.up.weight") &&
                           says("optimizer/amax_history.") && says("model/blocks.0.mixture.router.bias"));
  CHECK((read_bytes(broken / "checkpoints/step-4/manifest.jsonl") == manifest));
  CHECK((read_bytes(broken / "float32/model.safetensors") == read_bytes(unbroken / "float32/model.safetensors")));
}

TEST_CASE("The custom MoE's plan has a real step's parameters and collectives, and its memory to within a tenth") {
  const bool fp8 = GENERATE(false, true);
  const Words options = sharded + (fp8 ? Words{"--recipe", "fp8_full"} : Words{});
  const Figures plan = figures_of("plan", options), real = trained(3, options);
  CHECK(plan.at("parameters") == real.at("parameters"));
  CHECK(sends(plan, "reduce-scatter of float32 over data"));
  CHECK(collectives_of(plan, fp8) == collectives_of(real, fp8));
  CHECK(std::abs(plan.at("peak bytes") - real.at("peak bytes")) <= 0.1 * real.at("peak bytes"));
}

TEST_CASE("The custom MoE's exports have its own names, and load back on another mesh") {
  const ScratchFolder out;
  const std::string loss = "loss on the whole text";
  const double before = trained(20, {"--mesh", "data=2,expert=2", "--zero1", "--out", out.path()}).at(loss);
  CHECK(before < 4);
  CHECK(figures_of("eval", {"--mesh", "data=2,expert=2", "--model", out / "float32"}).at(loss) == before);
  CHECK(std::abs(figures_of("eval", {"--model", out / "float32"}).at(loss) - before) <= 1e-5);
  const double rounded = figures_of("eval", {"--mesh", "tensor=2", "--model", out / "fp8"}).at(loss);
  CHECK((rounded != before && std::abs(rounded - before) < 0.01));

  const WeightFolder files(out / "fp8");
  const auto type_of = [&files](const std::string& name) { return files.file_of(name).at(name).stored_type; };
  CHECK(type_of("blocks.1.mixture.experts.7.down.weight") == "F8_E4M3");
  CHECK(type_of("blocks.1.attention.q_proj.weight") == "F8_E4M3");
  CHECK(type_of("blocks.1.mixture.router.projection.weight") == "BF16");
  CHECK(type_of("blocks.1.mixture.router.centres") == "BF16");
  CHECK(type_of("blocks.1.mixture.router.bias") == "F32");
}

TEST_CASE("The custom MoE refuses a bad command line and a mesh that does not fit") {
  CHECK_THAT(refusal_of({"train"}), says("usage"));
  CHECK_THAT(refusal_of({"eval", "../LICENSE"}), says("usage"));
  CHECK_THAT(refusal_of({"train", "../LICENSE", "--steps", "3x"}), says("'--steps'"));
  CHECK_THAT(refusal_of({"plan", "../LICENSE", "--mesh", "expert=3"}), says("do not divide"));
}

}  // namespace
}  // namespace tessera::test
