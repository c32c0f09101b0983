#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <numeric>

#include "cli/console.hpp"
#include "cli/metrics_file.hpp"
#include "cli/run.hpp"
#include "cli/stop_signals.hpp"
#include "io/file.hpp"
#include "io/model_files.hpp"
#include "runtime/hash.hpp"
#include "tessera/io/event_file.hpp"
#include "tessera/io/trace.hpp"
#include "tessera/quant/metrics.hpp"
#include "tessera/runtime/launch.hpp"
#include "tessera/train/passes.hpp"
#include "train/checkpoint/agreement.hpp"

namespace tessera::cli {
namespace {

namespace fs = std::filesystem;

/// After so many steps in a row whose gradient is not finite, a run is not going to recover.
constexpr int most_skipped_in_a_row = 10;
/// The first step allocates and the second starts to prefetch, so the third is the first typical one.
constexpr int traced_steps = 3;

std::int64_t peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024;
}

/// The busiest expert's load over its layer's mean: 1 is perfect balance.
double imbalance(const std::vector<ExpertLoad>& loads) {
  double worst = 0;
  for (const ExpertLoad& load : loads) {
    const double total = std::accumulate(load.begin(), load.end(), 0.0);
    worst = std::max(worst, static_cast<double>(std::ranges::max(load) * std::ssize(load)) / total);
  }
  return worst;
}

void add_code_losses(Record& record, const QuantizationMetrics& metrics) {
  for (const auto& [part, losses] : {std::pair{"activations", metrics.activations},
                                     {"weights", metrics.weights},
                                     {"gradients", metrics.gradients}}) {
    if (!losses) continue;
    record.number(std::string("saturation_") + part, losses->saturated)
        .number(std::string("underflow_") + part, losses->underflowed);
  }
}

/// Under the tags that TensorBoard groups them by.
std::vector<std::pair<std::string, double>> scalars_of(const Record& record) {
  std::vector<std::pair<std::string, double>> scalars = record.numbers();
  for (auto& [name, value] : scalars)
    name = name == "validation_loss" ? "validation/loss" : fmt::format("train/{}", name);
  return scalars;
}

/// Takes `--out` for this run, and finds out now what would otherwise fail after hours.
std::unique_ptr<CheckpointFolder> claim_output(Rank& rank, const Job& job, const TrainOptions& options) {
  const fs::path out = options.output.out;
  if (out.empty()) return nullptr;
  auto checkpoints = std::make_unique<CheckpointFolder>(rank, checkpoints_of(out));
  if (!checkpoints->steps().empty() && !options.resume && !options.output.overwrite) {
    throw InputError(
        fmt::format("--out: {} holds a run that reached step {}. Continue it with --resume, discard it with "
                    "--overwrite, or choose another folder.",
                    out.string(), checkpoints->steps().back()));
  }
  if (options.resume && job.reads_from(checkpoints_of(out)) && job.step_read() != checkpoints->steps().back()) {
    throw InputError(fmt::format(
        "--resume continues from step {}, and --model names step {}. To branch off that step, choose another --out.",
        checkpoints->steps().back(), job.step_read()));
  }
  if (options.output.overwrite && job.reads_from(checkpoints_of(out))) {
    throw InputError("--overwrite would remove the checkpoint that --model names. Choose another --out.");
  }
  detail::together(rank, [&] {
    if (!rank.is_first()) return;
    for (const char* prefix : {detail::model_files::config, detail::model_files::weights, "model-"}) {
      detail::AtomicFile::remove_leftovers(out, prefix);
    }
    for (const char* name : {detail::model_files::config, detail::model_files::weights})
      const detail::AtomicFile probe(out / name);
  });
  // A run saves before it exports, so weights without checkpoints are no run that --resume could continue.
  if (checkpoints->steps().empty()) require_no_model(options.output);
  return checkpoints;
}

std::unique_ptr<Run> start_or_resume(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options,
                                     CheckpointFolder* checkpoints) {
  std::unique_ptr<Run> run;
  if (options.resume) {
    const bool found = checkpoints->resume(
        [&](const Checkpoint& checkpoint) { run = Run::resume(rank, job, data, options, checkpoint); },
        [&](const DamagedCheckpoint& damage) {
          if (rank.is_first()) note(fmt::format("passing over a damaged checkpoint: {}", damage.what()));
        });
    if (found) return run;
    if (rank.is_first()) note(fmt::format("{} has no checkpoint, so the run starts at step 1", options.output.out));
  }
  return Run::start(rank, job, data, options);
}

struct RunData {
  TokenData training;
  std::optional<TokenData> validation;
};

/// Steps a run to its end, and keeps its metrics and checkpoints.
class Trainer {
 public:
  /// `checkpoints` is null if nothing is to be saved.
  Trainer(Run& run, const RunData& data, CheckpointFolder* checkpoints)
      : run_(run),
        rank_(run.model().rank()),
        options_(run.options().train),
        progress_(run.progress()),
        data_(data),
        checkpoints_(checkpoints),
        metrics_(rank_.is_first() ? options_.metrics : "", progress_.step),
        saved_step_(progress_.step) {
    if (rank_.is_first() && !options_.tensorboard.empty()) events_.emplace(options_.tensorboard, progress_.step + 1);
  }

