// The DPO loss, and runs with it.

#include "trainer/tuning.hpp"

namespace tessera::test {
namespace {

std::string pairs_file(const ScratchFolder& folder) {
  std::string text;
  for (int i = 0; i < 12; ++i) {
    text += R"({"prompt": "Q)" + std::to_string(i * i * i) + R"(", "chosen": "yes)" + std::string(i % 3, '!') +
            R"(", "rejected": "no)" + std::string(i % 5, '.') + "\"}\n";
  }
  return folder.write("pairs.jsonl", text);
}

TrainSettings dpo_run(const std::string& data, const std::vector<std::string>& options = {}) {
  TrainSettings settings;
  static_cast<ModelSettings&>(settings) = small_model("qwen3-moe-tiny");
  if (!data.empty()) settings.data = {data};
  settings.objective = "dpo";
  settings.steps = 4;
  settings.batch = 5;
  settings.lr = 0.001;
  settings.aux_loss = 0;
  for (const std::string& option : options) settings.set(option);
  return settings;
}

std::vector<StepReport> reports_of(const TrainSettings& settings, std::int64_t last_step = 0) {
  std::vector<StepReport> reports;
  const auto keep = [&](const RunState& run, StepReport& report) {
    report.stop = run.step == last_step;
    if (run.model.rank().is_first()) reports.push_back(report);
  };
  const TrainResult result = ModelTrainer(settings, {.hooks = {.after_step = keep}}).run();
  reports.back().validation_loss = result.validation_loss;
  return reports;
}

/// The sum of a sequence's target log-probabilities, from stored logits.
double logprob_of(const LanguageModel& model, const TokenBatch& row) {
  const std::vector<float> logits = to_vector(model.infer(Batch(model.rank(), row)).logits());
  const std::int64_t vocabulary = std::ssize(logits) / row.length;
  double total = 0;
  for (std::int64_t at = 0; at < row.length; ++at) {
    if (row.targets[at] < 0) continue;
    double sum = 0;
    for (std::int64_t id = 0; id < vocabulary; ++id) sum += std::exp(double{logits[at * vocabulary + id]});
    total += logits[at * vocabulary + row.targets[at]] - std::log(sum);
  }
  return total;
}

TEST_CASE("The DPO loss and its metrics are those of the definition") {
  const ScratchFolder folder;
  Rank rank;
  ModelSettings settings = small_model("qwen3-tiny");
  const auto policy = ModelSource(settings).load(rank);
  settings.seed = 1;
  const auto reference = ModelSource(settings).load(rank);
  TokenBatch pairs = PreferenceData::open_all({DataSource::parse(pairs_file(folder))}, {.vocabulary = 257}).batch(0, 5);
  double loss = 0, chosen = 0, margin = 0, accuracy = 0;
  for (std::int64_t row = 0; row < pairs.rows; row += 2) {
    const auto reward = [&](std::int64_t index) {
      TokenBatch one = pairs.slice(index, 1);
      one.rows_per_example = 1;
      return 0.3 * (logprob_of(*policy, one) - logprob_of(*reference, one));
    };
    const double gap = reward(row) - reward(row + 1);
    loss += std::log1p(std::exp(-gap)) / 5;
    chosen += reward(row) / 5;
    margin += gap / 5;
    accuracy += gap > 0 ? 0.2 : 0;
  }
  const DpoLoss dpo(0.3);
  CHECK_THROWS_WITH(accumulate_gradients(*policy, pairs, 1, dpo), says("add_reference_logprobs"));
  add_reference_logprobs(*reference, pairs, 3);
  CHECK(std::abs(accumulate_gradients(*policy, pairs, 2, dpo) - loss) < 1e-5);
  const DpoMetrics metrics = dpo.take_metrics(rank);
  CHECK(std::abs(metrics.chosen_reward - chosen) < 1e-5);
  CHECK(std::abs(metrics.margin - margin) < 1e-5);
  CHECK(std::abs(metrics.accuracy - accuracy) < 1e-9);
}

TEST_CASE("A DPO run starts at ln 2, learns, and keeps its reference when it resumes on another mesh") {
  const ScratchFolder folder;
  const std::string data = pairs_file(folder), out = "--out=" + (folder / "run").string();
  const std::string kind = GENERATE("--dpo-beta=0.2", "--lora-rank=4");
  const std::vector<StepReport> whole = reports_of(dpo_run(data, {kind, "--validation=0.2"}));
  CHECK(std::abs(whole[0].loss - std::log(2)) < 1e-6);
  CHECK(whole[3].loss < 0.68);
  CHECK(whole[3].metrics.at("reward_accuracy") == 1);
  CHECK(whole[3].validation_loss.value() < 0.68);

  const std::vector<StepReport> begun = reports_of(
      dpo_run(data, {kind, "--validation=0.2", out, "--mesh=stage=2,data=2", "--accumulate=2", "--zero1"}), 2);
  CHECK(std::abs(begun[1].metrics.at("reward_margin") - whole[1].metrics.at("reward_margin")) < 1e-3);
  CHECK_THROWS_WITH(reports_of(dpo_run("synthetic", {out, "--resume", "--objective=next-token"})),
                    says("--objective was dpo"));
  TrainSettings bare;
  for (const std::string& option :
       std::vector<std::string>{out, "--resume", "--mesh=context=2,expert=2", "--batch-split"})
    bare.set(option);
  const StepReport last = reports_of(bare).back();
  CHECK(std::abs(last.loss - whole[3].loss) < 1e-3);
  CHECK(std::abs(last.validation_loss.value() - whole[3].validation_loss.value()) < 1e-3);
}

TEST_CASE("Ranks that read their own pairs give one rank's results, however unevenly a batch is cut") {
  const ScratchFolder folder;
  const std::string data = pairs_file(folder);
  const auto [mesh, batch, microbatches] = GENERATE(table<const char*, int, int>(
      {{"data=2", 4, 2}, {"data=4", 5, 1}, {"data=2,expert=2", 7, 3}, {"data=3,stage=2", 2, 2}}));
  CAPTURE(mesh, batch, microbatches);
  const auto results = [&](const char* on) {
    // The balance loss counts padding, so it shows whether every rank pads to the whole batch's length.
    TrainSettings settings = dpo_run(data, {"--steps=2", "--aux-loss=0.1", "--validation=0.25"});
    settings.mesh = on;
    settings.batch = batch;
    settings.accumulate = microbatches;
    const StepReport last = reports_of(settings).back();
    return std::vector<double>{last.loss, last.result.grad_norm, last.metrics.at("reward_chosen"),
                               last.validation_loss.value()};
  };
  CHECK_THAT(results(mesh), Catch::Matchers::Approx(results("data=1")).epsilon(1e-4).margin(1e-5));
}

TEST_CASE("A loader that gives each rank its share of the pairs trains as one that gives all") {
  const ScratchFolder folder;
  const auto pairs = PreferenceData::open_all({DataSource::parse(pairs_file(folder))}, {.vocabulary = 257});
  const auto [mesh, batch, microbatches] = GENERATE(table<const char*, int, int>(
      {{"data=2", 4, 2}, {"data=4", 5, 1}, {"data=2,tensor=2", 5, 2}, {"data=2,stage=2", 3, 2}, {"stage=2", 2, 2}}));
  CAPTURE(mesh, batch, microbatches);
  const auto results = [&](bool local) {
    TrainSettings settings = dpo_run("", {"--steps=2"});
    settings.mesh = mesh;
    settings.batch = batch;
    settings.accumulate = microbatches;
    // Shares differ in length, and the last ones end in padding.
    const auto read = [&](const Rank& rank, std::int64_t first, std::int64_t count) {
      const RowShare share = local ? Batch::share_of(rank) : RowShare();
      const std::int64_t each = (count + share.count - 1) / share.count;
      const std::int64_t wanted = std::clamp<std::int64_t>(count - share.index * each, 0, each);
      TokenBatch rows = pairs.batch(first % batch + share.index * each, each);
      std::fill(rows.targets.begin() + wanted * 2 * rows.length, rows.targets.end(), ignored_target);
      return rows;
    };
    std::vector<double> figures;
    const auto keep = [&](const RunState& run, StepReport& report) {
      if (!run.model.rank().is_first()) return;
      figures = {report.loss, report.result.grad_norm, report.metrics.at("reward_margin"),
                 report.metrics.at("reward_accuracy")};
    };
    const TrainingData data{read, batch, 64, 1, local};
    const TrainResult result =
        ModelTrainer(settings, {.data = data, .validation = data, .hooks = {.after_step = keep}}).run();
    figures.push_back(result.validation_loss.value());
    return figures;
  };
  CHECK_THAT(results(true), Catch::Matchers::Approx(results(false)).epsilon(1e-4));
}

/// What the first rank sends in a run's second step.
std::vector<Traffic> traffic_of_step(TrainSettings settings) {
  settings.steps = 2;
  std::vector<Traffic> traffic;
  const auto keep = [&](const RunState& run, StepReport& /*report*/) {
    Communicator& communicator = run.model.rank().communicator();
    if (run.model.rank().is_first()) traffic = communicator.traffic();
    communicator.reset_traffic();
  };
  ModelTrainer(settings, {.hooks = {.after_step = keep}}).run();
  return traffic;
}

std::int64_t calls_of(const std::vector<Traffic>& traffic, Collective kind) {
  std::int64_t calls = 0;
  for (const Traffic& entry : traffic) calls += entry.kind == kind ? entry.calls : 0;
  return calls;
}

TEST_CASE("The batch split halves a batch whether or not it falls evenly on the ranks") {
  const ScratchFolder folder;
  const auto [is_dpo, mesh, batch, microbatches] =
      GENERATE(table<bool, const char*, int, int>({{true, "expert=2", 2, 1},
                                                   {true, "expert=2", 4, 1},
                                                   {true, "expert=2", 5, 1},
                                                   {true, "expert=3", 3, 2},
                                                   {false, "expert=2", 3, 1},
                                                   {false, "expert=2", 4, 1}}));
  CAPTURE(is_dpo, mesh, batch, microbatches);
  TrainSettings settings =
      is_dpo ? dpo_run(pairs_file(folder)) : dpo_run("synthetic", {"--objective=next-token", "--seq=8"});
  settings.mesh = mesh;
  settings.batch = batch;
  settings.accumulate = microbatches;
  settings.overrides = {"num_hidden_layers=2", "vocab_size=257", "num_experts=6", "hidden_size=96"};
  const std::int64_t unsplit = calls_of(traffic_of_step(settings), Collective::all_to_all);
  settings.batch_split = true;
  CHECK(calls_of(traffic_of_step(settings), Collective::all_to_all) > unsplit);
}

TEST_CASE("A plan has the all-gathers of a DPO step") {
  const ScratchFolder folder;
  const TrainSettings settings = dpo_run(pairs_file(folder), {"--mesh=data=2", "--accumulate=2"});
  CHECK(calls_of(TrainingPlanner(settings).plan().collectives, Collective::all_gather) ==
        calls_of(traffic_of_step(settings), Collective::all_gather));
}

TEST_CASE("Under a recipe, DPO's reference rounds as the model does") {
  const ScratchFolder folder;
  const std::string recipe = GENERATE("fp8_block", "fp8_delayed");
  const auto reports = reports_of(dpo_run(pairs_file(folder), {"--quantization=" + recipe, "--lr=0", "--steps=2"}));
  CHECK(std::abs(reports[1].loss - std::log(2)) < 1e-6);
}

TEST_CASE("A plan counts DPO's reference, and both sides of a pair") {
  const ScratchFolder folder;
  TrainSettings settings = dpo_run(pairs_file(folder));
  const TrainingPlanner planner(settings);
  settings.objective = "next-token";
  settings.data = {"synthetic"};
  settings.seq = *planner.settings().seq;
  const double ratio = planner.plan().flops() / TrainingPlanner(settings).plan().flops();
  CHECK(ratio > 2.6);
  CHECK(ratio < 2.9);
}

}  // namespace
}  // namespace tessera::test
