#pragma once

#include <exception>
#include <optional>
#include <string>

#include "train/run/save_policy.hpp"
#include "train/trainer/run.hpp"
#include "train/trainer/run_logs.hpp"

namespace tessera::detail {

/// What the other ranks throw when the user's code has failed on one.
class FailureElsewhere : public Error {
 public:
  using Error::Error;
};

/// Steps a run to its end, and keeps its logs and checkpoints. Whatever fails but the training itself, it saves.
class TrainingLoop {
 public:
  /// `folder` is null if nothing is to be saved. Throws `InputError` for what would otherwise fail after hours.
  TrainingLoop(Run& run, RunFolder* folder);

  /// The latest.
  std::optional<double> validation_loss() const { return validation_loss_; }

  /// Returns early if any rank gets a signal, cannot read its data, or has a hook that fails or asks for it.
  void train();
  /// Saves and exports. A run that has diverged is saved too, but fails, and displaces nothing.
  void finish();

 private:
  /// What some rank asks for after a step.
  struct Requests {
    bool stop = false;
    bool save = false;        ///< A hook asks for a checkpoint.
    bool timed_save = false;  ///< The clock does.
  };

  bool got_signal() const;
  /// Keeps what `work` throws until the run is saved. The ranks must then `agree`.
  void defer_failure(const std::function<void()>& work);
  void call_hook(const std::function<void(const RunState&, StepReport&)>& hook, StepReport& report);
  /// Tells every rank of each one's requests and failures.
  Requests agree(Requests own, const std::string& data_failure = "");
  Requests prepare_next_step(const StepReport& report);
  bool validation_is_due() const;
  /// Adds the loss to the report.
  Requests validate(StepReport& report);
  /// False if the validation data cannot be read.
  bool read_validation(std::int64_t first_row, std::int64_t count, HeldRows& batch);
  bool gives_finite_loss();
  void take_steps();
  void save_on_the_way(bool asked_for);
  /// The step after a save on the way shows whether its weights are sound.
  void judge_save(const StepReport& report);
  void finish_save_on_the_way();
  /// Reports a failure of `work`, which saves, and goes on.
  void try_to_save(std::int64_t step, const std::function<void()>& work);
  void save(bool has_finite_loss, bool calls_hook = true);
  /// Saves even if `on_save` fails.
  void save_last(bool has_finite_loss);
  void save_and_export();
  std::string not_finite() const;

  Run& run_;
  Rank& rank_;
  const RunSettings& settings_;
  const TrainerHooks& hooks_;
  const Progress& progress_;
  const TrainingData* validation_;  ///< Null if there is none, or it can no longer be read.
  RunFolder* folder_;
  std::optional<SavePolicy> saves_;
  RunLogs logs_;
  HeldRows batch_;  ///< Of the next step, or else of the last.
  std::int64_t saved_step_;
  bool save_is_sound_ = false;                    ///< Of the one that is being written.
  std::optional<std::string> data_failure_;       ///< Any rank's message.
  std::optional<std::string> hook_failure_;       ///< Any rank's message, once they have agreed.
  std::exception_ptr hook_exception_;             ///< What this rank's hook threw.
  std::optional<std::string> save_hook_failure_;  ///< In the last save.
  std::optional<double> validation_loss_;
};

}  // namespace tessera::detail
