#include "checkpoint/tiny_run.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

namespace tessera::test {

Words tiny_model() {
  Words words{"--model", "qwen3-tiny"};
  for (const char* setting :
       {"num_hidden_layers=1", "hidden_size=16", "intermediate_size=32", "head_dim=4", "vocab_size=257"}) {
    words.insert(words.end(), {"--set", setting});
  }
  return words;
}

Outcome succeed(const Words& arguments) {
  Outcome outcome = run_program(arguments);
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome;
}

void check_failed(const Outcome& outcome, int status, const std::string& message) {
  CAPTURE(outcome.err);
  CHECK(outcome.status == status);
  CHECK(outcome.out.empty());
  CHECK_THAT(outcome.err, says(message));
}

double result(const Outcome& outcome, const std::string& key) { return number(at(json_lines(outcome.out).at(0), key)); }

std::map<std::string, std::string> snapshot(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    files[entry.path().lexically_relative(folder)] = entry.is_directory() ? "" : read_bytes(entry.path());
  }
  return files;
}

void await(Process& process, const std::function<bool()>& reached) {
  while (!reached()) {
    if (!process.running()) FAIL("the program ended early: " + process.wait().err);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Words TinyRun::train(const Words& more) const {
  Words words = Words{"train", "--json", "--threads", "1", "--data", "synthetic", "--seq", "8", "--batch", "4"} +
                model + Words{"--schedule", "constant", "--lr", "0.001", "--out", out, "--metrics", metrics} + more;
  // Like other options here, the last is to stand. The program would mix them.
  while (std::ranges::count(words, "--data") > 1) {
    const auto first = std::ranges::find(words, "--data");
    words.erase(first, first + 2);
  }
  return words;
}

std::vector<float> TinyRun::metric(const std::string& key) const {
  const std::string text = read_bytes(metrics);
  REQUIRE(text.ends_with('\n'));
  std::vector<float> values;
  for (const Json& line : json_lines(text)) {
    values.push_back(static_cast<float>(number(at(line, key))));
    REQUIRE(at(line, "step").text == std::to_string(values.size()));
  }
  return values;
}

std::vector<float> TinyRun::weights() const {
  const SafetensorsFile file(out / "model.safetensors");
  std::vector<float> all;
  for (const TensorInfo& tensor : file.tensors()) {
    const std::vector<float> values = read_floats(file, tensor.name);
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

void TinyRun::check_same_as(const TinyRun& other) const {
  CHECK(metric("loss") == other.metric("loss"));
  const bool same_weights = read_bytes(out / "model.safetensors") == read_bytes(other.out / "model.safetensors");
  CHECK(same_weights);
}

}  // namespace tessera::test
