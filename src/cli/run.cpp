#include "cli/run.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "cli/console.hpp"
#include "formats/file.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/train/passes.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/checkpoint/writer.hpp"
#include "train/run/newest_model.hpp"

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
      optimizer_(*model_, optimizer_options(options_.train)),
      reads_bytes_(job.text().takes_bytes() &&
                   (data_.is_text() || job.text().names_tokenizer() || job.facts().reads_bytes)) {
  if (options_.train.accumulate > options_.train.data.batch) {
    throw InputError(fmt::format("--accumulate: a batch of {} rows cannot be cut into {} microbatches",
                                 options_.train.data.batch, options_.train.accumulate));
  }
}

std::unique_ptr<Run> Run::start(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options) {
  auto run = std::make_unique<Run>(rank, job, data, RunOptions{job.options(), options});
  job.fill(*run->model_);
  if (job.checkpoint()) run->carry_predictors(*job.checkpoint());
  if (job.folder()) run->source_ = tensor_source_in(*job.folder());
  return run;
}

std::unique_ptr<Run> Run::resume(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options,
                                 const Checkpoint& checkpoint) {
  require_same_text(checkpoint, job);
  RunOptions continued{job.options(), options};
  const Texts of_data = data_changes(checkpoint, continued, data);
  if (options.epochs) {
    Progress progress = progress_in(checkpoint);
    if (!of_data.empty()) progress.rows = 0;
    const bool has_batch = continued.common.given.contains("--batch");
    const std::int64_t batch = has_batch ? options.data.batch : checkpoint.values().get<std::int64_t>("--batch");
    continued.train.steps = steps_for(*options.epochs, data, batch, progress);
    continued.common.given.insert("--steps");
  }
  Texts notes = continue_settings(continued, checkpoint);
  auto run = std::make_unique<Run>(rank, job, data, continued);

  const Texts of_model = model_changes(checkpoint, job.config(), *run->model_, continued.train.mtp_weight > 0);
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
  carry_predictors(checkpoint);
  source_ = tensor_source_in(checkpoint.path());
}

void Run::carry_predictors(const Checkpoint& checkpoint) {
  const ModelDescription description = ModelRegistry().describe(job_.config());
  if (description.prediction_modules.empty() || options_.train.mtp_weight > 0) return;
  if (!checkpoint.contains(model_group, description.prediction_marker)) return;
  carried_ = select(*job_.create(model_->rank(), {.prediction_weight = 1}), checkpoint, model_group, true);
  std::erase_if(carried_, [&](const NamedParameter& entry) { return !job_.is_predictor(entry.path); });
  checkpoint.load(model_group, carried_);
}

ParameterList Run::stored_parameters() const {
  const ParameterList own(*model_);
  std::vector<NamedParameter> all(own.begin(), own.end());
  if (carried_.empty()) return all;
  // A model with prediction modules names its tables under those too.
  const ParameterList whole(*job_.create(model_->rank(), {.prediction_weight = 1}));
  for (NamedParameter& entry : all)
    entry.aliases = std::ranges::find(whole, entry.path, &NamedParameter::path)->aliases;
  all.insert(all.end(), carried_.begin(), carried_.end());
  return all;
}

void Run::note_quantization() const { job_.note_quantization(*model_, decoder_options(options_.train)); }

TokenBatch Run::next_batch() const {
  const TrainOptions& train = options_.train;
  const std::optional<std::uint64_t> shuffle = train.no_shuffle ? std::nullopt : std::optional(options_.common.seed);
  return data_.training_batch(progress_.rows, train.data.batch, shuffle);
}

std::pair<StepResult, double> Run::step(const TokenBatch& batch) {
  const double loss = accumulate_gradients(*model_, batch, options_.train.accumulate);
  progress_.rows += batch.rows;
  ++progress_.step;
  const StepResult result = optimizer_.step(rate());
  loads_ = model_->finish_step(result.applied);
  if (result.empty) return {result, loss};
  progress_.loss = loss;
  progress_.skipped_in_a_row = result.applied ? 0 : progress_.skipped_in_a_row + 1;
  return {result, loss};
}

bool Run::gives_finite_loss(const TokenBatch& batch) const {
  const NoGradients untracked(model_->rank());
  const std::int64_t rows = batch.rows / options_.train.accumulate;  // A microbatch is known to fit in memory.
  for (std::int64_t first = 0; first + rows <= batch.rows; first += rows) {
    const TokenBatch part = batch.slice(first, rows);
    if (part.counted_targets() > 0) return std::isfinite(item(model_->summed_loss(part)));
  }
  return true;
}

void Run::capture(detail::RunFolder& folder, const detail::CompanionFiles& companions) {
  companions_ = &companions;
  if (!source_) return;
  detail::together(model_->rank(), [&] {
    if (model_->rank().is_first()) record_source(stored_parameters(), job_.config(), *source_, folder.source_copy());
  });
  source_ = folder.source_copy();
}

detail::SaveSizes Run::save_sizes() const {
  const ParameterList weights = stored_parameters();
  const std::int64_t beside = companions_->bytes() + (source_ ? detail::InputFile(*source_).size() : 0);
  // FP8 exports keep their tables and vectors in a wider type.
  const std::int64_t each = std::max<std::int64_t>(size_of(dtype_named(options_.train.output.weights)), 2);
  return {.checkpoint = detail::stored_bytes(weights) + detail::stored_bytes(optimizer_) + beside,
          .exported = weights.weight_count() * each + beside};
}

void Run::save(detail::RunFolder& folder, std::vector<std::int64_t> timed_steps, bool has_finite_loss) {
  progress_.timed_steps = std::move(timed_steps);
  CheckpointContents contents{.groups = {{model_group, stored_parameters()}, {optimizer_group, optimizer_}},
                              .values = record_run(options_, progress_, data_, *model_),
                              .add_files = [this](const std::filesystem::path& checkpoint) {
                                job_.config().write(checkpoint);
                                companions_->write_flat(checkpoint);
                                if (source_) detail::copy_file_whole(*source_, checkpoint / source_record);
                              }};
  contents.values.set(updates_value, optimizer_.updates()).set(detail::run_values::reads_bytes, reads_bytes_ ? 1 : 0);
  if (!has_finite_loss) contents.values.set(detail::run_values::no_finite_loss, 1);
  folder.checkpoints().save(progress_.step, contents);
}

void Run::export_model(const detail::RunFolder& folder) const {
  const detail::ModelFacts facts{.row_length = data_.length(),
                                 .reads_bytes = reads_bytes_,
                                 .delayed_ranges = detail::delayed_ranges_of(*model_),
                                 .step = progress_.step,
                                 .replacement = folder.replacement()};
  SaveOptions how = save_options(options_.train.output, *companions_, facts);
  how.source = source_;
  note_export(model_->rank(), save_model(stored_parameters(), job_.config(), options_.train.output.out, how));
}

}  // namespace tessera::cli
