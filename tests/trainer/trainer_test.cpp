// A trainer with a model, a loader, an optimizer and hooks of the user's.

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "support/reference_files.hpp"
#include "tessera/plan/training_planner.hpp"
#include "tessera/tensor.hpp"
#include "tessera/train/passes.hpp"
#include "trainer/tiny_settings.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

constexpr std::int64_t own_vocabulary = 11, own_length = 6;

/// Predicts a token from the one before it.
class Bigrams : public LanguageModel {
 public:
  explicit Bigrams(Rank& rank)
      : rank_(rank),
        table_(rank, {own_vocabulary, 8}, {.kind = ParameterKind::table}),
        head_(rank, {own_vocabulary, 8}) {}

  Rank& rank() const override { return rank_; }
  void visit(ParameterVisitor& visitor) const override {
    visitor("table", table_);
    visitor("head", head_);
  }
  Scalar summed_loss(const TokenBatch& batch) const override {
    using InUse = P<"vocab embed | reduced(data)">;
    const auto ids = [&](const auto& values) {
      return distribute<P<"batch@data length">>(rank_, {batch.rows, batch.length}, values);
    };
    return cross_entropy(lookup<float>(table_.as<InUse>(), ids(batch.inputs)), head_.as<InUse>(), ids(batch.targets));
  }
  ShardedTensor<float, Auto> logits(const TokenBatch& /*batch*/, std::int64_t /*first_position*/) const override {
    throw Error("training needs no logits");
  }

 private:
  Rank& rank_;
  Parameter<P<"vocab embed">> table_, head_;
};

class Momentum : public Optimizer {
 public:
  Momentum(const ParameterList& parameters, const OptimizerOptions& options)
      : Optimizer(parameters, {"velocity"}, options) {}

 private:
  void update(const ParameterUpdate& parameter) override {
    const AnyParameter& velocity = parameter.state[0];
    velocity.assign(0.9F * velocity.value() + parameter.weights.gradient() * parameter.clip_factor);
    parameter.weights.assign(parameter.weights.value() -
                             static_cast<float>(parameter.learning_rate) * velocity.value());
  }
};

TokenBatch counting_rows(const Rank& /*rank*/, std::int64_t first, std::int64_t count) {
  TokenBatch batch{.rows = count, .length = own_length};
  for (std::int64_t i = first * own_length; i < (first + count) * own_length; ++i) {
    batch.inputs.push_back(static_cast<std::int32_t>(i * i % own_vocabulary));
    batch.targets.push_back(static_cast<std::int32_t>((i * i + 1) % own_vocabulary));
  }
  return batch;
}

double falling_rate(std::int64_t step, const TrainSettings& /*settings*/) { return 1 / static_cast<double>(step); }

struct OwnRun {
  ScratchFolder folder;
  TrainSettings settings;
  TrainerOptions options;

  OwnRun() {
    for (const char* option : {"--mesh=data=2", "--threads=1", "--steps=6", "--batch=4", "--resume"})
      settings.set(option);
    settings.out = folder / "run";
    settings.metrics = folder / "metrics.jsonl";
    options.source.own_model = {[](Rank& rank, const ModelOptions&) { return std::make_unique<Bigrams>(rank); },
                                own_vocabulary};
    options.optimizer = [](const auto& model, const auto& usual) { return std::make_unique<Momentum>(model, usual); };
    options.learning_rate = falling_rate;
    options.data = {counting_rows, 40, own_length, 7};
  }

  TrainResult run() const { return ModelTrainer(settings, options).run(); }
  std::vector<std::int64_t> checkpoints() const { return CheckpointFolder::steps_in(folder / "run/checkpoints"); }
  std::vector<float> metric(const std::string& key) const {
    std::vector<float> values;
    for (const Json& line : json_lines(read_bytes(folder / "metrics.jsonl"))) {
      if (line[key]) values.push_back(static_cast<float>(number(line[key])));
    }
    return values;
  }
};

}  // namespace

