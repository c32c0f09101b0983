#include "train/trainer/loop.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "train/checkpoint/agreement.hpp"
#include "train/trainer/stop_signals.hpp"

namespace tessera::detail {
namespace {

/// After so many steps in a row whose gradient is not finite, a run is not going to recover.
constexpr int most_skipped_in_a_row = 10;

/// Readies the folder, before any log is opened.
std::optional<SavePolicy> policy_for(const Run& run, RunFolder* folder) {
  if (folder == nullptr) return std::nullopt;
  const RunSettings& settings = run.settings();
  SaveSizes sizes;
  together(run.model().rank(), [&] { sizes = run.save_sizes(); });
  SavePolicy policy(*folder, {*settings.save_every, settings.minutes_between_saves(), *settings.keep}, sizes,
                    run.progress().step, run.progress().timed_steps);
  policy.require_room(*settings.steps);
  if (run.progress().step == 0 && !settings.metrics->empty()) folder->keep_replaced_log(*settings.metrics);
  return policy;
}

/// The message of the exception that is being handled. Never empty, since that stands for no failure.
std::string current_message() {
  constexpr const char* unnamed = "an unnamed error";
  try {
    throw;
  } catch (const std::exception& error) {
    return *error.what() != 0 ? error.what() : unnamed;
  } catch (...) {
    return unnamed;
  }
}

/// Sets `failure` if any rank has one.
void gather_failure(Rank& rank, const std::string& own, std::optional<std::string>& failure) {
  if (std::string text = first_text(rank, own); !text.empty()) failure = std::move(text);
}

}  // namespace

TrainingLoop::TrainingLoop(Run& run, RunFolder* folder)
    : run_(run),
      rank_(run.model().rank()),
      settings_(run.settings()),
      hooks_(run.inputs().options.hooks),
      progress_(run.progress()),
      validation_(run.inputs().validation ? &*run.inputs().validation : nullptr),
      folder_(folder),
      saves_(policy_for(run, folder)),
      logs_(rank_, settings_, progress_.step, run.inputs().options.source.reporter),
      batch_(run.next_batch()),
      saved_step_(progress_.step) {}

void TrainingLoop::take_steps() {
  while (progress_.step < *settings_.steps) {
    StepReport report = run_.step(batch_);
    const QuantizationMetrics codes = take_quantization_metrics(rank_);
    judge_save(report);
    if (!report.result.applied) {
      run_.note(fmt::format("step {}: {}, so the weights stay as they were", progress_.step,
                            report.result.empty ? "the batch has no target" : "the gradient is not finite"));
    }
    call_hook(hooks_.after_step, report);
    Requests requests = prepare_next_step(report);
    if (!requests.stop && validation_is_due()) {
      const Requests later = validate(report);
      requests.stop = later.stop;
      requests.save |= later.save;
    }
    logs_.write(progress_.step, report, codes);
    if (progress_.skipped_in_a_row >= most_skipped_in_a_row) break;
    if (requests.stop || progress_.step == *settings_.steps) break;
    if (saves_ && (requests.save || requests.timed_save || saves_->count_is_due(progress_.step)))
      save_on_the_way(requests.save);
    if (hook_failure_) break;
  }
}

void TrainingLoop::train() {
  if (hooks_.on_start) hooks_.on_start(run_.state());
  try {
    take_steps();
  } catch (...) {
    if (rank_.mesh().size() == 1) finish_save_on_the_way();
    if (folder_ != nullptr) folder_->checkpoints().salvage_save();  // Other ranks might be waiting in any collective.
    throw;
  }
  finish_save_on_the_way();
  if (progress_.skipped_in_a_row >= most_skipped_in_a_row) throw Error(not_finite());
  // Launchers kill soon after their signal, so nothing else may come before this.
  if (folder_ != nullptr && progress_.step < *settings_.steps) save_last(true);
  if (!hooks_.on_end || hook_failure_) return;
  defer_failure([&] { hooks_.on_end(run_.state()); });
  if (folder_ != nullptr) agree({});
}

bool TrainingLoop::got_signal() const { return run_.inputs().options.catch_signals && stop_requested(); }

void TrainingLoop::defer_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const CommunicationError&) {
    throw;
  } catch (...) {
    if (hook_failure_) return;
    hook_exception_ = std::current_exception();
    hook_failure_ = current_message();
  }
}

