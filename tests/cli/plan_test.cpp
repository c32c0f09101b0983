#include "result_of.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

/// What a search has chosen for a mesh, as options.
Words choices_of(const Json& plan) {
  Words words{"--accumulate", at(plan, "accumulate").text};
  for (const auto& [key, flag] :
       {std::pair{"remat", "--remat"}, {"zero1", "--zero1"}, {"batch_split", "--batch-split"}}) {
    if (at(plan, key).text == "true") words.emplace_back(flag);
  }
  return words;
}

}  // namespace

TEST_CASE("plan takes a command line of train, writes nothing, and gives what each of its steps sends") {
  const ScratchFolder folder;
  const Words job{"--model",    "qwen3-tiny",
                  "--set",      "num_hidden_layers=1",
                  "--data",     "synthetic",
                  "--seq",      "16",
                  "--mesh",     "data=2,fsdp=2,tensor=2",
                  "--zero1",    "--accumulate",
                  "2",          "--quantization",
                  "fp8_delayed"};
  const Json plan = result_of(Words{"plan", "--out", folder / "run", "--metrics", folder / "log"} + job);
  CHECK(std::filesystem::is_empty(folder.path()));
  const Json two = result_of(Words{"train", "--steps", "2"} + job),
             three = result_of(Words{"train", "--steps", "3"} + job);
  for (const char* axis : {"data", "fsdp", "tensor"}) {
    const auto sent = [axis](const Json& result) { return number(at(at(result, "collective_bytes"), axis)); };
    CHECK(sent(plan) == sent(three) - sent(two));
  }
  double kinds = 0;
  for (const Json& kind : at(plan, "memory").items) kinds += number(kind);
  CHECK(number(at(plan, "peak_bytes_per_rank")) == kinds);
  CHECK(number(at(at(plan, "collectives").items.at(0), "bytes")) > 0);
}

TEST_CASE("plan ranks meshes, says what fits, and draws a tensor") {
  const Words job{"plan",      "--model", "qwen3-8b", "--set",  "num_hidden_layers=2", "--hardware", "h100",
                  "--devices", "4",       "--mesh",   "stage=1"};
  const Json roomy = result_of(job), tight = result_of(job + Words{"--memory", "12GiB"});
  CHECK(at(roomy, "meshes").items.size() == 15);
  CHECK(at(result_of(job + Words{"--mesh", "context=1,expert=1"}), "meshes").items.size() == 9);
  CHECK(at(roomy, "mesh").text == at(at(roomy, "meshes").items.front(), "mesh").text);
  CHECK(number(at(tight, "peak_bytes_per_rank")) <= 12.0 * (1 << 30));
  CHECK_THAT(at(at(tight, "meshes").items.back(), "mesh").text, says("data="));
  CHECK(at(at(tight, "meshes").items.back(), "fits").text == "false");

  const Outcome table = run_program(job + Words{"--mesh", "tensor=4", "--draw", "lm_head.weight"});
  CHECK_THAT(table.out, says("model.layers.*.mlp.up_proj.weight") && says("fits in 80.0 GiB") && says("in bfloat16") &&
                            says("vocab 113952:151936  | 3"));
}

TEST_CASE("a long search extrapolates from the layers that repeat, and promises no fit by that") {
  const Words job{"plan", "--hardware", "h100", "--memory", "4000GiB", "--set", "num_hidden_layers=88"};
  for (const char* model : {"deepseek3-671b", "qwen3.5-35b-a3b"}) {
    INFO(model);
    const Json meshes =
        at(result_of(job + Words{"--model", model, "--devices", "16", "--mesh", "stage=1,context=1"}), "meshes");
    const Json& guessed = meshes.items.at(20);
    const Json alone =
        result_of(job + Words{"--model", model, "--mesh", at(guessed, "mesh").text} + choices_of(guessed));
    CHECK(at(guessed, "extrapolated").text == "true");
    CHECK(guessed.find("fits") == nullptr);
    CHECK(at(meshes.items.at(0), "fits").text == "true");
    CHECK(std::abs(number(at(guessed, "step_seconds")) / number(at(alone, "step_seconds")) - 1) < 0.02);
    CHECK(number(at(guessed, "peak_bytes_per_rank")) <= number(at(alone, "peak_bytes_per_rank")));
  }
}