TEST_CASE("A run of the user's own parts takes the steps of a plain loop, also when it is resumed") {
  std::vector<float> expected;
  launch({{"data", 2}}, [&](Rank& rank) {
    const Bigrams model(rank);
    initialize(model, 0);
    Momentum optimizer(model, {});
    for (std::int64_t step = 1; step <= 6; ++step) {
      const float loss = accumulate_gradients(model, counting_rows(rank, 4 * (step - 1), 4));
      optimizer.step(falling_rate(step, {}));
      if (rank.is_first()) expected.push_back(loss);
    }
  });
  REQUIRE(expected.back() < expected.front());

  OwnRun whole, cut;
  CHECK(whole.run().loss == expected.back());
  cut.options.hooks.after_step = stop_after(3);
  CHECK(cut.run().steps == 3);
  CHECK_FALSE(cut.run().interrupted());
  CHECK(whole.metric("loss") == expected);
  CHECK(cut.metric("loss") == expected);
  CHECK(read_bytes(cut.folder / "run/model.safetensors") == read_bytes(whole.folder / "run/model.safetensors"));

  OwnRun tuned;
  tuned.settings.model = whole.folder / "run";
  tuned.run();
  CHECK(tuned.metric("loss")[0] < expected.back() + 0.1F);
  CHECK(tuned.metric("loss")[0] < expected.front());
}

TEST_CASE("A run does not resume with other parts unless that is accepted") {
  OwnRun own;
  own.options.identity = {{"the teacher", "a"}};
  own.options.hooks.after_step = stop_after(2);
  own.run();
  SECTION("its identity") {
    own.options.identity = {{"the teacher", "b"}};
    CHECK_THROWS_WITH(own.run(), says("the teacher was a and is b") && says("--accept-changed model"));
  }
  SECTION("its optimizer") {
    own.options.optimizer = nullptr;
    CHECK_THROWS_WITH(own.run(), says("the optimizer was custom and is not set"));
  }
  SECTION("its data") {
    ++own.options.data->fingerprint;
    CHECK_THROWS_WITH(own.run(), says("another fingerprint") && says("--accept-changed data"));
  }
  own.settings.accept_changed = {"model", "data"};
  CHECK(own.run().steps == 6);
}

TEST_CASE("A run saves before it passes on the failure of one rank's hook or loader") {
  OwnRun own;
  const TrainerOptions sound = own.options;
  SECTION("a hook") {
    own.options.hooks.after_step = [](const RunState& run, StepReport& /*report*/) {
      if (run.step == 2 && !run.model.rank().is_first()) throw std::runtime_error("the dashboard is down");
    };
    CHECK_THROWS_WITH(own.run(), says("the dashboard is down"));
  }
  SECTION("a metric that would hide one of the run's") {
    own.options.hooks.after_step = [](const RunState& run, StepReport& report) {
      if (run.step == 2) report.metrics["loss"] = 0;
    };
    CHECK_THROWS_WITH(own.run(), says("metric is named 'loss'"));
  }
  SECTION("a loader") {
    own.options.data->read = [](const Rank& rank, std::int64_t first, std::int64_t count) {
      if (first == 8 && !rank.is_first()) throw std::runtime_error("the share is gone");
      return counting_rows(rank, first, count);
    };
    CHECK_THROWS_WITH(own.run(), says("the share is gone") && says("after step 2, which is saved"));
  }
  CHECK(own.checkpoints() == std::vector<std::int64_t>{2});
  own.options = sound;
  CHECK(own.run().steps == 6);
}

