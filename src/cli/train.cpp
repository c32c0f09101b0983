#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>

#include "cli/data_choice.hpp"
#include "cli/run_inputs.hpp"
#include "cli/stop_signals.hpp"
#include "cli/trainer.hpp"
#include "formats/output/places.hpp"
#include "runtime/hash.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::cli {
namespace {

namespace fs = std::filesystem;

std::int64_t peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024;
}

/// Takes `--out` for this run, and finds out now what would otherwise fail after hours.
std::unique_ptr<detail::RunFolder> claim_output(Rank& rank, const Job& job, const TrainOptions& options) {
  using Mode = detail::RunFolder::Mode;
  const fs::path out = options.output.out;
  if (out.empty()) return nullptr;
  const Mode mode = options.resume ? Mode::resume : options.output.overwrite ? Mode::replace : Mode::keep;
  auto folder = std::make_unique<detail::RunFolder>(rank, out, mode);
  const std::vector<std::int64_t>& steps = folder->checkpoints().steps();
  if (!steps.empty() && mode == Mode::keep) {
    throw InputError(
        fmt::format("--out: {} holds a run that reached step {}. Continue it with --resume, replace it with "
                    "--overwrite, or choose another folder.",
                    out.string(), steps.back()));
  }
  detail::together(rank, [&] {
    if (rank.is_first()) require_vacancy(job, options.output, !steps.empty() || folder->replaces());
  });
  return folder;
}

std::unique_ptr<Run> start_or_resume(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options,
                                     detail::RunFolder* folder) {
  std::unique_ptr<Run> run;
  if (options.resume) {
    const bool found = folder->checkpoints().resume(
        [&](const Checkpoint& checkpoint) {
          detail::require_finite_loss(checkpoint);
          run = Run::resume(rank, job, data, options, checkpoint);
        },
        [&](const DamagedCheckpoint& damage) {
          if (rank.is_first()) note(fmt::format("passing over a damaged checkpoint: {}", damage.what()));
        });
    if (found) return run;
    if (rank.is_first()) note(fmt::format("{} has no checkpoint, so the run starts at step 1", options.output.out));
  }
  return Run::start(rank, job, data, options);
}

/// The user may have given up an `--overwrite` and mean the earlier run, which this one would delete.
void confirm_replacement(const Run& run, const detail::RunFolder& folder) {
  const std::int64_t step = run.progress().step, steps = run.options().train.steps;
  const std::string choice = fmt::format(
      "--resume continues the run that --overwrite began, which is at step {} and replaces the earlier "
      "one when it finishes. To continue the earlier one, remove {}",
      step, folder.checkpoints_path().string());
  if (step > steps) throw InputError(fmt::format("--steps {} has been passed: {}", steps, choice));
  if (run.model().rank().is_first()) note(choice);
}

/// All that is read before any rank starts.
struct RunInputs {
  TokenData training;
  std::optional<TokenData> validation;
  detail::CompanionFiles companions;
};

void announce(const Run& run, const TokenData& data) {
  const auto& [common, train] = run.options();
  const Progress& progress = run.progress();
  if (progress.step >= train.steps)
    return note(fmt::format("--steps {} has been reached, so there is nothing to train", train.steps));
  note(fmt::format("training {:.2f}M weights on {}, mesh {}, {}",
                   static_cast<double>(ParameterList(run.model()).weight_count()) / 1e6, describe_rows(data),
                   to_string(run.model().rank().mesh()), common.dtype));
  const double rows = static_cast<double>(progress.rows) +
                      static_cast<double>(train.steps - progress.step) * static_cast<double>(train.data.batch);
  note(fmt::format("{} steps of {} make {:.2f} passes over the data, at a peak rate of {:g}", train.steps,
                   describe_batch(data, train.data.batch), rows / static_cast<double>(data.rows()), train.rate));
  run.note_quantization();
  if (train.output.out.empty()) note("without --out, nothing that this run learns is kept");
}

void report(const Job& job, const Run& run, const TokenData& data, std::optional<double> validation_loss) {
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
  record_counts(data, record);
  if (validation_loss) record.number("validation_loss", *validation_loss);
  job.report(run.model().rank(), record.integer("peak_mib", peak_mebibytes()), summary + '\n');
}

