// What `train` does when it is told only the model and the data.

#include <algorithm>

#include "checkpoint/tiny_run.hpp"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// The lines of a run's metrics.
std::vector<Json> metrics_of(const Words& options) {
  const ScratchFolder scratch;
  succeed(Words{"train", "--threads", "1", "--metrics", scratch / "metrics"} + options);
  return json_lines(read_bytes(scratch / "metrics"));
}

double peak_rate(const std::vector<Json>& steps) {
  double peak = 0;
  for (const Json& step : steps) peak = std::max(peak, number(at(step, "lr")));
  return peak;
}

}  // namespace

TEST_CASE("trained weights get a small rate and three passes, and random ones do not") {
  const TinyRun trained;
  trained.run({"--steps", "1"});
  const fs::path random = trained.scratch / "random";
  succeed(Words{"convert", "--out", random} + tiny_model());
  const Words rows{"--data",      trained.scratch.write("a.txt", std::string(81, 'a')),
                   "--seq",       "4",
                   "--batch",     "4",
                   "--tokenizer", "bytes",
                   "--model"};

  const std::vector<Json> tuned = metrics_of(rows + Words{trained.out}), fresh = metrics_of(rows + Words{random});
  CHECK(tuned.size() == 3 * 20 / 4);
  CHECK(peak_rate(tuned) == 2e-5);
  CHECK(metrics_of({"--model", trained.out, "--tokenizer", "bytes", "--data", trained.scratch / "a.txt", "--seq", "2"})
            .size() == 3 * 40 / 2);
  CHECK(fresh.size() == 100);
  CHECK(peak_rate(fresh) == 3e-4);
  CHECK(metrics_of(rows + Words{trained.out, "--steps", "30"}).size() == 30);

  const Words run = Words{"train", "--json", "--out", trained.scratch / "epochs", "--resume"} + rows + Words{random};
  CHECK_THAT(succeed(run + Words{"--epochs", "0.6"}).err, says("3 steps of 4 sequences make 0.60 passes"));
  CHECK(result(succeed(run + Words{"--epochs", "2", "--batch", "2"}), "steps") == 17);  // 28 rows are left.
  check_failed(run_program(run + Words{"--epochs", "2", "--steps", "2"}), 2, "excludes");
}

TEST_CASE("new routers are balanced, and trained ones as their config says") {
  const auto loss_after = [](const Words& model, const Words& options) {
    const Words run{"--data", "synthetic", "--seq", "32", "--steps", "4", "--lr", "1e-3"};
    return number(at(metrics_of(model + run + options).back(), "loss"));
  };
  const auto check_default = [&](const Words& model, const char* weight, const char* bias_rate) {
    CHECK(loss_after(model, {}) == loss_after(model, {"--aux-loss", weight, "--router-bias-rate", bias_rate}));
  };
  const Words softmax{"--model", "qwen3-moe-tiny", "--set", "num_hidden_layers=1"};
  const Words biased{"--model", "deepseek3-nano", "--set", "num_hidden_layers=2"};
  check_default(softmax, "0.01", "0");
  check_default(biased, "0", "0.001");
  CHECK(loss_after(softmax, {}) != loss_after(softmax, {"--aux-loss", "0"}));
  CHECK(loss_after(biased, {}) != loss_after(biased, {"--router-bias-rate", "0"}));
  check_default({"--model", "data/models/qwen3_moe", "--set", "router_aux_loss_coef=0.25"}, "0.25", "0");
  check_default({"--model", "data/models/deepseek_v3"}, "0", "0");
}

TEST_CASE("trained weights without a tokenizer take text only if they were made on bytes") {
  const TinyRun on_ids, on_bytes;
  const std::string text = on_ids.scratch.write("a.txt", "Some text, of which the rows have eight bytes.");
  on_ids.run({"--steps", "1"});
  on_bytes.run({"--steps", "1", "--data", text});
  const auto eval = [&](const fs::path& model) { return Words{"eval", "--json", "--model", model, "--data", text}; };
  for (const char* within : {".", "checkpoints/step-1"}) {
    check_failed(run_program(eval(on_ids.out / within)), 2, "--tokenizer bytes");
    succeed(eval(on_ids.out / within) + Words{"--tokenizer", "bytes"});
    CHECK(result(succeed(eval(on_bytes.out / within)), "loss") ==
          result(succeed(eval(on_bytes.out) + Words{"--seq", "8"}), "loss"));
  }
  succeed({"tokenize", "--tokenizer", "bytes", "--file", text, "--out", on_ids.scratch / "a.tokens"});
  succeed({"eval", "--model", on_ids.out, "--data", on_ids.scratch / "a.tokens"});
  succeed({"convert", "--model", on_bytes.out, "--out", on_bytes.scratch / "copy"});
  succeed(eval(on_bytes.scratch / "copy"));
}

TEST_CASE("a step without a target changes nothing, and a run of only such steps fails") {
  const TinyRun one, two, none;
  const Words how{"--document-end", "46", "--no-shuffle", "--batch", "1", "--data"};
  const std::string text = one.scratch.write("a.txt", "abcdefgh.........");
  one.run(how + Words{text, "--steps", "1"});
  CHECK_THAT(two.run(how + Words{text, "--steps", "2"}).err, says("step 2: the batch has no target"));
  CHECK(two.weights() == one.weights());
  const Json last = json_lines(read_bytes(two.metrics)).back();
  CHECK((at(last, "skipped").text == "true" && !last["loss"]));
  check_failed(none.attempt(how + Words{one.scratch.write("b.txt", "........."), "--steps", "2"}), 2,
               "no step had a target");
  CHECK(!fs::exists(none.out / "model.safetensors"));
}

}  // namespace tessera::test
