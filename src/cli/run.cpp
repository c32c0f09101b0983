#include "cli/run.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/console.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::cli {
namespace {

using Texts = std::vector<std::string>;

constexpr const char* updates_value = "optimizer_updates";

DecoderOptions decoder_options(const TrainOptions& options) {
  return {.recompute = options.remat,
          .batch_split = options.batch_split,
          .balance_weight = static_cast<float>(options.aux_loss),
          .bias_rate = static_cast<float>(options.router_bias_rate),
          .prediction_weight = static_cast<float>(options.mtp_weight)};
}

/// Returns the refusal for changes to the "model" or the "data" that were not accepted, or else adds a note on them.
std::string judge(const std::string& what, const Texts& changes, const TrainOptions& options, Texts& notes) {
  if (changes.empty()) return "";
  const std::string text = fmt::format("the {} has changed: {}", what, fmt::join(changes, "; "));
  if (std::ranges::count(options.accept_changed, what) == 0) {
    return fmt::format("\n  {}. If that is meant, add --accept-changed {}.", text, what);
  }
  notes.push_back(text);
  return "";
}

/// The parameters that the checkpoint has, or else those that it lacks.
std::vector<NamedParameter> select(const ParameterList& parameters, const Checkpoint& checkpoint, const char* group,
                                   bool stored) {
  std::vector<NamedParameter> selected(parameters.begin(), parameters.end());
  std::erase_if(selected,
                [&](const NamedParameter& entry) { return checkpoint.contains(group, entry.path) != stored; });
  return selected;
}

}  // namespace

std::unique_ptr<LanguageModel> model_to_train(Rank& rank, const Job& job, const TrainOptions& options) {
  auto model = job.create(rank, decoder_options(options));
  for (const std::string& pattern : options.freeze) freeze(*model, pattern);
  return model;
}

AdamWOptions optimizer_options(const TrainOptions& options) {
  return {.beta1 = options.beta1,
          .beta2 = options.beta2,
          .weight_decay = options.weight_decay,
          .clip_norm = options.clip,
          .zero1 = options.zero1};
}

Run::Run(Rank& rank, const Job& job, TokenData data, RunOptions options)
    : job_(job.with_precision(options.common)),
      data_(std::move(data)),
      options_(std::move(options)),
      schedule_(schedule_of(options_.train)),
      model_(model_to_train(rank, job_, options_.train)),
      optimizer_(*model_, optimizer_options(options_.train)) {
  if (options_.train.accumulate > options_.train.data.batch) {
    throw InputError(fmt::format("--accumulate: a batch of {} rows cannot be cut into {} microbatches",
                                 options_.train.data.batch, options_.train.accumulate));
  }
}

std::unique_ptr<Run> Run::start(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options) {
  auto run = std::make_unique<Run>(rank, job, data, RunOptions{job.options(), options});
  job.fill(*run->model_);
  return run;
}

std::unique_ptr<Run> Run::resume(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options,
                                 const Checkpoint& checkpoint) {
  require_same_text(checkpoint, job);
  RunOptions continued{job.options(), options};
  Texts notes = continue_settings(continued, checkpoint);
  auto run = std::make_unique<Run>(rank, job, data, continued);

  const Texts of_model = model_changes(checkpoint, job.config(), *run->model_, continued.train.mtp_weight > 0);
  const Texts of_data = data_changes(checkpoint, continued, data);
  std::string refusal = judge("model", of_model, options, notes);
  refusal += judge("data", of_data, options, notes);
  if (!refusal.empty()) throw InputError(fmt::format("cannot resume from {}:{}", checkpoint.path().string(), refusal));

  run->load(checkpoint, !of_model.empty(), notes);
  if (!of_data.empty()) {
    run->progress_.rows = 0;
    notes.emplace_back("the data starts again at its first row");
  }
  if (rank.is_first()) {
    note(fmt::format("resuming after step {}, with the weights of {}", checkpoint.step(), checkpoint.path().string()));
    for (const std::string& text : notes) note("  " + text);
  }
  return run;
}

void Run::load(const Checkpoint& checkpoint, bool model_changed, Texts& notes) {
  if (model_changed) {
    const Texts dropped = checkpoint.load(model_group, select(*model_, checkpoint, model_group, true));
    checkpoint.load(optimizer_group, select(optimizer_, checkpoint, optimizer_group, true));
    const std::vector<NamedParameter> added = select(*model_, checkpoint, model_group, false);
    initialize(added, options_.common.seed);
    if (!added.empty())
      notes.push_back(fmt::format("{} new parameters start afresh, such as {}", added.size(), added[0].path));
    if (!dropped.empty())
      notes.push_back(fmt::format("{} parameters are dropped, such as {}", dropped.size(), dropped[0]));
  } else {
    checkpoint.load(model_group, *model_);
    // Delayed scales start afresh if the run had another recipe.
    const std::vector<NamedParameter> fresh = select(amax_histories(*model_), checkpoint, optimizer_group, false);
    const ParameterList all(optimizer_);
    std::vector<NamedParameter> kept(all.begin(), all.end());
    std::erase_if(kept, [&](const NamedParameter& entry) {
      return std::ranges::count(fresh, entry.path, &NamedParameter::path) > 0;
    });
    checkpoint.load(optimizer_group, kept);
  }
  optimizer_.set_updates(checkpoint.values().get<std::int64_t>(updates_value));
  progress_ = progress_in(checkpoint);
  job_.follow(checkpoint.path());
}

void Run::note_quantization() const { job_.note_quantization(*model_, decoder_options(options_.train)); }

StepResult Run::step() {
  const TrainOptions& train = options_.train;
  const std::optional<std::uint64_t> shuffle = train.no_shuffle ? std::nullopt : std::optional(options_.common.seed);
  const TokenBatch batch = data_.training_batch(progress_.rows, train.data.batch, shuffle);
  progress_.loss = accumulate_gradients(*model_, batch, train.accumulate);
  progress_.rows += batch.rows;
  ++progress_.step;
  const StepResult result = optimizer_.step(rate());
  loads_ = model_->finish_step(result.applied);
  progress_.skipped_in_a_row = result.applied ? 0 : progress_.skipped_in_a_row + 1;
  return result;
}

std::filesystem::path Run::save(CheckpointFolder& checkpoints) {
  CheckpointContents contents{
      .groups = {{model_group, *model_}, {optimizer_group, optimizer_}},
      .values = record_run(options_, progress_, data_, *model_),
      .add_files = [this](const std::filesystem::path& folder) { job_.describe_in(folder, *model_); }};
  contents.values.set(updates_value, optimizer_.updates());
  std::filesystem::path saved = checkpoints.save(progress_.step, contents);
  job_.follow(saved);
  return saved;
}

}  // namespace tessera::cli
