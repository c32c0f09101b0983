// A pipeline changes nothing about a decoder but where it runs.

#include <map>
#include <set>

#include "models/golden_case.hpp"
#include "models/gradients.hpp"
#include "models/stage_cuts.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

struct Job {
  std::string preset;
  ModelOptions options{};
  bool zero1 = false, packed = false;
  std::int64_t microbatches = 3;
};

/// What ranks found over two steps.
struct Findings {
  std::vector<float> losses_and_norms;
  std::vector<ExpertLoad> loads;
  std::map<std::string, std::vector<float>> first_gradients;
};

Findings two_steps(Rank& rank, const Job& job) {
  ModelConfig config = find_preset(job.preset).value();
  ModelRegistry().apply_setting(config, "num_hidden_layers", "4");
  if (job.options.decoder.prediction_weight > 0) config.set("num_nextn_predict_layers", "1");
  const auto model = create_model(rank, config, job.options);
  initialize(*model, 1);
  // Clipping would carry the rounding of the norm into the weights, where a recipe magnifies it. So would an update of
  // a tied embedding, whose gradient two stages add up in another order.
  const auto rule = std::make_shared<AdamWRule>();
  const double embedding_rate = job.options.decoder.recipe.quantizes() ? 0 : 1;
  Optimizer optimizer(
      *model, {{.select = path_matches("embed_tokens"), .rule = rule, .rate_scale = embedding_rate}, {.rule = rule}},
      {.clip_norm = 0, .zero1 = job.zero1});
  TokenBatch batch = random_batch(12, 8);
  for (std::size_t i = 0; job.packed && i < batch.inputs.size(); ++i) batch.segments.push_back(i % 8 > i / 16 ? 1 : 0);
  Findings found;
  for (int step = 0; step < 2; ++step) {
    found.losses_and_norms.push_back(accumulate_gradients(*model, batch, job.microbatches));
    for (const NamedParameter& entry : ParameterList(*model)) {
      if (step == 0 && entry.parameter.trainable() && entry.parameter.is_on_this_stage())
        found.first_gradients[entry.path] = to_vector(entry.parameter.gradient());
    }
    const StepResult result = optimizer.step(1e-3);
    found.losses_and_norms.push_back(result.grad_norm);
    const std::vector<ExpertLoad> loads = model->finish_step(result.applied);
    if (step == 0) found.loads = loads;
  }
  return found;
}

TEST_CASE("Stages give the steps of plain accumulation, with every feature") {
  const auto [in_stage, job] = GENERATE(table<const char*, Job>({
      {"fsdp=2", {.preset = "qwen3-tiny", .options = {.decoder = {.recompute = true}}, .packed = true}},
      {"data=2", {.preset = "qwen3-tiny", .options = {.compute = DType::bfloat16}, .zero1 = true, .microbatches = 5}},
      {"context=2", {"qwen3-tiny", {.auto_mode = true, .decoder = {.recipe = Recipe::named("fp8_delayed")}}}},
      {"tensor=2", {"qwen3-tiny", {.decoder = {.recipe = Recipe::named("aqt_int8")}}}},
      {"expert=2", {"qwen3-moe-tiny", {.decoder = {.batch_split = true, .balance_weight = 0.5F}}}},
      {"expert=2",
       {"deepseek3-nano",
        {.decoder = {.recompute = true, .balance_weight = 0.1F, .bias_rate = 0.05F, .prediction_weight = 0.3F}}}},
      {"data=1",
       {.preset = "qwen3.5-tiny", .options = {.decoder = {.recipe = Recipe::named("fp8_block")}}, .microbatches = 1}},
  }));
  const auto [stages, chunks] = GENERATE(table<int, int>({{3, 1}, {2, 2}}));
  CAPTURE(in_stage, job.preset, stages, chunks);
  const Mesh mesh = Mesh::parse(in_stage);
  const Findings plain = on_first_rank(mesh, [&](Rank& rank) { return two_steps(rank, job); });
  Job cut = job;
  cut.options.decoder.pipeline.chunks_per_stage = chunks;
  std::set<std::string> held;
  for (const Findings& found :
       on_each_rank(mesh.with_size("stage", stages), [&](Rank& rank) { return two_steps(rank, cut); })) {
    CHECK(largest_error(found.losses_and_norms, plain.losses_and_norms) < 2e-4);
    CHECK(found.loads == plain.loads);
    CHECK(found.first_gradients.size() < plain.first_gradients.size());
    for (const auto& [path, gradient] : found.first_gradients) {
      CAPTURE(path);
      held.insert(path);
      const std::vector<float>& expected = plain.first_gradients.at(path);
      // Only a table that two stages share has its terms added in another order.
      const bool is_table = path.find("embed_tokens") != std::string::npos;
      CHECK(largest_error(gradient, expected) <= (is_table ? 1e-5 * largest_magnitude(expected) : 0));
    }
  }
  CHECK(held.size() == plain.first_gradients.size());
}