  /// The latest.
  std::optional<double> validation_loss() const { return validation_loss_; }

  /// Returns early if any rank gets a signal.
  void train() {
    ProgressBar bar(rank_.is_first(), "step", progress_.step, options_.steps);
    const std::int64_t last_traced = progress_.step + traced_steps;
    if (!options_.trace.empty()) rank_.device().record_to(std::make_shared<Timeline>());
    while (progress_.step < options_.steps) {
      step(bar);
      if (progress_.step == last_traced) finish_trace();
      if (save_is_due()) save();
      if (on_any_rank(rank_, stop_requested())) break;
    }
    finish_trace();
  }

  /// Saves and exports. A run whose last gradient was not finite is saved too, but fails, and displaces nothing.
  void finish() {
    if (checkpoints_ != nullptr && saved_step_ < progress_.step) save();
    if (progress_.skipped_in_a_row > 0) {
      if (checkpoints_ == nullptr) throw Error(not_finite());
      throw Error(fmt::format("{}. The model was not exported; its weights are in {}", not_finite(),
                              CheckpointFolder::path_of(checkpoints_of(options_.output.out), saved_step_).string()));
    }
    if (checkpoints_ != nullptr) run_.export_model();
  }

 private:
  void step(ProgressBar& bar) {
    const Clock::time_point start = Clock::now();
    const StepResult result = run_.step();
    const double speed = static_cast<double>(options_.data.batch * data_.training.length()) / seconds_since(start);

    Record record;
    record.integer("step", progress_.step).number("loss", progress_.loss).number("grad_norm", result.grad_norm);
    record.number("tokens_per_s", speed).number("lr", run_.rate()).flag("skipped", !result.applied);
    if (!run_.loads().empty())
      record.number("expert_imbalance", imbalance(run_.loads())).table("expert_load", run_.loads());
    add_code_losses(record, take_quantization_metrics(rank_));
    if (validation_is_due()) record.number("validation_loss", validate(bar));
    metrics_.write(record);
    if (events_) events_->write(progress_.step, scalars_of(record));
    if (!result.applied) {
      bar.note(fmt::format("step {}: the gradient is not finite, so the weights stay as they were", progress_.step));
    }
    if (progress_.skipped_in_a_row >= most_skipped_in_a_row) throw Error(not_finite());
    bar.update(progress_.step, fmt::format("loss {:.4f}  {:.0f} tokens/s", progress_.loss, speed));
  }

  bool validation_is_due() const {
    const std::int64_t every = options_.validate_every.value_or((options_.steps + 9) / 10);
    return data_.validation && (progress_.step == options_.steps || (every > 0 && progress_.step % every == 0));
  }

  double validate(ProgressBar& bar) {
    // A microbatch is known to fit in memory.
    const double loss =
        evaluate(run_.model(), data_.validation.value(), options_.data.batch / options_.accumulate).loss;
    bar.note(fmt::format("step {}: validation loss {:.4f}", progress_.step, loss));
    validation_loss_ = loss;
    return loss;
  }

  void finish_trace() {
    const std::shared_ptr<Timeline> timeline = rank_.device().timeline();
    rank_.device().record_to(nullptr);
    if (timeline) write_trace(rank_, *timeline, options_.trace);
  }

  /// A save waits for a finite gradient, so that a diverging run does not push out its good checkpoints.
  bool save_is_due() const {
    return checkpoints_ != nullptr && options_.save_every > 0 && progress_.skipped_in_a_row == 0 &&
           progress_.step / options_.save_every > saved_step_ / options_.save_every;
  }

  void save() {
    metrics_.sync();
    run_.save(*checkpoints_);
    saved_step_ = progress_.step;
    if (options_.keep > 0 && progress_.skipped_in_a_row == 0) checkpoints_->keep_newest(options_.keep);
  }

  std::string not_finite() const {
    if (progress_.skipped_in_a_row == 1)
      return fmt::format("the gradient was not finite in step {}, the last", progress_.step);
    return fmt::format("the gradient was not finite in {} steps in a row, up to step {}", progress_.skipped_in_a_row,
                       progress_.step);
  }