void TrainingLoop::call_hook(const std::function<void(const RunState&, StepReport&)>& hook, StepReport& report) {
  if (!hook) return;
  defer_failure([&] {
    hook(run_.state(), report);
    require_own_metric_names(report);
  });
}

// In a step where nothing has happened, this is one small all-reduce.
TrainingLoop::Requests TrainingLoop::agree(Requests own, const std::string& data_failure) try {
  const bool stop = own.stop || !data_failure.empty() || hook_failure_;
  if (!on_any_rank(rank_, stop || own.save || own.timed_save)) return {};
  if (!on_any_rank(rank_, stop)) {
    const bool asked_for = on_any_rank(rank_, own.save);
    return {.save = asked_for, .timed_save = !asked_for};
  }
  gather_failure(rank_, data_failure, data_failure_);
  gather_failure(rank_, hook_failure_.value_or(""), hook_failure_);
  return {.stop = true};
} catch (const CommunicationError&) {
  // The others were in a collective that this rank's exception made it skip.
  if (hook_exception_) std::rethrow_exception(hook_exception_);
  throw;
}

// The next batch is read now, so that the ranks also agree on whether that worked.
TrainingLoop::Requests TrainingLoop::prepare_next_step(const StepReport& report) {
  std::optional<HeldRows> next;
  std::string failure;
  try {
    if (progress_.step < *settings_.steps) next = run_.next_batch();
  } catch (...) {
    failure = current_message();
  }
  const Requests requests =
      agree({report.stop || got_signal(), report.save, saves_ && saves_->clock_is_due()}, failure);
  if (next && !data_failure_) batch_ = *std::move(next);
  return requests;
}

bool TrainingLoop::validation_is_due() const {
  const std::int64_t every = settings_.validate_every.value_or((*settings_.steps + 9) / 10);
  return validation_ != nullptr && (progress_.step == *settings_.steps || (every > 0 && progress_.step % every == 0));
}

bool TrainingLoop::read_validation(std::int64_t first_row, std::int64_t count, HeldRows& batch) {
  try {
    together(rank_, [&] { batch = run_.learner().read_validation(*validation_, first_row, count); });
    return true;
  } catch (const CommunicationError&) {
    throw;
  } catch (const Error& error) {
    // The user's hooks may wait for a validation loss, and the user may have no reporter.
    if (run_.inputs().options.validation) {
      data_failure_ = error.what();
    } else {
      run_.note(fmt::format("{}. The run goes on without validation.", error.what()));
    }
    validation_ = nullptr;
    return false;
  }
}

TrainingLoop::Requests TrainingLoop::validate(StepReport& report) {
  const TrainingData& data = *validation_;
  const std::int64_t rows = *settings_.batch / *settings_.accumulate;  // A microbatch is known to fit in memory.
  LossSum sum;
  for (std::int64_t first = 0; first < data.rows; first += rows) {
    if (agree({.stop = got_signal()}).stop) return {.stop = true};
    HeldRows batch;
    if (!read_validation(first, std::min(rows, data.rows - first), batch)) return {.stop = data_failure_.has_value()};
    defer_failure([&] {
      const LossSum part = run_.learner().measure(batch);
      sum = {sum.total + part.total, sum.weight + part.weight};
    });
  }
  if (agree({}).stop) return {.stop = true};
  report.validation_loss = validation_loss_ = sum.total / sum.weight;
  run_.note(fmt::format("step {}: validation loss {:.4f}", progress_.step, *validation_loss_));
  if (!hooks_.after_validation) return {};
  call_hook(hooks_.after_validation, report);
  return agree({report.stop, report.save});
}

// An objective that throws here says nothing against the weights, and must not cost their checkpoint.
bool TrainingLoop::gives_finite_loss() {
  bool is_finite = true;
  defer_failure([&] { is_finite = run_.learner().gives_finite_loss(batch_); });
  agree({});
  return is_finite;
}

void TrainingLoop::try_to_save(std::int64_t step, const std::function<void()>& work) {
  try {
    work();
  } catch (const CommunicationError&) {
    throw;
  } catch (const Error& error) {
    run_.note(fmt::format("step {}: {}. The run goes on, and will save again.", step, error.what()));
  }
}

