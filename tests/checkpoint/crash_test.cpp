#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "checkpoint/faults.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// Checks that an interrupted run saved its last step, and returns the arguments that take it two steps further.
Words check_interrupted(const Outcome& outcome, const TinyRun& run) {
  CAPTURE(outcome.err);
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.out, says(R"("interrupted":true)"));
  const std::size_t steps = run.metric("loss").size();
  CHECK(result(outcome, "steps") == static_cast<double>(steps));
  CHECK(names_in(run.checkpoints) == FileNames{"step-" + std::to_string(steps)});
  CHECK(fs::exists(run.out / "model.safetensors"));
  return {"--steps", std::to_string(steps + 2)};
}

}  // namespace

TEST_CASE("after kill -9 at any of 50 moments in saves, --resume reaches the same bits") {
  const Words how{"--mesh", "data=2", "--zero1", "--steps", "3", "--save-every", "1", "--keep", "1", "--resume"};
  const TinyRun whole;
  whole.run(how);

  int inside_saves = 0;
  std::set<FileNames> states;
  for (int moment = 1; moment <= 50; ++moment) {
    CAPTURE(moment);
    const TinyRun run;
    REQUIRE(run_with_faults({"KILL_AT_MOMENT=" + std::to_string(moment)}, run.train(how)).status == 128 + SIGKILL);
    const FileNames left = names_in(run.checkpoints);
    states.insert(left);
    inside_saves += left.begin()->starts_with("partial-step-") ? 1 : 0;
    const std::string& newest = *left.rbegin();
    CHECK_THAT(run.run(how).err,
               says(newest.starts_with("step-") ? "with the weights of " + (run.checkpoints / newest).string()
                                                : "starts at step 1"));
    run.check_same_as(whole);
    CHECK(names_in(run.checkpoints) == FileNames{"step-3"});
  }
  CHECK(inside_saves == 50);
  // The first save, a later one, and the pruning after it.
  CHECK(states.contains({"partial-step-1"}));
  CHECK(states.contains({"step-1", "partial-step-2"}));
  CHECK(states.contains({"partial-step-1", "step-2"}));
}

TEST_CASE("a full disk is an error that leaves the last checkpoint and the model intact") {
  const Words how{"--mesh", "data=2,tensor=2", "--keep", "1", "--resume", "--metrics", "/dev/null"};
  const TinyRun run;
  run.run(how + Words{"--steps", "2"});
  const auto before = snapshot(run.out);
  const Words further = run.train(how + Words{"--steps", "4"});

  for (const char* file : {"shard-00000", "shard-00003", "config.json", "manifest.jsonl"}) {
    check_failed(run_with_faults({std::string("DISK_FULL_FOR=") + file}, further), 1, "No space left on device");
    CHECK((snapshot(run.out) == before));
  }
  const Words limited{"sh", "-c", "ulimit -f 8 && exec \"$@\"", "sh"};
  check_failed(Process(limited + program(further)).wait(), 1, "File too large");
  CHECK((snapshot(run.out) == before));

  check_failed(run_with_faults({"DISK_FULL_FOR=model.safetensors"}, further), 1, "No space left on device");
  CHECK((read_bytes(run.out / "model.safetensors") == before.at("model.safetensors")));
  CHECK(names_in(run.out, true) == FileNames{"checkpoints", "config.json", "model.safetensors", "tessera_export.json"});
  CHECK_THAT(succeed(further).err, says("resuming after step 4"));
  CHECK(names_in(run.out, true) == FileNames{"checkpoints", "config.json", "model.safetensors", "tessera_export.json"});
}

TEST_CASE("a damaged newest checkpoint is reported, set aside and passed over") {
  const Words how{"--mesh", "tensor=2", "--steps", "4", "--save-every", "2"};
  const TinyRun whole, run;
  whole.run(how);
  run.run(how);
  const fs::path newest = run.checkpoints / "step-4";
  const fs::path shard = newest / "shard-00001.safetensors";
  const std::vector<std::function<void()>> harms{
      [&] { flip_bit(shard, -1); }, [&] { fs::remove(shard); }, [&] { fs::resize_file(shard, 5000); },
      [&] { flip_bit(newest / "config.json", 40); }, [&] { fs::remove(newest / "manifest.jsonl"); }};
  for (const auto& harm : harms) {
    harm();
    fs::remove(run.out / "model.safetensors");
    CHECK_THAT(run.run(how + Words{"--resume"}).err,
               says("damaged checkpoint: " + newest.string()) && says("resuming after step 2"));
    run.check_same_as(whole);
  }
  CHECK(names_in(run.checkpoints).size() == 2 + harms.size());
}

