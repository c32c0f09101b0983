// `tessera --device cuda` as separate processes, each with an emulated GPU.

#include "support/program.hpp"

#include <deque>
#include <sstream>

#include "free_port.hpp"
#include "support/reference_files.hpp"
#include "tessera/runtime/mesh.hpp"

namespace tessera::test {
namespace {

/// The first process's outcome, with every process's standard error. They are dealt to two nodes in turn.
Outcome run_on_two_nodes(bool slurm, const Words& arguments, const Words& only_last = {},
                         const std::string& mesh = "expert=2,tensor=2") {
  const int count = Mesh::parse(mesh).size();
  const std::string size = std::to_string(count);
  const ScratchFolder messages;
  const std::string port = std::to_string(free_port());
  std::deque<Process> processes;
  for (int index = 0; index < count; ++index) {
    const std::string number = std::to_string(index);
    const Words place =
        slurm ? Words{"SLURM_PROCID=" + number, "SLURM_STEP_NUM_TASKS=" + size, "SLURM_STEP_NODELIST=127.0.0.[1-2]"}
              : Words{"RANK=" + number, "WORLD_SIZE=" + size, "MASTER_ADDR=127.0.0.1"};
    const Words machine{"env", "MASTER_PORT=" + port, index % 2 == 0 ? "NCCL_HOSTID=a" : "NCCL_HOSTID=b",
                        "NCCL_DEBUG=INFO", "TMPDIR=" + messages.path().string()};
    processes.emplace_back(machine + place + program(arguments + Words{"--device", "cuda", "--mesh", mesh}) +
                           (index == count - 1 ? only_last : Words()));
  }
  Outcome first = processes[0].wait();
  for (int index = 1; index < count; ++index) {
    const Outcome other = processes[index].wait();
    first.err += other.err;
    INFO(first.err);
    CHECK(other.status == first.status);
    CHECK(other.out.empty());
  }
  return first;
}

Words on_golden(const char* command, const std::string& name) {
  const std::string folder = "data/models/" + name;
  return {command, "--model", folder, "--data", folder + "/tokens.npy", "--dtype", "float32", "--json"};
}

Json result_of(const Outcome& outcome) {
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return json_lines(outcome.out).back();
}

TEST_CASE("On two nodes, a dense, a DeepSeek and a Qwen3.5 model match transformers in evaluation and training") {
  const std::string name = GENERATE("qwen3", "deepseek_v3", "qwen3_5_moe");
  INFO(name);
  const Json expected = Json::read("data/models/" + name + "/expected.json");
  const Outcome evaluation = run_on_two_nodes(true, on_golden("eval", name) + Words{"--batch", "32"});
  CHECK(std::abs(number(at(result_of(evaluation), "loss")) - number(at(expected, "eval_loss"))) <= 5e-5);
  // The tensor groups are within the nodes, and the expert groups span them.
  for (const char* group : {"of a0 a1\n", "of b0 b1\n", "of a0 b0\n", "of a1 b1\n"})
    CHECK_THAT(evaluation.err, says(group));

  const ScratchFolder folder;
  const Words training{"--steps",      "8",         "--batch",         "8", "--lr", "1e-3", "--schedule", "constant",
                       "--no-shuffle", "--metrics", folder / "metrics"};
  CHECK(number(at(result_of(run_on_two_nodes(false, on_golden("train", name) + training)), "ranks")) == 4);
  const std::vector<Json> steps = json_lines(read_bytes(folder / "metrics"));
  REQUIRE(steps.size() == 8);
  for (std::size_t step = 0; step < 8; ++step) {
    CHECK(std::abs(number(at(steps[step], "loss")) - number(at(expected, "train_loss").items[step])) <= 5e-4);
    CHECK(std::abs(number(at(steps[step], "grad_norm")) / number(at(expected, "grad_norm").items[step]) - 1) <= 1e-3);
  }
}

TEST_CASE("A run on GPUs saves a checkpoint that resumes on the CPU") {
  const ScratchFolder folder;
  const Words run = on_golden("train", "qwen3_5_moe") +
                    Words{"--batch",      "8",       "--lr",    "1e-3",          "--schedule", "constant",
                          "--no-shuffle", "--zero1", "--remat", "--batch-split", "--out",      folder / "run"};
  result_of(run_on_two_nodes(false, run + Words{"--steps", "2"}));
  const Json resumed = result_of(run_program(run + Words{"--steps", "3", "--resume"}));
  const Json expected = Json::read("data/models/qwen3_5_moe/expected.json");
  CHECK(std::abs(number(at(resumed, "loss")) - number(at(expected, "train_loss").items[2])) <= 5e-4);
}

TEST_CASE("16 ranks on two nodes train, save and resume, and only the experts' groups connect all their pairs") {
  const ScratchFolder folder;
  const Words run = on_golden("train", "deepseek_v3") + Words{"--batch",    "8",           "--lr",         "1e-3",
                                                              "--schedule", "constant",    "--no-shuffle", "--zero1",
                                                              "--out",      folder / "run"};
  const std::string mesh = "data=4,fsdp=2,expert=2";
  const Outcome first = run_on_two_nodes(true, run + Words{"--steps", "2", "--save-every", "1"}, {}, mesh);
  const Outcome second = run_on_two_nodes(false, run + Words{"--steps", "3", "--resume"}, {}, mesh);
  const Json expected = Json::read("data/models/deepseek_v3/expected.json");
  CHECK(std::abs(number(at(result_of(second), "loss")) - number(at(expected, "train_loss").items[2])) <= 5e-4);

  const std::string start = "NCCL: connected to ";
  std::istringstream lines(first.err + second.err);
  int communicators = 0;
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(start)) continue;
    CAPTURE(line);
    ++communicators;
    const std::int64_t members = std::ranges::count(line, ' ') - 4;
    // The ids of new communicators go down trees, a few peers for each of the mesh's axes.
    CHECK(std::stoi(line.substr(start.size())) <= (members == 2 ? 1 : members == 16 ? 4 : 0));
  }
  CHECK(communicators >= 2 * 16 * 4);
  CHECK(communicators <= 2 * 16 * 14);
}

