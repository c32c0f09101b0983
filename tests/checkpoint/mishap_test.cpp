// Ordinary mishaps during a run, none of which may cost what it has learned.

#include <cmath>

#include "checkpoint/faults.hpp"

namespace tessera::test {

namespace fs = std::filesystem;

TEST_CASE("a run saves by the clock, keeps the last two of those saves, and remembers which they are") {
  const TinyRun run;
  run.run({"--steps", "7", "--save-minutes", "1e-9", "--save-every", "3"});
  CHECK(names_in(run.checkpoints) == FileNames{"step-3", "step-4", "step-5", "step-6", "step-7"});
  run.run({"--steps", "9", "--resume"});
  CHECK(names_in(run.checkpoints) == FileNames{"step-3", "step-5", "step-6", "step-7", "step-8", "step-9"});

  const TinyRun usual, told;
  usual.run({"--steps", "1"});
  told.run({"--steps", "1", "--save-every", "0"});
  CHECK_THAT(read_bytes(usual.checkpoints / "step-1/manifest.jsonl"), says(R"("--save-minutes","number":"15")"));
  CHECK_THAT(read_bytes(told.checkpoints / "step-1/manifest.jsonl"), says(R"("--save-minutes","number":"0")"));
  CHECK_THAT(succeed(Words{"train", "--data", "synthetic", "--seq", "2", "--steps", "1"} + tiny_model()).err,
             says("without --out, nothing"));
}

TEST_CASE("a disk without room is refused before step 1, and a save on the way leaves room for the last") {
  const TinyRun measured, run;
  measured.run({"--steps", "1"});
  std::size_t bytes = 0;
  for (const auto& [name, contents] : snapshot(measured.out)) bytes += contents.size();
  const auto with_room = [&](double share, const Words& more) {
    return run_with_faults({"DISK_FREE=" + std::to_string(std::llround(share * static_cast<double>(bytes)))},
                           run.train(Words{"--steps", "3"} + more));
  };
  check_failed(with_room(0.9, {}), 2, "the run needs");
  check_failed(with_room(1.2, {"--save-every", "1"}), 2, "the run needs");
  CHECK(!fs::exists(run.metrics));
  CHECK_THAT(with_room(1.2, {"--save-minutes", "1e-9"}).err, says("step 2 is not saved"));
  CHECK(names_in(run.checkpoints) == FileNames{"step-3"});
}

TEST_CASE("a log or a save that fails on the way is reported, and the run goes on") {
  const TinyRun whole, run;
  whole.run({"--steps", "4"});
  const std::string failing = GENERATE("metrics.jsonl", "trace", "partial-step-2");
  const Outcome outcome = run_with_faults(
      {"DISK_FULL_FOR=" + failing}, run.train({"--steps", "4", "--save-every", "2", "--trace", run.scratch / "trace"}));
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.err, says("No space left on device. The run goes on"));
  CHECK(run.weights() == whole.weights());
}

TEST_CASE("a file of ids that shrinks or changes ends the run with a save, which resumes to the same bits") {
  const TinyRun whole, run;
  const fs::path ids = run.scratch / GENERATE("ids.npy", "ids.tokens");
  succeed({"tokenize", "--model", "qwen3-tiny", "--file", "../LICENSE", "--out", ids});
  const std::string contents = read_bytes(ids);
  const Words how{"--data", ids, "--mesh", "data=2"};
  Process process(program(run.train(how + endless())));
  await_first_step(process, run);
  if (GENERATE(true, false)) {
    fs::resize_file(ids, 0);
  } else {
    std::fstream(ids, std::ios::in | std::ios::out).seekp(1000) << std::string(9000, '\0');
  }
  check_failed(process.wait(), 2, ids.string() + ": has changed");
  write_bytes(ids, contents);
  const Words further{"--steps", std::to_string(run.metric("loss").size() + 1)};
  run.run(how + further + Words{"--resume"});
  whole.run(how + further);
  run.check_same_as(whole);
}

TEST_CASE("a source that is removed during the run costs the export nothing") {
  const ScratchFolder scratch;
  const fs::path source = scratch / "source", tokenizer = scratch / "tokenizer";
  fs::copy("data/models/deepseek_v3_fp8", source);
  fs::copy("data/text", tokenizer);
  scratch.write("source/preprocessor_config.json", "{}");
  const Words model{"--model", source, "--tokenizer", tokenizer};
  const TinyRun calm{model}, run{model};
  calm.run({"--steps", "1", "--lr", "0"});
  Process process(program(run.train(endless() + Words{"--lr", "0"})));
  await_first_step(process, run);
  fs::remove_all(source);
  fs::remove_all(tokenizer);
  process.signal(SIGTERM);
  REQUIRE(process.wait().status == 0);
  REQUIRE(names_in(run.out) == names_in(calm.out));
  for (const char* name : {"model.safetensors", "tokenizer.json", "preprocessor_config.json"})
    CHECK((read_bytes(run.out / name) == read_bytes(calm.out / name)));
}

