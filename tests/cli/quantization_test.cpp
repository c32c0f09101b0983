// `--quantization`, as a user gives it.

#include "support/catch.hpp"
#include "support/program.hpp"
#include "support/reference_files.hpp"

namespace tessera::test {
namespace {

const Words sparse_training{"train",   "--model", "data/models/deepseek_v3", "--data", "synthetic", "--seq", "8",
                            "--steps", "2"};

}  // namespace

TEST_CASE("A file of rules is reported, measured and remembered") {
  const ScratchFolder folder;
  const auto rules = folder.write("my rules.json",
                                  "\xEF\xBB\xBF[{\"module_path\": \".*self_attn.*\"},\r\n"
                                  R"({"recipe": "fp8_full", "act_calibration_method": "fixed,0.5"}])");
  const Words run = sparse_training + Words{"--out", folder / "run", "--metrics", folder / "metrics"};
  const Outcome first = run_program(run + Words{"--quantization", rules});
  CHECK_THAT(first.err, says("fp8_full (changed): forward e4m3/tensor/fixed,-0.5,0.5 x e4m3/channel") &&
                            says("model.layers.{0-1}.self_attn.o_proj"));
  std::filesystem::remove(rules);
  CHECK(run_program(run + Words{"--steps", "3", "--resume"}).status == 0);
  CHECK(run_program(run + Words{"--steps", "4", "--resume", "--quantization", "fp8_delayed"}).status == 0);

  const std::vector<Json> steps = json_lines(read_bytes(folder / "metrics"));
  REQUIRE(steps.size() == 4);
  CHECK(number(at(steps[2], "saturation_activations")) > 0.1);
  CHECK(number(at(steps[2], "saturation_weights")) == 0);
  CHECK(number(at(steps[3], "underflow_gradients")) > number(at(steps[2], "underflow_gradients")));
}

TEST_CASE("eval takes delayed scales from a checkpoint or an export, and says when it has none") {
  const ScratchFolder run;
  const Words delayed{"--quantization", "fp8_delayed"};
  REQUIRE(run_program(sparse_training + delayed + Words{"--out", run.path()}).status == 0);
  const Words eval = Words{"eval", "--data", "data/models/deepseek_v3/tokens.npy"} + delayed;
  const Outcome exported = run_program(eval + Words{"--model", run.path()});
  const Outcome kept = run_program(eval + Words{"--model", run / "checkpoints/step-2"});
  CHECK_THAT(exported.err + kept.err, !says("the delayed scales start at 1"));
  CHECK((kept.status == 0 && kept.out == exported.out));
  CHECK_THAT(run_program(eval + Words{"--model", "data/models/deepseek_v3"}).err,
             says("the delayed scales start at 1"));
}

TEST_CASE("convert refuses a recipe, which it would not apply") {
  const ScratchFolder out;
  CHECK_THAT(refusal_of({"convert", "--model", "qwen3-tiny", "--out", out.path(), "--quantization", "int8"}),
             says("--weights fp8"));
}

TEST_CASE("The batch split reports the recipe that it is handed") {
  const Outcome outcome = run_program(sparse_training + Words{"--quantization", "fp8_block", "--batch-split"});
  CHECK_THAT(outcome.err, says("not quantized\n  model.embed_tokens.weight\n  model.layers.1.mlp.gate.weight\n  "
                               "lm_head.weight\nfp8_block: "));
}

TEST_CASE("An impossible quantization is refused before training starts") {
  const ScratchFolder folder;
  const auto [option, reason] = GENERATE(table<std::string, const char*>({
      {"fp8_blok", "did you mean 'fp8_block'"},
      {"absent.json", "absent.json"},
      {R"([{"module_path": "decoder/.*", "recipe": "int8"}])", "matches nothing"},
      {R"([{"module_path": ".*"}])", "the rules quantize nothing"},
      {R"({"rules": [{"recipe": "fp8_full", "weight_calibration_method": "minmax"}]})", "needs a zero point"},
      {"[]", "one or more rules"},
  }));
  const Outcome outcome =
      run_program(sparse_training + Words{"--quantization", option, "--metrics", folder / "metrics"});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, says(reason));
  CHECK_FALSE(std::filesystem::exists(folder / "metrics"));
}

}  // namespace tessera::test