TEST_CASE("Pipeline stages on GPUs, whose sends wait for their receives, match transformers") {
  const auto [name, mesh] =
      GENERATE(table<std::string, const char*>({{"qwen3", "stage=2,fsdp=2"}, {"deepseek_v3", "stage=2,expert=2"}}));
  const char* schedule = GENERATE("1f1b", "interleaved");
  CAPTURE(name, schedule);
  const ScratchFolder folder;
  const Words training{"--steps", "3",     "--batch",     "8",        "--accumulate", "4",
                       "--lr",    "1e-3",  "--schedule",  "constant", "--no-shuffle", "--pipeline-schedule",
                       schedule,  "--out", folder / "run"};
  const Json result = result_of(run_on_two_nodes(false, on_golden("train", name) + training, {}, mesh));
  const Json expected = Json::read("data/models/" + name + "/expected.json");
  CHECK(std::abs(number(at(result, "loss")) - number(at(expected, "train_loss").items[2])) <= 5e-4);
}

TEST_CASE("On GPUs, adapters, DPO, Muon and bfloat16 state give the CPU's losses") {
  const ScratchFolder folder;
  const std::string pairs =
      folder.write("pairs.jsonl", R"({"prompt_ids": [1, 2], "chosen_ids": [3, 4], "rejected_ids": [5]}
{"prompt_ids": [6], "chosen_ids": [7], "rejected_ids": [8, 9, 10]})");
  const auto [name, options] =
      GENERATE(table<std::string, Words>({{"qwen3_5_moe_fp8", {"--lora-rank", "4", "--remat"}},
                                          {"qwen3", {"--optimizer", "muon", "--optimizer-state", "bfloat16"}},
                                          {"qwen3", {"--objective", "dpo"}}}));
  CAPTURE(name, options);
  const std::string model = "data/models/" + name, data = options[1] == "dpo" ? pairs : model + "/tokens.npy";
  const Words run = Words{"train",  "--model", model, "--data",  data, "--dtype",    "float32",
                          "--json", "--steps", "2",   "--batch", "2",  "--schedule", "constant"} +
                    options;
  const auto loss_at = [&](const char* rate) {
    return number(at(result_of(run_program(run + Words{"--lr", rate})), "loss"));
  };
  const double expected = loss_at("1e-2");
  REQUIRE(std::abs(expected - loss_at("1e-9")) > 1e-2);  // The update shows in the second loss.
  const Outcome on_gpus = run_on_two_nodes(false, run + Words{"--lr", "1e-2"}, {}, "fsdp=2");
  CHECK(std::abs(number(at(result_of(on_gpus), "loss")) - expected) <= 5e-4);
}

TEST_CASE("A process with other options stops all of them") {
  const Outcome outcome = run_on_two_nodes(false, on_golden("train", "qwen3"), {"--seed", "5"});
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, says("rank 3 has another config, other data or other options"));
}

TEST_CASE("GPUs compute in bfloat16 unless told otherwise") {
  const Words run{
      "eval", "--model", "data/models/qwen3_5_moe", "--data", "data/models/qwen3_5_moe/tokens.npy", "--device",
      "cuda", "--json"};
  const std::string unasked = at(result_of(run_program(run)), "loss").text;
  CHECK(unasked == at(result_of(run_program(run + Words{"--dtype", "bfloat16"})), "loss").text);
  CHECK(unasked != at(result_of(run_program(run + Words{"--dtype", "float32"})), "loss").text);
}

TEST_CASE("A slow route is said once and counted in the metrics, and is an error in strict mode") {
  const ScratchFolder folder;
  const Words run =
      program({"train", "--model", "data/models/qwen3", "--data", "data/models/qwen3/tokens.npy", "--device", "cuda",
               "--quantization", "int8", "--steps", "2", "--batch", "1", "--metrics", folder / "metrics"});
  const std::string cause = "products of int8 by int8 run in bfloat16, since tessera has no int8 kernel for GPUs";
  const Outcome outcome = Process(run).wait();
  REQUIRE_THAT(outcome.err, says("cuda: slow route: " + cause));
  CHECK(outcome.err.find(cause) == outcome.err.rfind(cause));
  const std::vector<Json> steps = json_lines(read_bytes(folder / "metrics"));
  const double first = number(at(at(steps.at(0), "fallbacks"), cause));
  CHECK(first > 0);
  CHECK(number(at(at(steps.at(1), "fallbacks"), cause)) == 2 * first);

  const Outcome strict = Process(Words{"env", "TESSERA_CUDA_STRICT=1"} + run).wait();
  CHECK(strict.status == 1);
  CHECK_THAT(strict.err, says("TESSERA_CUDA_STRICT forbids a slow route: " + cause));
}

#ifdef TESSERA_MPIRUN
TEST_CASE("mpirun starts one process for each GPU") {
  const Words mpirun{TESSERA_MPIRUN, "-n", "2"};
  const Words job = on_golden("eval", "qwen3_5_moe") + Words{"--device", "cuda", "--mesh", "expert=2", "--batch", "32"};
  const Json result = result_of(Process(mpirun + program(job)).wait());
  CHECK(std::abs(number(at(result, "loss")) -
                 number(at(Json::read("data/models/qwen3_5_moe/expected.json"), "eval_loss"))) <= 5e-5);
}
#endif

}  // namespace
}  // namespace tessera::test