TEST_CASE("a run neither starts again when all is damaged, nor passes over a newer format") {
  const TinyRun run;
  run.run({"--steps", "2", "--save-every", "1"});
  const auto check_refused = [&](const std::string& message) {
    const auto before = snapshot(run.scratch.path());
    check_failed(run.attempt({"--steps", "3", "--resume"}), 2, message);
    CHECK((snapshot(run.scratch.path()) == before));
  };
  replace_in(run.checkpoints / "step-2/manifest.jsonl", "\"version\":1", "\"version\":3");
  check_refused("has format version 3, and this release reads up to 2");
  fs::remove(run.checkpoints / "step-2/manifest.jsonl");
  fs::rename(run.checkpoints / "step-1", run.checkpoints / "step-5");
  check_refused("holds step 1");
  flip_bit(run.checkpoints / "step-5/manifest.jsonl", 100);
  check_refused("every checkpoint is damaged");
}

TEST_CASE("a signal finishes the step and saves, and meanwhile a second run is refused") {
  const int signal = GENERATE(SIGINT, SIGTERM, SIGUSR1, SIGXCPU);
  const Words how{"--mesh", "data=2,tensor=2", "--zero1"};
  const TinyRun whole, run;
  Process process(program(run.train(how + endless())));
  await_first_step(process, run);
  check_failed(run.attempt({"--resume"}), 2, "another run is using this folder");
  process.signal(signal);
  const Words further = how + check_interrupted(process.wait(), run);
  run.run(further + Words{"--resume"});
  whole.run(further);
  run.check_same_as(whole);
}

#ifdef TESSERA_MPIRUN
TEST_CASE("SIGTERM to one process saves on all, and threads and processes resume each other's checkpoints") {
  const Words how{"--mesh", "data=2,tensor=2", "--zero1"};
  const TinyRun whole, run;
  // Each process leaves its id in the scratch folder, under its rank.
  const Words launcher = Words{"env", "ASAN_OPTIONS=detect_leaks=0", TESSERA_MPIRUN, "-n", "4"} +
                         Words{"sh", "-c", R"(echo $$ > "$0/$OMPI_COMM_WORLD_RANK" && exec "$@")", run.scratch.path()};
  Process processes(launcher + program(run.train(how + endless())));
  await_first_step(processes, run);
  REQUIRE(kill(std::stoi(read_bytes(run.scratch / "2")), SIGTERM) == 0);
  run.run(how + check_interrupted(processes.wait(), run) + Words{"--resume"});

  const Words further = how + Words{"--steps", std::to_string(run.metric("loss").size() + 2)};
  const Outcome again = Process(launcher + program(run.train(further + Words{"--resume"}))).wait();
  CAPTURE(again.err);
  CHECK(again.status == 0);
  whole.run(further);
  run.check_same_as(whole);
}

TEST_CASE("a middle stage that is killed is named, and the run resumes on other cuts") {
  const Words how{"--set", "num_hidden_layers=3", "--accumulate", "2", "--save-every", "1", "--keep", "2"};
  const TinyRun whole, run;
  const Words launcher = Words{"env", "ASAN_OPTIONS=detect_leaks=0", TESSERA_MPIRUN, "--enable-recovery", "-n", "3"} +
                         Words{"sh", "-c", R"(echo $$ > "$0/$OMPI_COMM_WORLD_RANK" && exec "$@")", run.scratch.path()};
  Process processes(launcher + program(run.train(how + endless() + Words{"--mesh", "stage=3", "--deadline", "4"})));
  await(processes, [&] { return fs::exists(run.checkpoints) && names_in(run.checkpoints).size() > 1; });
  REQUIRE(kill(std::stoi(read_bytes(run.scratch / "1")), SIGKILL) == 0);
  CHECK_THAT(processes.wait().err, says("rank 1 of stage 1 is not responding"));

  const Words further = how + Words{"--steps", std::to_string(run.metric("loss").size() + 2)};
  CHECK_THAT(run.run(further + Words{"--resume", "--mesh", "stage=2", "--pipeline-cuts", "1,2"}).err,
             says("resuming after step"));
  CHECK(std::abs(result(whole.run(further), "loss") - run.metric("loss").back()) < 1e-4);
}
#endif

TEST_CASE("a second SIGINT ends the program at once") {
  // Nobody reads this pipe, so the program can never finish a step.
  const TinyRun run;
  REQUIRE(mkfifo(run.metrics.c_str(), 0600) == 0);
  Process process(program(run.train(endless())));
  await(process, [&] { return fs::exists(run.checkpoints); });
  for (int sent = 0; sent < 10000 && process.running(); ++sent) {
    process.signal(SIGINT);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  process.signal(SIGKILL);
  CHECK(process.wait().status == 128 + SIGINT);
}

}  // namespace tessera::test
