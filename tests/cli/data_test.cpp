// Data files through the program: pipes, columns, counts and a held-out share.

#include "result_of.hpp"

namespace tessera::test {
namespace {

const Words one_layer{"--model", "qwen3-tiny", "--set", "num_hidden_layers=1"};

std::string questions(int count) {
  std::string table = "Question;Answer\n";
  for (int i = 0; i < count; ++i) table += "is " + std::to_string(i) + " odd;" + (i % 2 == 1 ? "yes\n" : "no\n");
  return table;
}

Outcome piped(const std::string& file, const Words& arguments) {
  return Process(Words{"sh", "-c", R"(cat "$0" | "$@")", file} + program(arguments)).wait();
}

TEST_CASE("Standard input is read as its file is") {
  const Words tokenize{"tokenize", "--tokenizer", "data/text", "--chat-template", "chatml", "--file"};
  const std::string ids = run_program(tokenize + Words{"data/formats/alpaca.json"}).out;
  REQUIRE(ids.size() > 100);
  for (const char* name : {"-", "/dev/stdin"})
    CHECK(piped("data/formats/pairs.csv.gz", tokenize + Words{name}).out == ids);
  CHECK_THAT(refusal_of(tokenize + Words{"-"}), says("standard input: is empty"));
  CHECK_THAT(piped("data/formats/pairs.parquet", tokenize + Words{"-"}).err, says("save it as a plain file"));
}

TEST_CASE("The program counts examples, and says which it leaves out") {
  const ScratchFolder folder;
  folder.write("README.md", "Questions");
  folder.write("a.csv", questions(100) + "why;\n" + std::string(70, 'x') + ";no\n");
  const Words data{"--data", folder.path(), "--columns", "prompt=question,completion=answer", "--seq", "64"};
  const Outcome run = run_program(Words{"train", "--steps", "1", "--json"} + one_layer + data);
  CHECK_THAT(run.err, says("on 100 examples in 20 sequences of 64 tokens") && says("8 sequences (about 40 examples)") &&
                          says("1 of 102 examples for want of a reply") && says("a.csv: line 102") &&
                          says("longer than 64 tokens") && says("line 103: the longest needs --seq 71") &&
                          says("reading 1 file, and passing over"));
  CHECK_THAT(run.out, says(R"("examples":100,"left_out":2)"));
  CHECK_THAT(run_program(Words{"eval"} + one_layer + data).out, says("over 250 targets in 100 examples"));
  CHECK_THAT(refusal_of(Words{"eval", "--max-left-out", "0"} + one_layer + data), says("allows 0%"));
  CHECK_THAT(refusal_of(Words{"eval", "--data", folder.path()} + one_layer), says("--columns prompt="));
}

TEST_CASE("A folder or a glob does not bring a validation file into the training data") {
  const ScratchFolder folder;
  folder.write("a.txt", "some words");
  const std::string second = folder.write("b.txt", "other words");
  for (const Words& inputs : {Words{"--data", folder.path(), "--validation", folder / "./b.txt"},
                              Words{"--data", folder / "*.txt:2", "--validation", second},
                              Words{"--data", second, "--validation", folder.path()}})
    CHECK_THAT(refusal_of(Words{"train"} + one_layer + inputs), says("b.txt is in both --data and --validation"));
}

TEST_CASE("A resumed run has the same columns and the same held-out share") {
  const ScratchFolder folder;
  const std::string file = folder.write("a.txt", questions(60));
  const Words train{"train", "--schedule", "constant", "--batch", "2", "--json", "--out"},
      share{"--validation", "0.05"};
  const Words reading{"--format", "csv", "--columns", "prompt=question,completion=answer", "--seq", "32"};
  const Words inputs = one_layer + reading + Words{"--data", file};
  const Outcome whole = run_program(train + Words{folder / "whole", "--steps", "4"} + inputs + share);
  CHECK_THAT(whole.err, says("holding out 3 examples") && says("on 57 examples"));
  const auto check_same = [&](const Outcome& outcome) {
    INFO(outcome.err);
    REQUIRE(outcome.status == 0);
    for (const char* key : {"loss", "validation_loss"})
      CHECK(at(json_lines(outcome.out).back(), key).text == at(json_lines(whole.out).back(), key).text);
  };
  const Words run = train + Words{folder / "run"};
  REQUIRE(piped(file, run + one_layer + reading + Words{"--data", "-", "--steps", "1", "--validation", "5%"}).status ==
          0);
  REQUIRE(piped(file, run + Words{"--resume", "--steps", "2"}).status == 0);
  CHECK_THAT(refusal_of(run + inputs + Words{"--resume", "--validation", "0.1"}),
             says("holds out was 0.05 and is 0.1"));
  result_of(run + inputs + Words{"--resume", "--steps", "3"});
  check_same(run_program(run + Words{"--resume", "--steps", "4"}));

  CHECK_THAT(refusal_of(Words{"train", "--validation", "5"} + inputs), says("neither a file nor a share"));
  CHECK_THAT(refusal_of(Words{"train", "--validation", "0.1", file} + inputs), says("either one share or files"));
}

}  // namespace
}  // namespace tessera::test
