// A trainer with a model, a loader, an optimizer and hooks of the user's.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <set>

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

struct DashboardDown {};

/// A shipped model on the test's rows, under an objective that `before` may look at or break.
TrainResult run_objective(const std::vector<std::string>& words, TrainerOptions options,
                          const std::function<void(const ModelOutput&)>& before = {}) {
  TrainSettings settings = tiny_settings();
  for (const std::string& word : words) settings.set(word);
  if (!options.data) options.data = {counting_rows, 40, own_length};
  if (before) {
    options.objective = [&](const LanguageModel& /*model*/) -> Objective {
      return [&](const ModelOutput& output) {
        before(output);
        return next_token_loss(output);
      };
    };
  }
  return ModelTrainer(settings, options).run();
}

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
  SECTION("the number of its rows") {
    ++own.options.data->rows;
    CHECK_THROWS_WITH(own.run(), says("number of rows"));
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
  SECTION("a hook whose exception is of any type") {
    own.options.hooks.after_step = [](const RunState& run, StepReport& /*report*/) {
      if (run.step == 2 && !run.model.rank().is_first()) throw DashboardDown();
    };
    CHECK_THROWS_AS(own.run(), DashboardDown);
  }
  SECTION("a loader of validation rows") {
    own.settings.validate_every = 2;
    own.options.validation = {[](const Rank& rank, std::int64_t first, std::int64_t count) {
                                if (!rank.is_first()) throw std::runtime_error("the share is gone");
                                return counting_rows(rank, first, count);
                              },
                              4, own_length};
    CHECK_THROWS_WITH(own.run(), says("the share is gone") && says("after step 2, which is saved"));
    own.settings.validate_every = TrainSettings().validate_every;
  }
  SECTION("a loader whose rows are unfit") {
    using Spoil = std::function<void(TokenBatch&)>;
    const auto [spoil, message] = GENERATE(table<Spoil, std::string>(
        {{[](TokenBatch& rows) { rows = rows.slice(0, 2); }, "gave 2 rows, and was asked for 4"},
         {[](TokenBatch& rows) { rows.targets.pop_back(); }, "has 23 targets"},
         {[](TokenBatch& rows) { rows.inputs[3] = own_vocabulary; }, "the id 11, outside"},
         {[](TokenBatch& rows) { rows.targets[3] = own_vocabulary; }, "the target 11, outside"}}));
    own.options.data->read = [change = spoil](const Rank& rank, std::int64_t first, std::int64_t count) {
      TokenBatch rows = counting_rows(rank, first, count);
      if (first == 8 && !rank.is_first()) change(rows);
      return rows;
    };
    CHECK_THROWS_WITH(own.run(), says(message) && says("after step 2, which is saved"));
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

TEST_CASE("A loader that says it is local must give only its share") {
  OwnRun own;
  own.options.data->local = true;
  CHECK_THROWS_WITH(own.run(), says("gave 4 rows, and each of 2 shares of 4 rows has 2"));
}

TEST_CASE("An on_save that fails on one rank costs a save on the way, but not the last") {
  OwnRun own;
  own.settings.save_every = 2;
  own.settings.keep = 1;
  std::int64_t failing_step = 0;
  own.options.hooks.on_save = [&](const RunState& run, CheckpointContents& contents) {
    if (run.step == failing_step && !run.model.rank().is_first()) throw std::runtime_error("no state");
    contents.values.set("own", run.step);
    contents.add_files = [](const std::filesystem::path& folder) { std::ofstream(folder / "own.txt") << "own"; };
  };
  const std::filesystem::path last = own.folder / "run/checkpoints/step-6";
  SECTION("on the way") {
    failing_step = 4;
    CHECK(own.run().steps == 6);
    CHECK(Checkpoint(last).values().get<std::int64_t>("own") == 6);
    CHECK((read_bytes(last / "own.txt") == "own" && std::filesystem::exists(last / "config.json")));
  }
  SECTION("at the end") {
    failing_step = 6;
    CHECK_THROWS_WITH(own.run(), says("no state. Step 6 is saved without"));
    CHECK(own.checkpoints() == std::vector<std::int64_t>{4, 6});
  }
  CHECK(std::filesystem::exists(own.folder / "run/model.safetensors"));
}

TEST_CASE("An on_save cannot replace a value of the run's") {
  OwnRun own;
  const std::string name = GENERATE("rows", "--final-lr", "no_finite_loss");
  own.options.hooks.on_save = [&](const RunState&, CheckpointContents& contents) { contents.values.set(name, 1); };
  CHECK_THROWS_WITH(own.run(), says("'" + name + "' is one of the run's"));
  CHECK(Checkpoint(own.folder / "run/checkpoints/step-6").values().get<std::int64_t>("rows") == 24);
}

TEST_CASE("A save that a hook asks for outlasts those of the clock, and a stop is saved before on_end") {
  OwnRun own;
  own.settings.save_minutes = 1e-12;
  own.options.hooks.after_step = [](const RunState& run, StepReport& report) {
    report.save = run.step == 1 && !run.model.rank().is_first();
    report.stop = run.step == 5;
  };
  std::vector<std::int64_t> at_end;
  own.options.hooks.on_end = [&](const RunState& run) {
    if (run.model.rank().is_first()) at_end = own.checkpoints();
  };
  own.run();
  CHECK(at_end == std::vector<std::int64_t>{1, 3, 4, 5});
}

TEST_CASE("An objective that fails only without gradients does not cost the run") {
  const ScratchFolder out;
  TrainerOptions options;
  if (GENERATE(false, true)) options.validation = {counting_rows, 4, own_length};
  const auto fail = [](const ModelOutput& output) {
    if (!output.batch().rank().tape().recording) throw DashboardDown();
  };
  const std::vector<std::string> words{"--mesh=data=2", "--steps=1", "--out=" + out.path().string()};
  CHECK_THROWS_AS(run_objective(words, options, fail), DashboardDown);
  CHECK(CheckpointFolder::steps_in(out / "checkpoints") == std::vector<std::int64_t>{1});
}

TEST_CASE("Each step has its own dropout seed, which a resumed run repeats") {
  const auto seeds_of = [](const std::string& seed, std::initializer_list<const char*> legs) {
    const ScratchFolder out;
    std::vector<std::uint64_t> seeds;
    const auto record = [&](const ModelOutput& output) {
      if (output.batch().rank().tape().recording) seeds.push_back(output.batch().host_rows().dropout_seed.value());
    };
    for (const char* steps : legs) run_objective({seed, steps, "--resume", "--out=" + out.path().string()}, {}, record);
    return seeds;
  };
  const std::vector<std::uint64_t> seeds = seeds_of("--seed=1", {"--steps=3"});
  CHECK(std::set(seeds.begin(), seeds.end()).size() == 3);
  CHECK(seeds_of("--seed=1", {"--steps=1", "--steps=3"}) == seeds);
  CHECK(seeds_of("--seed=2", {"--steps=1"})[0] != seeds[0]);
}

TEST_CASE("Rows of weight 0 spoil neither a validation nor the check before an export") {
  const ScratchFolder out;
  const auto read = [](const Rank& rank, std::int64_t first, std::int64_t count) {
    TokenBatch rows = counting_rows(rank, first, count);
    for (std::int64_t i = 0; i < count * own_length; ++i) rows.weights.push_back(first + i / own_length < 1 ? 0 : 1);
    return rows;
  };
  const TrainingData data{read, 2, own_length};
  const TrainResult result =
      run_objective({"--steps=1", "--batch=2", "--accumulate=2", "--lr=0", "--out=" + out.path().string()},
                    {.data = data, .validation = data});
  CHECK(std::abs(result.validation_loss.value() - result.loss) < 1e-5);
}

TEST_CASE("Rows without targets are validated under the user's objective") {
  const auto read = [](const Rank& rank, std::int64_t first, std::int64_t count) {
    TokenBatch rows = counting_rows(rank, first, count);
    rows.targets.clear();
    return rows;
  };
  const auto mean_state = [](const LanguageModel& /*model*/) -> Objective {
    return [](const ModelOutput& output) {
      return sum<"batch length embed">(output.hidden_states()) / static_cast<float>(output.batch().whole().rows());
    };
  };
  const TrainingData data{read, 3, own_length};
  const TrainResult result = run_objective({"--steps=1", "--batch=3", "--accumulate=3", "--lr=0"},
                                           {.objective = mean_state, .data = data, .validation = data});
  CHECK(std::abs(result.validation_loss.value() - result.loss) < 1e-4);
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
  own.settings.set(GENERATE("--beta1=0.5", "--data=synthetic", "--seq=4"));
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