void TrainingLoop::save_on_the_way(bool asked_for) {
  if (progress_.skipped_in_a_row > 0) return;
  finish_save_on_the_way();
  SavePolicy& saves = saves_.value();
  if (!saves.begin_save(progress_.step, asked_for)) {
    return run_.note(fmt::format("step {} is not saved, since the disk would lack room for the last", progress_.step));
  }
  save_is_sound_ = false;
  try_to_save(progress_.step, [&] {
    logs_.sync();
    folder_->checkpoints().start_save(progress_.step, run_.contents_to_save(saves.timed_steps(), true, true));
  });
}

// A diverging run must not push out its good checkpoints.
void TrainingLoop::judge_save(const StepReport& report) {
  if (folder_ == nullptr || !folder_->checkpoints().saving()) return;
  if (!std::exchange(save_is_sound_, true) && !report.result.empty && !std::isfinite(report.loss)) {
    folder_->checkpoints().cancel_save();
    saves_.value().take_back();
  } else if (folder_->checkpoints().is_written()) {
    finish_save_on_the_way();
  }
}

void TrainingLoop::finish_save_on_the_way() {
  const std::optional<std::int64_t> step = folder_ != nullptr ? folder_->checkpoints().saving() : std::nullopt;
  if (!step) return;
  try_to_save(*step, [&] {
    folder_->checkpoints().finish_save();
    saved_step_ = *step;
    if (save_is_sound_) saves_.value().prune();
  });
}

void TrainingLoop::save(bool has_finite_loss, bool calls_hook) {
  if (saved_step_ == progress_.step) return;
  logs_.sync();
  folder_->checkpoints().save(progress_.step,
                              run_.contents_to_save(saves_.value().timed_steps(), has_finite_loss, calls_hook));
  saved_step_ = progress_.step;
}

void TrainingLoop::save_last(bool has_finite_loss) {
  try {
    save(has_finite_loss);
  } catch (const CommunicationError&) {
    throw;
  } catch (const Error& error) {
    if (!hooks_.on_save) throw;
    save(has_finite_loss, /*calls_hook=*/false);
    save_hook_failure_ = fmt::format("{}. Step {} is saved without what on_save adds", error.what(), saved_step_);
  }
}

void TrainingLoop::save_and_export() {
  const bool finished = progress_.step >= *settings_.steps;
  const bool has_finite_loss = gives_finite_loss();
  if (!finished && !has_finite_loss) {  // That checkpoint must say so, or it would be taken for the newest model.
    folder_->checkpoints().remove(saved_step_);
    saved_step_ = -1;
  }
  save_last(has_finite_loss);
  logs_.finish_trace();
  if (progress_.skipped_in_a_row > 0 || !has_finite_loss) {
    throw Error(fmt::format("{}. The model was not exported; its weights are in {}",
                            progress_.skipped_in_a_row > 0
                                ? not_finite()
                                : fmt::format("the model gives no finite loss after step {}", progress_.step),
                            CheckpointFolder::path_of(folder_->checkpoints_path(), saved_step_).string()));
  }
  if (!save_hook_failure_) saves_.value().prune();
  if (run_.updates() == 0 || (!finished && folder_->replaces())) return;
  if (!*settings_.no_export) run_.export_model(*folder_);
  if (finished) folder_->finish();
}

void TrainingLoop::finish() {
  if (folder_ != nullptr) save_and_export();
  logs_.finish_trace();
  if (progress_.skipped_in_a_row > 0) throw Error(not_finite());
  if (hook_exception_) std::rethrow_exception(hook_exception_);
  if (hook_failure_) throw FailureElsewhere(*hook_failure_);
  if (save_hook_failure_) throw Error(*save_hook_failure_);
  if (data_failure_) {
    const char* remedy = run_.inputs().tokens && !run_.inputs().options.validation ? "restore the file and --resume"
                                                                                   : "continue with --resume";
    throw InputError(fmt::format("{}. The run stopped after step {}{}", *data_failure_, progress_.step,
                                 folder_ != nullptr ? fmt::format(", which is saved; {}", remedy) : ""));
  }
  if (run_.updates() == 0 && progress_.step >= *settings_.steps)
    throw InputError("--data: no step had a target, so nothing was learned");
}

std::string TrainingLoop::not_finite() const {
  if (progress_.skipped_in_a_row == 1)
    return fmt::format("the gradient was not finite in step {}, the last", progress_.step);
  return fmt::format("the gradient was not finite in {} steps in a row, up to step {}", progress_.skipped_in_a_row,
                     progress_.step);
}

}  // namespace tessera::detail