/// Processes on other hosts may have found other files, and would train replicas that drift apart.
void require_one_job(Rank& rank, const Job& job, const RunInputs& data, const TrainOptions& options) {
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

void train_on(Rank& rank, const Job& job, const RunInputs& inputs, const TrainOptions& options) {
  if (job.options().place().count > 1) require_one_job(rank, job, inputs, options);
  rank.communicator().reset_traffic();
  const std::unique_ptr<detail::RunFolder> folder = claim_output(rank, job, options);
  const std::unique_ptr<Run> run = start_or_resume(rank, job, inputs.training, options, folder.get());
  if (options.resume && folder->replaces()) confirm_replacement(*run, *folder);
  if (folder) run->capture(*folder, inputs.companions);
  Trainer trainer(*run, inputs.validation, folder.get());
  // Until now there was nothing to save, so a signal has ended even a long load at once.
  if (rank.is_first() || job.options().place().count > 1) catch_stop_signals();
  if (rank.is_first()) announce(*run, inputs.training);
  trainer.train();
  trainer.finish();
  if (folder && folder->replaces() && rank.is_first())
    note(fmt::format("{} keeps its earlier model until this run has finished", options.output.out));
  report(job, *run, inputs.training, trainer.validation_loss());
}

/// Takes what the command line leaves out from the checkpoint that is to be continued.
void complete_from(const Checkpoint& checkpoint, RunOptions& options) {
  auto& [common, train] = options;
  inherit_held_out(options, checkpoint);
  if (common.model.empty() || train.data.sources.empty()) inherit_inputs(options, checkpoint);
  std::error_code ignored;
  const auto holds_model = [&](const fs::path& folder) {
    return fs::equivalent(fs::path(options.common.model) / "..", folder, ignored);
  };
  if (common.model.empty() || fs::equivalent(common.model, train.output.out, ignored)) {
    common.model = checkpoint.path();
    // Its copies of their files stand for these options.
    for (const char* option : {"--tokenizer", "--chat-template"}) {
      if (checkpoint.values().contains(option)) common.given.insert(option);
    }
  } else if (Checkpoint::is_at(common.model) && !fs::equivalent(common.model, checkpoint.path(), ignored) &&
             (holds_model(checkpoint.path() / "..") || holds_model(detail::checkpoints_of(train.output.out)))) {
    throw InputError(fmt::format(
        "--resume continues from {}, and --model names step {}. To branch off that step, choose another --out.",
        checkpoint.path().string(), Checkpoint(common.model).step()));
  }
}

void require_model_and_data(const RunOptions& options, bool has_checkpoint) {
  const char* missing = options.common.model.empty()         ? "--model"
                        : options.train.data.sources.empty() ? "--data"
                                                             : nullptr;
  if (missing == nullptr) return;
  if (!options.train.resume) throw InputError(fmt::format("{} is required", missing));
  throw InputError(fmt::format("{} is required, since {} has no {}", missing, options.train.output.out,
                               has_checkpoint ? "record of it" : "whole checkpoint to take it from"));
}

}  // namespace

void run_train(const CommonOptions& common, const TrainOptions& given) {
  RunOptions completed{common, given};
  TrainOptions& options = completed.train;
  take_held_out_share(options);
  if (common.given.contains("--out")) require_model_destination(options.output.out);
  const std::optional<Checkpoint> resumed =
      options.resume ? detail::checkpoint_to_resume(options.output.out) : std::nullopt;
  if (resumed) complete_from(*resumed, completed);
  require_model_and_data(completed, resumed.has_value());

  const Job job(completed.common);
  for (const std::vector<std::string>& inputs : {options.data.sources, options.validation}) {
    job.require_apart("--metrics", options.metrics, inputs);
    job.require_apart("--trace", options.trace, inputs);
  }
  if (!resumed || common.given.contains("--validation")) require_validation_apart(options, resumed.has_value());
  require_log_destinations(options);
  detail::CompanionFiles companions =
      options.output.out.empty() ? detail::CompanionFiles() : companions_of(job, options.output, resumed);
  RunInputs inputs{job.open_data(options.data, default_training_length), {}, std::move(companions)};
  if (options.held_out) {
    const DataSplit split = inputs.training.split(*options.held_out);
    inputs.training = split.training;
    inputs.validation = split.validation;
    if (common.place().index == 0) note("holding out " + describe_rows(split.validation) + " for validation");
  } else if (!options.validation.empty()) {
    DataChoice held_out = options.data;
    held_out.sources = options.validation;
    try {
      inputs.validation = job.open_data(held_out, inputs.training.length());
    } catch (const InputError& error) {
      if (common.given.contains("--validation") || !resumed) throw;
      note(fmt::format("{}. The run goes on without validation.", error.what()));
    }
  }
  choose_defaults(options, job, inputs.training);
  job.launch([&](Rank& rank) { train_on(rank, job, inputs, options); });
}

}  // namespace tessera::cli
