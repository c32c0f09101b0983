#include "checkpoint/tiny_run.hpp"
#include "support/ranks.hpp"

namespace tessera::test {

namespace fs = std::filesystem;

TEST_CASE("six steps equal three, a restart and three more, bit for bit") {
  const Words how =
      GENERATE(Words{}, Words{"--mesh", "data=2,tensor=2", "--zero1", "--seed", "7"},
               Words{"--mesh", "fsdp=2,context=2", "--dtype", "bfloat16", "--accumulate", "2"},
               Words{"--mesh", "data=2", "--quantization", "fp8_full", "--freeze", "mlp"},
               Words{"--mesh", "fsdp=2", "--quantization", "fp8_delayed", "--accumulate", "2", "--freeze", "up_proj"},
               Words{"--quantization", "fp8_delayed", "--batch-split"},
               Words{"--quantization", "aqt_int8", "--accumulate", "2"});
  CAPTURE(how);
  const TinyRun whole, halves;
  whole.run(how + Words{"--steps", "6"});
  halves.run(how + Words{"--steps", "3"});
  const Outcome second = halves.run(how + Words{"--steps", "6", "--resume"});
  CHECK_THAT(second.err, says("resuming after step 3") && !says("step 3/6"));
  CHECK(result(second, "steps") == 6);
  halves.check_same_as(whole);
}

TEST_CASE("a run continues on another mesh within 1e-4") {
  const Words then =
      GENERATE(Words{}, Words{"--mesh", "tensor=4", "--shard-mode", "auto"}, Words{"--mesh", "data=3", "--zero1"},
               Words{"--mesh", "fsdp=2,context=2", "--remat", "--accumulate", "2"});
  CAPTURE(then);
  const Words first{"--mesh", "data=2,tensor=2", "--zero1"};
  const TinyRun whole, moved;
  whole.run(first + Words{"--steps", "6"});
  moved.run(first + Words{"--steps", "3"});
  moved.run(then + Words{"--steps", "6", "--resume"});
  CHECK(largest_error(moved.metric("loss"), whole.metric("loss")) < 1e-4);
  CHECK(largest_error(moved.weights(), whole.weights()) < 1e-4);
}

TEST_CASE("frozen bfloat16 weights stay so, and have no moments") {
  const ScratchFolder base;
  succeed(Words{"convert", "--out", base.path(), "--weights", "bfloat16"} + tiny_model());
  const Words model{"--model", base.path(), "--freeze", "mlp", "--mesh", "tensor=2"};
  const TinyRun whole{model}, halves{model};
  whole.run({"--steps", "4"});
  halves.run({"--steps", "2"});
  halves.run({"--steps", "4", "--resume"});
  halves.check_same_as(whole);
  CHECK_THAT(read_bytes(halves.checkpoints / "step-4/manifest.jsonl"),
             says(R"(mlp.up_proj.weight","dtype":"bfloat16")") && says("first_moment.model.norm") &&
                 !says("moment.model.layers.0.mlp"));
}

TEST_CASE("a changed batch continues at the next row") {
  // At a rate of 0 a loss depends on the rows alone.
  const TinyRun small, changed;
  small.run({"--lr", "0", "--batch", "2", "--steps", "6"});
  changed.run({"--lr", "0", "--batch", "4", "--steps", "2"});
  CHECK_THAT(changed.run({"--lr", "0", "--batch", "2", "--steps", "4", "--resume"}).err,
             says("--batch changes from 4 to 2"));
  CHECK(changed.metric("loss").at(2) == small.metric("loss").at(4));
  CHECK(changed.metric("loss").at(3) == small.metric("loss").at(5));
}

TEST_CASE("settings that are left out are the run's, and changed ones are announced") {
  const Words settings{"--schedule", "cosine", "--steps", "6",    "--warmup", "2",        "--beta2",      "0.8",
                       "--clip",     "0.5",    "--lr",    "0.02", "--dtype",  "bfloat16", "--save-every", "3"};
  const TinyRun whole, halves;
  whole.run(settings);
  halves.run(settings);
  fs::remove_all(halves.checkpoints / "step-6");
  fs::remove(halves.out / "model.safetensors");
  const Words bare{"train",    "--data", "synthetic", "--seq",   "8",        "--threads", "1",
                   "--resume", "--out",  halves.out,  "--model", halves.out, "--metrics", halves.metrics};
  CHECK_THAT(succeed(bare).err, says("keeping the run's --steps 6 --batch 4 --lr 0.02 --warmup 2 --beta2 0.8"));
  halves.check_same_as(whole);

  CHECK_THAT(succeed(bare + Words{"--steps", "12"}).err,
             says("--steps changes from 6 to 12") && says("step 7 has the rate 0.011 instead of 0.002"));
  CHECK_THAT(succeed(bare + Words{"--steps", "13", "--schedule", "constant", "--lr", "0.5"}).err,
             says("--lr changes from 0.02 to 0.5"));
  CHECK(halves.metric("lr").back() == 0.5F);
}

TEST_CASE("--resume starts a run that has no checkpoint, and trains nothing at its end") {
  const TinyRun run;
  const Outcome first = run.run({"--steps", "3", "--resume"});
  CHECK_THAT(first.err, says("has no checkpoint, so the run starts at step 1"));
  const auto before = snapshot(run.scratch.path());
  for (const char* steps : {"3", "2"}) {
    fs::remove(run.out / "model.safetensors");
    const Outcome again = run.run({"--steps", steps, "--resume"});
    CHECK_THAT(again.err, says("nothing to train"));
    CHECK(result(again, "steps") == 3);
    CHECK(result(again, "loss") == result(first, "loss"));
    CHECK((snapshot(run.scratch.path()) == before));
  }
}

TEST_CASE("the metrics continue without a repeated or torn line") {
  const TinyRun whole, run;
  whole.run({"--steps", "4"});
  run.run({"--steps", "2"});
  const std::string two = read_bytes(run.metrics);
  const std::string ending =
      GENERATE("", "\n", "\n{\"step\":3,\"lo",
               "\n{\"step\":3,\"loss\":1,\"grad_norm\":1,\"tokens_per_s\":1,\"skipped\":false}\n{\"st");
  write_bytes(run.metrics, two.substr(0, two.size() - 1) + ending);
  run.run({"--steps", "4", "--resume"});
  CHECK(read_bytes(run.metrics).starts_with(two));
  run.check_same_as(whole);
}

TEST_CASE("a changed model or data is refused by name, and nothing is touched") {
  const TinyRun run;
  const std::string text = run.scratch.write("a.txt", "Some text to train on, long enough for a few rows.");
  const std::string other = run.scratch.write("b.txt", "Some text to train on, long enough for a few rows!");
  const std::string moved = run.scratch.write("c.txt", read_bytes(text));
  run.run({"--data", text, "--steps", "2"});
  const Words resume{"--data", text, "--steps", "4", "--resume"};
  const auto before = snapshot(run.scratch.path());

  const std::vector<std::pair<Words, std::string>> refusals{
      {{"--set", "rope_theta=500"}, "rope_theta was 1000000 and is 500"},
      {{"--set", "num_hidden_layers=2"}, "num_hidden_layers was 1 and is 2"},
      {{"--freeze", "mlp"}, "--freeze now covers model.layers.0.mlp.gate_proj.weight and 2 more"},
      {{"--data", other}, "the contents of --data " + other + " differ"},
      {{"--seq", "4"}, "--seq was 8 and is 4"},
      {{"--seed", "1"}, "--seed was 0 and is 1"},
      {{"--no-shuffle"}, "--no-shuffle was not given and is given"},
      {{"--document-end", "32"}, "--document-end was not given and is 32"},
      {{"--seed", "1", "--accept-changed", "model"}, "add --accept-changed data"},
      {{"--freeze", "mlp", "--accept-changed", "data"}, "add --accept-changed model"},
      {{"--set", "hidden_size=32", "--accept-changed", "model"}, "was saved with the shape [257, 16]"},
      {{"--metrics", other}, "line 1 is not a step's metrics"},
      {{"--accumulate", "5"}, "cannot be cut into 5"}};
  for (const auto& [change, message] : refusals) {
    check_failed(run.attempt(resume + change), 2, message);
    CHECK((snapshot(run.scratch.path()) == before));
  }
  run.run(resume + Words{"--data", moved, "--set", "eos_token_id=3", "--set", "rope_theta=1e6"});
}

TEST_CASE("accepted changes keep what still fits") {
  const TinyRun run;
  run.run({"--steps", "2", "--freeze", "mlp"});
  const std::vector<float> trained = run.weights();
  const Words resume{"--lr", "0", "--resume", "--accept-changed", "model,data", "--seed", "1"};
  CHECK_THAT(run.run(resume + Words{"--steps", "3"}).err,
             says("--freeze no longer covers") && says("the data starts again at its beginning"));
  CHECK(run.weights() == trained);

  const TinyRun fresh{{"--model", run.out}};
  fresh.run({"--lr", "0", "--seed", "1", "--steps", "1"});
  CHECK(fresh.metric("loss").back() == run.metric("loss").back());
  CHECK_THAT(run.run(resume + Words{"--steps", "4", "--set", "num_hidden_layers=2"}).err,
             says("11 new parameters start afresh"));
}

TEST_CASE("a folder with a run in it is neither mixed into nor destroyed unasked") {
  const TinyRun run;
  run.run({"--steps", "4", "--save-every", "2"});
  const auto before = snapshot(run.scratch.path());
  check_failed(run.attempt({"--steps", "1"}), 2, "holds a run that reached step 4");
  check_failed(run.attempt({"--overwrite", "--resume"}), 2, "excludes");
  check_failed(run.attempt({"--overwrite", "--beta1", "2"}), 2, "beta1");
  check_failed(run.attempt({"--out", run.checkpoints / "step-2"}), 2, "is a checkpoint");
  CHECK((snapshot(run.scratch.path()) == before));

  run.run({"--steps", "1", "--overwrite", "--model", run.checkpoints / "step-2"});
  CHECK(names_in(run.checkpoints) == FileNames{"step-1"});
  CHECK(run.metric("loss").size() == 1);
}

TEST_CASE("an --out that is absent or cannot be written is refused before training") {
  const TinyRun run;
  for (const Words& option : {Words{"--resume"}, Words{"--keep", "1"}, Words{"--save-every", "1"}}) {
    check_failed(run_program(Words{"train", "--data", "synthetic"} + tiny_model() + option), 2, "requires --out");
  }
  check_failed(run.attempt({"--out", "", "--resume"}), 2, "name is empty");
  check_failed(run.attempt({"--out", run.scratch.write("file", "") / "run"}), 2, "cannot create the folder");
  fs::create_directories(run.out / "model.safetensors");
  check_failed(run.attempt({}), 2, "model.safetensors: cannot write it");
  CHECK(!fs::exists(run.metrics));
}

TEST_CASE("--keep leaves the newest checkpoints") {
  const TinyRun run;
  run.run({"--steps", "5", "--save-every", "2"});
  CHECK(names_in(run.checkpoints) == FileNames{"step-2", "step-4", "step-5"});
  run.run({"--steps", "11", "--keep", "3", "--resume"});
  CHECK(names_in(run.checkpoints) == FileNames{"step-8", "step-10", "step-11"});
}

TEST_CASE("a run whose gradient stays non-finite fails, and displaces nothing") {
  const TinyRun run;
  run.run({"--steps", "2", "--save-every", "1", "--keep", "2"});
  const std::string exported = read_bytes(run.out / "model.safetensors");
  const Words diverge{"--resume", "--lr", "1e15"};
  check_failed(run.attempt(diverge + Words{"--steps", "50"}), 1, "not finite in 10 steps in a row, up to step 13");
  CHECK(names_in(run.checkpoints) == FileNames{"step-1", "step-2"});
  check_failed(run.attempt(diverge + Words{"--steps", "6"}), 1, "not finite in 3 steps in a row, up to step 6");
  CHECK(names_in(run.checkpoints) == FileNames{"step-1", "step-2", "step-6"});
  CHECK((read_bytes(run.out / "model.safetensors") == exported));

  const TinyRun whole;
  whole.run({"--steps", "6"});
  CHECK_THAT(succeed({"train", "--threads", "1", "--out", run.out, "--resume", "--steps", "6"}).err,
             says("its weights give no finite loss"));
  run.check_same_as(whole);
}

}  // namespace tessera::test