  Run& run_;
  Rank& rank_;
  const TrainOptions& options_;
  const Progress& progress_;
  const RunData& data_;
  CheckpointFolder* checkpoints_;
  MetricsFile metrics_;
  std::int64_t saved_step_;
  std::optional<EventFile> events_;
  std::optional<double> validation_loss_;
};

void announce(const Run& run, const TokenData& data) {
  const RunOptions& options = run.options();
  if (run.progress().step >= options.train.steps) {
    return note(fmt::format("--steps {} has been reached, so there is nothing to train", options.train.steps));
  }
  note(fmt::format("training {:.2f}M weights on {} rows of {} tokens, mesh {}, {}",
                   static_cast<double>(ParameterList(run.model()).weight_count()) / 1e6, data.rows(), data.length(),
                   to_string(run.model().rank().mesh()), options.common.dtype));
  run.note_quantization();
}

void report(const Job& job, const Run& run, std::optional<double> validation_loss) {
  const Progress& progress = run.progress();
  const TrainOptions& options = run.options().train;
  const bool interrupted = progress.step < options.steps;
  std::string summary = fmt::format("loss {:.4f} after {} steps", progress.loss, progress.step);
  if (interrupted) {
    summary += fmt::format(" of {}: interrupted; {}", options.steps,
                           options.output.out.empty() ? "without --out, nothing was saved" : "continue with --resume");
  }
  Record record;
  record.number("loss", progress.loss).integer("steps", progress.step).flag("interrupted", interrupted);
  if (validation_loss) record.number("validation_loss", *validation_loss);
  job.report(run.model().rank(), record.integer("peak_mib", peak_mebibytes()), summary + '\n');
}

/// Processes on other hosts may have found other files, and would train replicas that drift apart.
void require_one_job(Rank& rank, const Job& job, const RunData& data, const TrainOptions& options) {
  const std::string settings = fmt::format("{} {} {} {} {} {} {}", job.config().json(), job.options().quantization,
                                           job.options().seed, options.rate, options.steps, options.data.batch,
                                           data.validation ? data.validation->fingerprint() : 0);
  const std::vector own{detail::hash_text(data.training.fingerprint(), settings)};
  const auto hashes = detail::gather_numbers(rank, own);
  const auto other = std::ranges::find_if(hashes, [&](const auto& hash) { return hash != hashes[0]; });
  if (other == hashes.end()) return;
  throw InputError(
      fmt::format("rank {} has another config, other data or other options than rank 0", other - hashes.begin()));
}

/// The logs must not land on each other or on what the run saves.
void require_separate_logs(const TrainOptions& options) {
  const auto resolved = [](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)).string(); };
  if (!options.trace.empty() && !options.metrics.empty() && resolved(options.trace) == resolved(options.metrics)) {
    throw InputError("--trace and --metrics name the same file");
  }
  for (const std::string& log : {options.metrics, options.trace, options.tensorboard}) {
    if (log.empty() || options.output.out.empty()) continue;
    const std::string within = fs::path(resolved(log)).lexically_relative(resolved(options.output.out));
    if (within.starts_with("checkpoints/") || is_model_file(within))
      throw InputError(fmt::format("{} would overwrite what --out saves", log));
  }
}

void train_on(Rank& rank, const Job& job, const RunData& data, const TrainOptions& options) {
  if (job.options().place().count > 1) require_one_job(rank, job, data, options);
  rank.communicator().reset_traffic();
  const std::unique_ptr<CheckpointFolder> checkpoints = claim_output(rank, job, options);
  const std::unique_ptr<Run> run = start_or_resume(rank, job, data.training, options, checkpoints.get());
  if (rank.is_first() && !options.trace.empty()) const detail::AtomicFile probe(options.trace);
  Trainer trainer(*run, data, checkpoints.get());
  // Until now there was nothing to save, so a signal has ended even a long load at once.
  if (rank.is_first() || job.options().place().count > 1) catch_stop_signals();
  if (options.output.overwrite) checkpoints->keep_newest(0);  // Only now, when nothing is left to refuse.
  if (rank.is_first()) announce(*run, data.training);
  trainer.train();
  trainer.finish();
  report(job, *run, trainer.validation_loss());
}

}  // namespace

void run_train(const CommonOptions& common, const TrainOptions& options) {
  if (common.given.contains("--out")) require_model_destination(options.output.out);
  const Job job(common);
  for (const std::vector<std::string>& inputs : {options.data.sources, options.validation}) {
    job.require_apart("--metrics", options.metrics, inputs);
    job.require_apart("--trace", options.trace, inputs);
  }
  require_separate_logs(options);
  RunData data{job.open_data(options.data, default_training_length), {}};
  if (!options.validation.empty()) {
    DataChoice held_out = options.data;
    held_out.sources = options.validation;
    data.validation = job.open_data(held_out, data.training.length());
  }
  job.launch([&](Rank& rank) { train_on(rank, job, data, options); });
}

}  // namespace tessera::cli
