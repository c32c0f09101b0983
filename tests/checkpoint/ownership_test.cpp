// What tessera may replace, and where it may write.

#include "checkpoint/faults.hpp"

namespace tessera::test {

namespace fs = std::filesystem;

TEST_CASE("a folder whose files would be taken for the model's is refused, also with --overwrite") {
  const TinyRun run;
  fs::create_directory(run.out);
  const std::string name = GENERATE("vocab.txt", "config.json", "chat_template.jinja");
  write_bytes(run.out / name, "mine");
  for (const Words& command :
       {run.train({}), run.train({"--overwrite"}), Words{"convert", "--out", run.out} + tiny_model()})
    check_failed(run_program(command), 2, name + ", which tessera did not write");
  CHECK(read_bytes(run.out / name) == "mine");
}

TEST_CASE("files that the user added or changed are kept when the model or a checkpoint is replaced") {
  const TinyRun run;
  run.run({"--steps", "1"});
  for (const char* name : {"notes.txt", "merges.txt", "config.json", "checkpoints/step-1/score.txt"})
    write_bytes(run.out / name, name);
  CHECK_THAT(run.run({"--steps", "2", "--overwrite"}).err, says("are kept in"));
  CHECK(read_bytes(run.out / "notes.txt") == "notes.txt");
  CHECK(snapshot(run.out / "replaced-1") ==
        std::map<std::string, std::string>{{"config.json", "config.json"}, {"merges.txt", "merges.txt"}});
  CHECK(names_in(run.checkpoints) == FileNames{"kept-from-step-1", "step-2"});
  CHECK(names_in(run.checkpoints / "kept-from-step-1") == FileNames{"score.txt"});
  run.run({"--steps", "1", "--overwrite"});
  CHECK(!fs::exists(run.out / "replaced-2"));
}

TEST_CASE("an export record of format 1 still says which files are tessera's, and what the model reads") {
  const ScratchFolder scratch;
  const fs::path out = scratch / "model";
  fs::copy("data/export-format-1", out);
  const Words eval{"eval", "--json", "--model",
                   out,    "--data", scratch.write("a.txt", "Rows of eight bytes, as in the run.")};
  CHECK(result(succeed(eval), "loss") == result(succeed(eval + Words{"--seq", "8", "--tokenizer", "bytes"}), "loss"));
  CHECK_THAT(succeed(eval + Words{"--quantization", "fp8_delayed"}).err, !says("start at 1"));
  succeed(Words{"convert", "--out", out, "--overwrite"} + tiny_model());
  CHECK(names_in(out, true) == FileNames{"config.json", "model.safetensors", "tessera_export.json"});
  replace_in(out / "tessera_export.json", "\"version\": 1", "\"version\": 2");
  check_failed(run_program(eval), 2, "has format version 2");
}

TEST_CASE("what is known of an export is not applied to weights that another program saved over it") {
  const TinyRun on_bytes, on_ids;
  const std::string text = on_bytes.scratch.write("a.txt", "Some text, of which the rows have eight bytes.");
  on_bytes.run({"--steps", "1", "--data", text});
  on_ids.run({"--steps", "1"});
  succeed({"eval", "--model", on_bytes.out, "--data", text});
  write_bytes(on_bytes.out / "model.safetensors", read_bytes(on_ids.out / "model.safetensors"));
  check_failed(run_program({"eval", "--model", on_bytes.out, "--data", text}), 2, "--tokenizer bytes");
}

TEST_CASE("a log or logits replace only a file of their own kind") {
  const ScratchFolder scratch;
  const std::string file = scratch.write("mine", GENERATE(R"({"text": "my only copy"})", "{\"step\":1}\n",
                                                          "{\"step\":1,\"loss\":2.5,\"grad_norm\":1}\n", "notes"));
  const std::string contents = read_bytes(file);
  const Words job = tiny_model() + Words{"--data", scratch.write("a.txt", "some text")};
  for (const Words& writer : {Words{"train", "--steps", "1", "--metrics"}, Words{"train", "--steps", "1", "--trace"},
                              Words{"eval", "--logits"}}) {
    check_failed(run_program(writer + Words{file} + job), 2, file);
    CHECK(read_bytes(file) == contents);
    for (int repeat = 0; repeat < 2; ++repeat) succeed(writer + Words{scratch / writer.back()} + job);
  }
}

TEST_CASE("no writer touches the hub's cache, a checkpoint, or what a live run holds") {
  const TinyRun run;
  const fs::path snapshot_folder = run.scratch / "hub/models--a--b/snapshots/0123", link = run.scratch / "link";
  fs::create_directories(snapshot_folder);
  fs::create_directory_symlink(snapshot_folder, link);
  run.run({"--steps", "1"});
  const Words text{"--data", run.scratch.write("a.txt", "some text")};
  const Words converting{"convert", "--overwrite", "--out"};
  const std::vector<Words> writers{Words{"train", "--out"},   Words{"train", "--metrics"},
                                   Words{"train", "--trace"}, Words{"train", "--tensorboard"},
                                   Words{"eval", "--logits"}, Words{"tokenize", "--out"}};
  for (const auto& [place, cause] : {std::pair{link, "hub's cache"}, {run.checkpoints / "step-1", "is a checkpoint"}}) {
    const FileNames before = names_in(place, true);
    for (const Words& writer : writers)
      check_failed(run_program(writer + Words{place / "new"} + tiny_model() + text), 2, cause);
    check_failed(run_program(converting + Words{place} + tiny_model()), 2, cause);
    CHECK(names_in(place, true) == before);
  }

  fs::remove(run.metrics);
  Process live(program(run.train(endless() + Words{"--resume"})));
  await_first_step(live, run);
  for (const Words& writer : {converting + Words{run.out}, Words{"train", "--metrics", run.metrics} + text,
                              Words{"tokenize", "--out", run.out / "vocab.txt"} + text})
    check_failed(run_program(writer + tiny_model()), 2, "another run is");
}

TEST_CASE("metrics may go to a pipe or be appended to a stream, and closed streams corrupt no file") {
  const TinyRun run;
  const auto in_shell = [&](const std::string& script, const Words& arguments) {
    return Process(Words{"sh", "-c", script, run.scratch / "log"} + program(arguments)).wait();
  };
  const Words logging = run.train({"--steps", "2", "--overwrite", "--metrics", "/dev/stdout"});
  CHECK(json_lines(in_shell(R"("$@" | cat)", logging).out).size() == 3);
  run.scratch.write("log", "{\"earlier\": 1}\n");
  CHECK(in_shell(R"("$@" >> "$0")", logging).status == 0);
  CHECK(json_lines(read_bytes(run.scratch / "log")).size() == 4);

  const Words tokenize{"tokenize", "--model", "qwen3-tiny", "--file", "../LICENSE", "--out"};
  succeed(tokenize + Words{run.scratch / "open.npy"});
  CHECK(in_shell(R"("$@" <&- 2>&-)", tokenize + Words{run.scratch / "closed.npy"}).status == 0);
  CHECK((read_bytes(run.scratch / "closed.npy") == read_bytes(run.scratch / "open.npy")));
}

}  // namespace tessera::test