TEST_CASE("Hooks log, ask for saves, stop on validation, and keep state in checkpoints") {
  OwnRun own;
  own.options.validation = {counting_rows, 6, own_length};
  own.settings.validate_every = 2;
  std::int64_t restored = 0;
  std::vector<std::string> calls;
  const auto called = [&](const char* name) {
    return [&calls, name](const RunState& run) {
      if (run.model.rank().is_first()) calls.push_back(name + std::to_string(run.step));
    };
  };
  own.options.hooks = {
      .on_start = called("start "),
      .after_step =
          [](const RunState& run, StepReport& report) {
            report.metrics["twice"] = 2 * static_cast<double>(run.step);
            report.save = run.step == 1 && !run.model.rank().is_first();
          },
      .after_validation = [](const RunState& run, StepReport& report) { report.stop = run.step == 4; },
      .on_end = called("end "),
      .on_save = [](const RunState& run, CheckpointContents& contents) { contents.values.set("own", 10 * run.step); },
      .on_resume =
          [&](const RunState& run, const Checkpoint& checkpoint) {
            if (run.model.rank().is_first()) restored = checkpoint.values().get<std::int64_t>("own");
          }};
  CHECK(own.run().steps == 4);
  CHECK(own.checkpoints() == std::vector<std::int64_t>{1, 4});
  const TrainResult result = own.run();
  CHECK(restored == 40);
  CHECK(calls == std::vector<std::string>{"start 0", "end 4", "start 4", "end 6"});
  CHECK(own.metric("twice") == std::vector<float>{2, 4, 6, 8, 10, 12});
  CHECK(own.metric("validation_loss").size() == 3);

  own.settings.model = own.folder / "run";
  launch({}, [&](Rank& rank) {
    const auto model = ModelSource(own.settings, own.options.source).load(rank);
    const double total = item(model->summed_loss(counting_rows(rank, 0, 6)));
    CHECK(std::abs(result.validation_loss.value() - total / (6 * own_length)) < 1e-5);
  });
}

TEST_CASE("Ranks that read only their own rows train as those that read all, under the user's objective") {
  const auto run = [](bool local) {
    TrainSettings settings = tiny_settings();
    for (const char* option : {"--mesh=data=2", "--steps=3", "--batch=4", "--accumulate=2", "--lr=0.01"})
      settings.set(option);
    const auto read = [local](const Rank& rank, std::int64_t first, std::int64_t count) {
      const RowShare share = local ? Batch::share_of(rank) : RowShare();
      return counting_rows(rank, first + share.index * count / share.count, count / share.count);
    };
    const auto doubled = [](const LanguageModel& /*model*/) -> Objective {
      return [](const ModelOutput& output) { return 2.F * next_token_loss(output); };
    };
    const TrainingData data{read, 8, own_length, 1, local};
    return ModelTrainer(settings, {.objective = doubled, .data = data, .validation = data}).run();
  };
  const TrainResult all = run(false), own = run(true);
  CHECK(std::abs(own.loss - all.loss) < 1e-4);
  CHECK(std::abs(own.validation_loss.value() - all.validation_loss.value()) < 1e-4);
  // A plain cross-entropy starts at log(257), and falls.
  CHECK((all.loss > 1.5 * std::log(257) && *all.validation_loss > 1.5 * std::log(257)));
}

TEST_CASE("A trainer that is not asked to neither prints nor catches signals") {
  const OwnRun own;
  const auto handler_of_sigusr1 = [] {
    struct sigaction action{};
    sigaction(SIGUSR1, nullptr, &action);
    return action.sa_handler;
  };
  const auto before = handler_of_sigusr1();
  std::fflush(nullptr);
  std::FILE* printed = std::fopen((own.folder / "printed").c_str(), "w");
  REQUIRE(printed != nullptr);
  const int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(fileno(printed), stream);
  CHECK_NOTHROW(own.run());
  std::fflush(nullptr);
  for (const auto& [saved, stream] : {std::pair{out, STDOUT_FILENO}, {err, STDERR_FILENO}}) {
    dup2(saved, stream);
    close(saved);
  }
  std::fclose(printed);
  CHECK(read_bytes(own.folder / "printed").empty());
  CHECK((handler_of_sigusr1() == before));
}

TEST_CASE("A setting that one of the user's parts would pass over is refused") {
  OwnRun own;
  own.settings.set(GENERATE("--beta1=0.5", "--data=synthetic"));
  CHECK_THROWS_WITH(own.run(), says("has no effect, since TrainerOptions::"));
}

TEST_CASE("A plan has the user's model and optimizer, and writes nothing") {
  OwnRun own;
  const Plan momentum = TrainingPlanner(own.settings, own.options).plan();
  own.options.optimizer = nullptr;
  const Plan adamw = TrainingPlanner(own.settings, own.options).plan();
  CHECK(momentum.parameters == 2 * own_vocabulary * 8);
  CHECK(momentum.memory.optimizer >= 4 * momentum.parameters);
  CHECK(adamw.memory.optimizer == 2 * momentum.memory.optimizer);
  CHECK(std::filesystem::is_empty(own.folder.path()));
}