TEST_CASE("A loss that is differentiated by hand goes back through all stages") {
  const auto gradients = [](Rank& rank) {
    const auto model = tiny_moe(rank, {.balance_weight = 0.5F, .pipeline = {.chunks_per_stage = 2}});
    const auto loss = model.summed_loss(tiny_rows(4));
    backward(loss);
    return std::vector{item(loss), gradient_norm(model), static_cast<float>(model.finish_step(true).at(1).at(0))};
  };
  Rank alone;
  for (const auto& found : on_each_rank({{"stage", 2}, {"expert", 2}}, gradients))
    CHECK(largest_error(found, gradients(alone)) < 1e-3);
}

TEST_CASE("All stages skip a step together, and one with nothing to train keeps up") {
  const auto results = on_each_rank({{"stage", 3}}, [](Rank& rank) {
    const Qwen3<> model(rank, tiny_base, {.pipeline = {.cuts = {0, 1, 1}}});
    initialize(model, 1);
    freeze(model, "embed|layers.0");
    AdamW optimizer(model);
    TokenBatch empty = tiny_rows(4);
    std::ranges::fill(empty.targets, ignored_target);
    std::vector<bool> applied;
    for (const int batches : {1, 2}) {
      accumulate_gradients(model, empty, 2);
      if (batches == 2) accumulate_gradients(model, tiny_rows(4), 2);
      applied.push_back(optimizer.step(1e-3).applied);
    }
    accumulate_gradients(model, tiny_rows(4), 2,
                         [](const ModelOutput& output) { return next_token_loss(output) / 0.0F; });
    applied.push_back(optimizer.step(1e-3).applied);
    return applied;
  });
  CHECK(results == std::vector(3, std::vector{false, true, false}));
}

TEST_CASE("A model on stages is written as it was read, FP8 codes too") {
  const GoldenCase golden("deepseek_v3");
  const ScratchFolder folder;
  std::vector<std::string> reports;
  const auto copy = [&](const Mesh& mesh, const std::filesystem::path& from, const char* to) {
    launch(mesh, [&](Rank& rank) {
      const auto model = load_model(rank, from);
      if (rank.is_first()) reports.push_back(to_string(quantization_report(*model)));
      save_model(*model, ModelConfig::read(from), folder / to, {.dtype = DType::e4m3, .source = from});
    });
    return read_bytes(folder / to / "model.safetensors");
  };
  const Mesh staged{{"stage", 2}, {"tensor", 2}};
  const std::string expected = copy({}, golden.folder, "plain");
  CHECK((copy(staged, golden.folder, "staged") == expected));
  CHECK((copy(staged, folder / "plain", "again") == expected));
  copy({}, folder / "plain", "last");
  CHECK_THAT(reports[2], says("as stored in fp8"));
  CHECK(reports[2] == reports[3]);
}

TEST_CASE("Cuts even out the chunks' costs, so a large head gets fewer layers") {
  CHECK(detail::balanced_cuts({0, 1, 1, 1, 1, 1, 1, 1, 2}, 3) == std::vector<std::int64_t>{3, 3, 1});
  CHECK(detail::balanced_cuts({0, 1, 1, 9}, 4) == std::vector<std::int64_t>{0, 1, 1, 0});
  Rank rank = Rank::dry_run({{"stage", 4}});
  const std::vector<std::int64_t> cuts = create_model(rank, find_preset("qwen3-0.6b").value())->pipeline_cuts();
  CHECK(cuts.back() <= 3);
  CHECK(cuts[1] >= 8);
}

/// Overrides what a pipeline does not call.
class WithPenalty : public Qwen3<> {
 public:
  WithPenalty(Rank& rank, bool in_objective) : Qwen3<>(rank, tiny_base), in_objective_(in_objective) {}

  Scalar microbatch_loss(const Batch& part, const Objective& objective) const override {
    if (!in_objective_) return Qwen3<>::microbatch_loss(part, objective) * 2.0F;
    return Qwen3<>::microbatch_loss(part, [&](const ModelOutput& output) { return objective(output) * 2.0F; });
  }

 private:
  bool in_objective_;
};

TEST_CASE("What a pipeline cannot run is refused with the remedy") {
  Rank rank = Rank::dry_run({{"stage", 2}});
  const auto listed = [&](const PipelineOptions& options) {
    return ParameterList(Qwen3<>(rank, tiny_base, {.pipeline = options})).size();
  };
  CHECK_THROWS_WITH(listed({.chunks_per_stage = 3}), says("6 chunks cannot be cut from 2 layers"));
  CHECK_THROWS_WITH(listed({.cuts = {2, 1}}), says("that add up to 2 layers"));
  CHECK_THROWS_WITH(listed({.cuts = {3, -1}}), says("that add up to 2 layers"));
  for (const bool in_objective : {false, true})
    CHECK_THROWS_WITH(accumulate_gradients(WithPenalty(rank, in_objective), tiny_rows(2)), says("pass an objective"));
  CHECK_THROWS_WITH(Qwen3<>(rank, tiny_base).forward(Batch(rank, tiny_rows(2))), says("last_stage_only"));
}

}  // namespace
}  // namespace tessera::test