TEST_CASE("an --overwrite that is interrupted or diverges displaces nothing") {
  const TinyRun run;
  run.run({"--steps", "2"});
  const std::vector<float> finished = run.weights();
  const std::string metrics = read_bytes(run.metrics);
  check_failed(run.attempt({"--overwrite", "--lr", "1e15", "--steps", "1"}), 1, "gives no finite loss");
  fs::remove(run.metrics);
  Process process(program(run.train(endless() + Words{"--overwrite"})));
  await_first_step(process, run);
  process.signal(SIGTERM);
  CHECK_THAT(process.wait().err, says("keeps its earlier model"));
  CHECK(run.weights() == finished);
  CHECK(names_in(run.checkpoints) == FileNames{"replaced-metrics.jsonl", "replacement-1", "replacement-2", "step-2"});
  CHECK(read_bytes(run.checkpoints / "replaced-metrics.jsonl") == metrics);
  check_failed(
      run_program({"convert", "--model", run.checkpoints / "replacement-1/step-1", "--out", run.scratch / "bad"}), 2,
      "no finite loss");

  // Whoever has given the new run up may mean the old one.
  check_failed(run_program({"train", "--resume", "--out", run.out, "--model", run.checkpoints / "step-2"}), 2,
               "--model names step 2");
  check_failed(run.attempt({"--resume", "--steps", "1"}), 2, "To continue the earlier one, remove");
  CHECK(run.weights() == finished);

  const std::string last = std::to_string(run.metric("loss").size() + 2);
  run.run({"--resume", "--steps", last});
  CHECK(run.weights() != finished);
  CHECK(names_in(run.checkpoints).size() == 2);
  CHECK(fs::exists(run.checkpoints / ("step-" + last)));
}

TEST_CASE("a run that is interrupted just as it diverges does not become the folder's model") {
  const TinyRun run;
  run.run({"--steps", "2"});
  const Words eval{"eval", "--json", "--model", run.out, "--data", "synthetic"};
  const double loss = result(succeed(eval), "loss");
  check_failed(run_with_faults({"TERM_AT_TEXT=passes over"}, run.train(endless() + Words{"--resume", "--lr", "1e15"})),
               1, "no finite loss after step 3");
  CHECK(result(succeed(eval), "loss") == loss);
}

TEST_CASE("a run resumes without its validation file, unless that is asked for") {
  const TinyRun run;
  const std::string held_out = run.scratch.write("held-out.txt", "Some text that the run does not train on.");
  run.run({"--steps", "1", "--validation", held_out});
  fs::remove(held_out);
  const Words resume{"train", "--out", run.out, "--resume", "--steps", "2"};
  check_failed(run_program(resume + Words{"--validation", held_out}), 2, held_out);
  CHECK_THAT(succeed(resume).err, says("goes on without validation"));
}

TEST_CASE("--out and --resume are all that a run needs, from any working folder") {
  const TinyRun whole, run;
  const Words how{"--data",
                  "../LICENSE",
                  "--seed",
                  "3",
                  "--freeze",
                  "mlp",
                  "--mesh",
                  "tensor=2",
                  "--steps",
                  "4",
                  "--no-pack",
                  "--save-every",
                  "2",
                  "--set",
                  "vocab_size=720",
                  "--tokenizer",
                  "data/text",
                  "--validation",
                  run.scratch.write("a.txt", "held out")};
  whole.run(how);
  run.run(how);
  fs::remove_all(run.checkpoints / "step-4");
  fs::remove(run.out / "model.safetensors");
  const fs::path copy = run.scratch / "copy";
  fs::copy(run.out, copy, fs::copy_options::recursive);
  const Words resume{"train", "--json", "--threads", "1", "--resume", "--out"};
  const Outcome outcome = Process(Words{"env", "-C", run.scratch.path()} + program(resume + Words{"run"})).wait();
  CHECK_THAT(outcome.err, says("resuming after step 2") && says("validation loss"));
  CHECK(result(outcome, "ranks") == 2);
  run.check_same_as(whole);

  const std::string metrics = read_bytes(run.metrics);
  succeed(resume + Words{copy, "--steps", "3"});
  CHECK(read_bytes(run.metrics) == metrics);
  check_failed(run_program(resume + Words{run.scratch / "nothing"}), 2, "--model is required");
}

}  // namespace tessera::test
