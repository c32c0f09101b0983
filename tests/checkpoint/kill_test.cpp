// Each writer, killed before each of its changes to the file system in turn.

#include "checkpoint/faults.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using Contents = std::map<std::string, std::string>;

/// What any program that opens the folder's files finds.
Contents visible_files(const fs::path& folder) {
  Contents files;
  for (const std::string& name : fs::exists(folder) ? names_in(folder) : FileNames()) {
    if (fs::is_regular_file(folder / name)) files[name] = read_bytes(folder / name);
  }
  return files;
}

/// Calls `check` after each kill of `command`, for which `folder` starts as it is now. Returns how many there were.
int kill_at_each_change(const fs::path& folder, const Words& command, const Words& faults,
                        const std::function<void()>& check) {
  const ScratchFolder original;
  fs::copy(folder, original.path(), fs::copy_options::recursive);
  for (int change = 1;; ++change) {
    CAPTURE(change);
    fs::remove_all(folder);
    fs::copy(original.path(), folder, fs::copy_options::recursive);
    const Outcome outcome = run_with_faults(faults + Words{"KILL_AT_CHANGE=" + std::to_string(change)}, command);
    CAPTURE(outcome.err);
    if (outcome.status == 0) return change - 1;
    REQUIRE(outcome.status == 128 + SIGKILL);
    check();
  }
}

/// What `command` makes of `folder`, which is then put back as it was.
Contents outcome_in(const fs::path& folder, const Words& command) {
  const ScratchFolder original;
  fs::copy(folder, original.path(), fs::copy_options::recursive);
  succeed(command);
  Contents after = visible_files(folder);
  fs::remove_all(folder);
  fs::copy(original.path(), folder, fs::copy_options::recursive);
  return after;
}

/// The weights that `--model` stands for.
std::string weights_named(const fs::path& model) {
  const ScratchFolder out;
  succeed({"convert", "--threads", "1", "--model", model, "--out", out.path()});
  return read_bytes(out / "model.safetensors");
}

}  // namespace

TEST_CASE("a killed convert leaves the old model or the new one, each with its own files") {
  const ScratchFolder scratch;
  const fs::path out = scratch / "out", source = scratch / "source";
  succeed(Words{"convert", "--out", source} + tiny_model());
  scratch.write("source/generation_config.json", "{}");
  succeed({"convert", "--model", source, "--out", out, "--max-file-size", "20KB"});
  fs::remove(source / "generation_config.json");
  scratch.write("source/tokenizer.model", "the new one");
  scratch.write("out/notes.txt", "mine");

  const Words command{"convert", "--threads", "1",           "--model",   source,
                      "--out",   out,         "--overwrite", "--weights", "bfloat16"};
  const Contents before = visible_files(out), after = outcome_in(out, command);
  REQUIRE((before.contains("model.safetensors.index.json") && after.contains("model.safetensors")));
  REQUIRE(
      (!after.contains("generation_config.json") && after.contains("tokenizer.model") && after.contains("notes.txt")));
  const bool has_links = GENERATE(true, false);
  std::set<bool> were_new;
  const int kills = kill_at_each_change(out, command, has_links ? Words{} : Words{"NO_LINKS=1"}, [&] {
    // Without links other programs may find no model, until tessera opens the folder.
    if (!has_links && !fs::exists(out / "config.json")) weights_named(out);
    const Contents found = visible_files(out);
    REQUIRE((found == before || found == after));
    were_new.insert(found == after);
    succeed(command);
    REQUIRE((visible_files(out) == after && names_in(out, true).size() == after.size()));
  });
  CHECK(kills > 20);
  CHECK(were_new.size() == 2);
}

TEST_CASE("a killed conversion in place loses no file of a model that tessera did not write") {
  const ScratchFolder scratch;
  const fs::path out = scratch / "model";
  succeed(Words{"convert", "--out", out} + tiny_model());
  fs::remove(out / "tessera_export.json");
  scratch.write("model/tokenizer.model", "the same in both");
  const Words command{"convert", "--threads", "1", "--model", out, "--out", out, "--overwrite", "--weights", "float16"};
  const Contents before = visible_files(out), after = outcome_in(out, command);
  succeed({"convert", "--model", out, "--out", scratch / "narrow", "--weights", "float16"});
  const std::string narrowed = weights_named(scratch / "narrow");
  const int kills = kill_at_each_change(out, command, {}, [&] {
    const bool is_new = visible_files(out) == after;
    REQUIRE((visible_files(is_new ? out / "replaced-1" : out) == before));
    REQUIRE((weights_named(out) == (is_new ? narrowed : before.at("model.safetensors"))));
  });
  CHECK(kills > 20);
}

TEST_CASE("a killed --overwrite leaves the old run whole until the new one has finished, and can be resumed") {
  const TinyRun run;
  run.run({"--steps", "2", "--save-every", "1"});
  const Words other = run.train({"--steps", "1", "--seed", "1"}), command = other + Words{"--overwrite"};
  const Contents before = visible_files(run.out), after = outcome_in(run.out, command);
  const auto old_run = snapshot(run.checkpoints / "step-1");
  int resumed = 0;
  const int kills = kill_at_each_change(run.out, command, {}, [&] {
    const Contents found = visible_files(run.out);
    REQUIRE((found == before || found == after));
    REQUIRE((weights_named(run.out) == found.at("model.safetensors")));
    if (found == before)
      REQUIRE((snapshot(run.checkpoints / "step-1") == old_run && fs::exists(run.checkpoints / "step-2")));
    if (found == before && !fs::exists(run.checkpoints / "replacement-1/step-1")) return;
    succeed({"train", "--threads", "1", "--out", run.out, "--resume"});
    REQUIRE((visible_files(run.out) == after));
    REQUIRE(names_in(run.checkpoints) == FileNames{"step-1"});
    ++resumed;
  });
  CHECK((resumed > 20 && kills > resumed));
}

TEST_CASE("after a killed --resume the folder stands for its newest weights") {
  const TinyRun run;
  run.run({"--steps", "1"});
  const Words command = run.train({"--steps", "2", "--resume", "--keep", "1"});
  const Contents before = visible_files(run.out), after = outcome_in(run.out, command);
  int stale = 0;
  kill_at_each_change(run.out, command, {}, [&] {
    const Contents found = visible_files(run.out);
    const bool saved = fs::exists(run.checkpoints / "step-2");
    REQUIRE((found == before || found == after));
    REQUIRE((weights_named(run.out) == (saved ? after : before).at("model.safetensors")));
    stale += saved && found == before ? 1 : 0;
  });
  CHECK(stale > 10);
}

TEST_CASE("a killed writer of one file leaves the old file or the new one") {
  const ScratchFolder scratch;
  const fs::path out = scratch / "out";
  fs::create_directory(out);
  Words writer = GENERATE(Words{"tokenize", "--out", "a.tokens"}, Words{"tokenize", "--out", "a.npy"},
                          Words{"eval", "--logits", "logits"}, Words{"train", "--steps", "1", "--trace", "trace"});
  writer.back() = out / writer.back();
  writer = writer + tiny_model();
  succeed(writer + Words{"--data", scratch.write("old.txt", "the old text")});
  const Words command = writer + Words{"--data", scratch.write("new.txt", "a new and longer one")};
  const Contents before = visible_files(out), after = outcome_in(out, command);
  REQUIRE((before != after));
  CHECK(kill_at_each_change(out, command, {},
                            [&] { REQUIRE((visible_files(out) == before || visible_files(out) == after)); }) > 0);
}

}  // namespace tessera::test
