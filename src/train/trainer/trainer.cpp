#include "tessera/train/trainer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "nn/adapted.hpp"
#include "runtime/count_of.hpp"
#include "runtime/hash.hpp"
#include "tessera/data/describe.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/run/newest_model.hpp"
#include "train/source/export.hpp"
#include "train/trainer/loop.hpp"
#include "train/trainer/run_adapter.hpp"
#include "train/trainer/stop_signals.hpp"

namespace tessera {
namespace detail {
namespace {

/// Processes on other hosts may have found other files, and would train replicas that drift apart.
void require_one_job(Rank& rank, const RunInputs& inputs) {
  RunSettings settings = inputs.settings;
  std::string job =
      fmt::format("{} {}", inputs.source.config().json(), inputs.validation ? inputs.validation->fingerprint : 0);
  for (const OnResume treatment : {OnResume::kept, OnResume::data_order}) {
    for (const AnySetting* setting : settings.with(treatment)) job += ' ' + setting->text();
  }
  for (const AnySetting* setting :
       std::initializer_list<const AnySetting*>{&settings.objective, &settings.lora_rank, &settings.lora_alpha,
                                                &settings.lora_targets, &settings.lora_dropout})
    job += ' ' + setting->text();
  for (const auto& [name, text] : inputs.options.identity) job += fmt::format(" {}={}", name, text);
  const std::vector own{hash_text(inputs.training.fingerprint, job)};
  const auto hashes = gather_numbers(rank, own);
  const auto other = std::ranges::find_if(hashes, [&](const auto& hash) { return hash != hashes[0]; });
  if (other == hashes.end()) return;
  throw InputError(
      fmt::format("rank {} has another config, other data or other options than rank 0", other - hashes.begin()));
}

/// Takes `--out` for this run, and finds out now what would otherwise fail after hours.
std::unique_ptr<RunFolder> claim_output(Rank& rank, const RunInputs& inputs) {
  using Mode = RunFolder::Mode;
  const RunSettings& settings = inputs.settings;
  if (settings.out->empty()) return nullptr;
  const Mode mode = *settings.resume ? Mode::resume : *settings.overwrite ? Mode::replace : Mode::keep;
  auto folder = std::make_unique<RunFolder>(rank, *settings.out, mode);
  const std::vector<std::int64_t>& steps = folder->checkpoints().steps();
  if (!steps.empty() && mode == Mode::keep) {
    throw InputError(
        fmt::format("--out: {} holds a run that reached step {}. Continue it with --resume, replace it with "
                    "--overwrite, or choose another folder.",
                    *settings.out, steps.back()));
  }
  if (*settings.no_export && folder->replaces())
    throw InputError("--no-export: this run began with --overwrite, and only its export replaces the earlier model");
  together(rank, [&] {
    if (rank.is_first()) require_vacancy(inputs.source, settings, !steps.empty() || folder->replaces());
  });
  return folder;
}

std::unique_ptr<Run> start_or_resume(Rank& rank, const RunInputs& inputs, RunFolder* folder) {
  if (*inputs.settings.resume) {
    const SourceState& source = SourceState::of(inputs.source);
    std::unique_ptr<Run> run;
    const bool found = folder->checkpoints().resume(
        [&](const Checkpoint& checkpoint) {
          require_finite_loss(checkpoint);
          run = Run::resume(rank, inputs, checkpoint);
        },
        [&](const DamagedCheckpoint& damage) {
          source.note(rank, fmt::format("passing over a damaged checkpoint: {}", damage.what()));
        });
    if (found) return run;
    source.note(rank, fmt::format("{} has no checkpoint, so the run starts at step 1", *inputs.settings.out));
  }
  return Run::start(rank, inputs);
}

/// The user may have given up an `--overwrite` and mean the earlier run, which this one would delete.
void confirm_replacement(const Run& run, const RunFolder& folder) {
  const std::int64_t step = run.progress().step, steps = *run.settings().steps;
  const std::string choice = fmt::format(
      "--resume continues the run that --overwrite began, which is at step {} and replaces the earlier "
      "one when it finishes. To continue the earlier one, remove {}",
      step, folder.checkpoints_path().string());
  if (step > steps) throw InputError(fmt::format("--steps {} has been passed: {}", steps, choice));
  run.note(choice);
}

void announce(const Run& run) {
  const RunSettings& settings = run.settings();
  const Progress& progress = run.progress();
  const TrainingData& data = run.inputs().training;
  const std::optional<TokenData>& tokens = run.inputs().tokens;
  const std::int64_t steps = *settings.steps, batch = *settings.batch;
  if (progress.step >= steps)
    return run.note(fmt::format("--steps {} has been reached, so there is nothing to train", steps));
  const bool is_adapted = has_adapters(run.model());
  const ParameterList trained = is_adapted ? adapter_parameters(run.model()) : ParameterList(run.model());
  const char* noun = learns_preferences(settings) ? "pair" : "sequence";
  run.note(fmt::format(
      "training {}{:.2f}M weights on {}, mesh {}, {}", is_adapted ? "an adapter of " : "",
      static_cast<double>(trained.weight_count()) / 1e6,
      tokens ? describe_rows(*tokens) : fmt::format("{} of {} tokens", count_of(data.rows, noun), data.length),
      to_string(run.model().rank().mesh()), *settings.dtype));
  const double rows =
      static_cast<double>(progress.rows) + static_cast<double>(steps - progress.step) * static_cast<double>(batch);
  run.note(
      fmt::format("{} of {} make{} {:.2f} passes over the data{}", count_of(steps, "step"),
                  tokens ? describe_batch(*tokens, batch) : count_of(batch, noun), steps == 1 ? "s" : "",
                  rows / static_cast<double>(data.rows),
                  run.inputs().options.learning_rate ? "" : fmt::format(", at a peak rate of {:g}", *settings.lr)));
  if (const std::vector<std::int64_t> cuts = run.model().pipeline_cuts(); !cuts.empty()) {
    const int stages = run.model().rank().mesh().stages();
    const ScheduleReport schedule = check_schedule(PipelineSchedule::interleaved(
        stages, static_cast<int>(cuts.size()) / stages, static_cast<int>(*settings.accumulate)));
    run.note(
        fmt::format("the pipeline's chunks have {} layers. With --accumulate {}, a stage idles for {:.0f}% of a step",
                    fmt::join(cuts, ","), *settings.accumulate, 100 * schedule.bubble));
  } else if (settings.pipeline_schedule.given() || settings.pipeline_cuts.given()) {
    run.note("the --pipeline options have no effect, since the mesh has no `stage`");
  }
  for (const std::string& text :
       is_adapted ? adapter_notes(run.model(), run.inputs().source, settings) : std::vector<std::string>())
    run.note(text);
  run.note_quantization();
  if (settings.out->empty()) run.note("without --out, nothing that this run learns is kept");
}

}  // namespace
}  // namespace detail

ModelTrainer::ModelTrainer(TrainSettings settings, TrainerOptions options)
    : inputs_(std::make_shared<detail::RunInputs>(detail::open_run(std::move(settings), std::move(options)))) {}

const ModelSource& ModelTrainer::source() const { return inputs_->source; }

const std::optional<TokenData>& ModelTrainer::data() const { return inputs_->tokens; }

const std::optional<PreferenceData>& ModelTrainer::pairs() const { return inputs_->pairs; }

TrainResult ModelTrainer::run() const {
  TrainResult result;
  std::exception_ptr cause;
  std::mutex writing;
  const auto on_rank = [&](Rank& rank) {
    try {
      const TrainResult own = run(rank);
      const std::scoped_lock lock(writing);
      result = own;
    } catch (const detail::FailureElsewhere&) {
      throw;
    } catch (const CommunicationError&) {
      throw;
    } catch (...) {
      const std::scoped_lock lock(writing);
      if (!cause) cause = std::current_exception();
      throw;
    }
  };
  try {
    source().launch(on_rank);
  } catch (const Error&) {
    // A launch passes on the exception that comes first, which may only echo the user's own.
    if (cause) std::rethrow_exception(cause);
    throw;
  }
  return result;
}

TrainResult ModelTrainer::run(Rank& rank) const {
  const detail::RunInputs& inputs = *inputs_;
  if (inputs.settings.place().count > 1) detail::require_one_job(rank, inputs);
  rank.communicator().reset_traffic();
  const std::unique_ptr<detail::RunFolder> folder = detail::claim_output(rank, inputs);
  const std::unique_ptr<detail::Run> run = detail::start_or_resume(rank, inputs, folder.get());
  if (*inputs.settings.resume && folder->replaces()) detail::confirm_replacement(*run, *folder);
  if (folder) run->capture(*folder);
  detail::TrainingLoop loop(*run, folder.get());
  // Until now there was nothing to save, so a signal has ended even a long load at once.
  if (inputs.options.catch_signals) detail::catch_stop_signals();
  if (rank.is_first()) detail::announce(*run);
  loop.train();
  loop.finish();
  if (folder && folder->replaces())
    run->note(fmt::format("{} keeps its earlier model until this run has finished", *inputs.settings.out));
  return {run->progress().step, *run->settings().steps, run->progress().loss, loop.validation_loss()};
}

}  // namespace tessera