TEST_CASE("a long search tells the layers with a window from those without") {
  const Words job{"plan",  "--model", "gemma3-270m", "--hardware",          "h100", "--memory", "4000GiB",
                  "--seq", "32768",   "--set",       "num_hidden_layers=90"};
  const Json guessed =
      at(result_of(job + Words{"--devices", "16", "--mesh", "stage=1,context=1"}), "meshes").items.back();
  const Json alone = result_of(job + Words{"--mesh", at(guessed, "mesh").text} + choices_of(guessed));
  CHECK(at(guessed, "extrapolated").text == "true");
  CHECK(std::abs(number(at(guessed, "step_seconds")) / number(at(alone, "step_seconds")) - 1) < 0.02);
}

TEST_CASE("a long search plans in full if told to, or if fewer layers would be another model") {
  const auto extrapolates = [](const Words& more) {
    const Words job{
        "plan", "--model", "deepseek3-nano",   "--set", "num_hidden_layers=87", "--mtp-weight", "0.1", "--devices",
        "16",   "--mesh",  "stage=1,context=1"};
    return at(at(result_of(job + more), "meshes").items.back(), "extrapolated").text == "true";
  };
  CHECK(extrapolates({}));
  CHECK(!extrapolates({"--exact"}));
  CHECK(!extrapolates({"--freeze", "layers.80"}));
  CHECK(!extrapolates({"--freeze", "experts|layers.87"}));  // The module for prediction has the next number.
}

TEST_CASE("a plan leaves room for CUDA and NCCL") {
  const Words job{"plan", "--model", "qwen3-0.6b", "--hardware", "h100", "--mesh", "fsdp=8"};
  const Json plan = result_of(job);
  const auto fits_in = [&](double bytes) {
    return at(result_of(job + Words{"--memory", std::to_string(bytes / 1e6) + "MB"}), "fits").text == "true";
  };
  const double arrays = number(at(plan, "peak_bytes_per_rank")), reserve = number(at(plan, "reserved_bytes"));
  CHECK(reserve > 4e9);  // Sending and receiving among eight GPUs takes 2.6 GiB alone.
  CHECK(!fits_in(arrays + reserve - 1e6));
  CHECK(fits_in(arrays + reserve + 1e6));
}

TEST_CASE("a plan counts frozen weights in the type that they are stored in") {
  const ScratchFolder folder;
  REQUIRE(
      run_program({"convert", "--model", "qwen3-tiny", "--out", folder / "model", "--weights", "bfloat16"}).status ==
      0);
  const Json plan =
      result_of({"plan", "--model", folder / "model", "--dtype", "bfloat16", "--freeze", "layers|embed|lm_head"});
  const double bytes = number(at(at(plan, "memory"), "weights")) + number(at(at(plan, "memory"), "working_copies"));
  CHECK(std::abs(bytes / number(at(plan, "parameters")) - 2) < 0.05);
}

TEST_CASE("a search chooses what the command line leaves open, and its choice fits when planned alone") {
  const Words job{"plan", "--model", "qwen3-8b", "--hardware", "h100",  "--batch",
                  "64",   "--seq",   "4096",     "--mesh",     "data=8"};
  const Json found = result_of(job + Words{"--devices", "8"});
  CHECK(at(result_of(job), "fits").text == "false");
  CHECK(at(found, "zero1").text == "true");
  CHECK(at(result_of(job + choices_of(found)), "fits").text == "true");
  CHECK(at(result_of(job + Words{"--devices", "8", "--accumulate", "1"}), "accumulate").text == "1");
}

TEST_CASE("plan names what it cannot do") {
  const Words job{"plan", "--model", "qwen3-tiny"};
  CHECK_THAT(refusal_of(job + Words{"--hardware", "h10"}), says("did you mean 'h100'"));
  CHECK_THAT(refusal_of(job + Words{"--hardware", "h100", "--device", "cpu"}), says("not of the kind"));
  CHECK_THAT(refusal_of(job + Words{"--draw", "model.norm.weigth"}), says("did you mean 'model.norm.weight'"));
  CHECK_THAT(refusal_of(job + Words{"--mesh", "tensor=3"}), says("does not fit the mesh"));
  CHECK_THAT(refusal_of(job + Words{"--mesh", "stage=1,data=2", "--devices", "14"}),
             says("fits no mesh of 14") && says("indivisible"));
  CHECK_THAT(refusal_of(job + Words{"--memory", "80"}), says("with a unit"));
  CHECK_THAT(refusal_of(job + Words{"--devices", "0"}), says("from 1 to 1048576"));
  CHECK_THAT(run_program(job + Words{"--memory", "79.6 GiB"}).out, says("fits in 79.6 GiB"));
  CHECK_THAT(refusal_of(job + Words{"--batch", "1e7", "--seq", "4096"}), says("can be planned"));
}
