#pragma once

#include <optional>
#include <string>

#include "cli/console.hpp"
#include "cli/run.hpp"
#include "cli/run_logs.hpp"
#include "train/run/save_policy.hpp"

namespace tessera::cli {

/// Steps a run to its end, and keeps its logs and checkpoints. Whatever fails but the training itself, it saves.
class Trainer {
 public:
  /// `folder` is null if nothing is to be saved. Throws `InputError` for what would otherwise fail after hours.
  Trainer(Run& run, std::optional<TokenData> validation, detail::RunFolder* folder);

  /// The latest.
  std::optional<double> validation_loss() const { return validation_loss_; }

  /// Returns early if any rank gets a signal, or cannot read its data.
  void train();
  /// Saves and exports. A run that has diverged is saved too, but fails, and displaces nothing.
  void finish();

 private:
  /// What some rank asks for after a step.
  struct Requests {
    bool stop = false;
    bool save = false;
  };

  Record step();
  Requests prepare_next_step();
  bool validation_is_due() const;
  /// Adds the loss to the record. False if a signal cut it short.
  bool validate(Record& record);
  void save_on_the_way();
  void save(bool has_finite_loss);
  void save_and_export();
  std::string not_finite() const;

  Run& run_;
  Rank& rank_;
  const TrainOptions& options_;
  const Progress& progress_;
  std::optional<TokenData> validation_;
  detail::RunFolder* folder_;
  std::optional<detail::SavePolicy> saves_;
  ProgressBar bar_;
  RunLogs logs_;
  TokenBatch batch_;  ///< Of the next step, or else of the last.
  std::int64_t saved_step_;
  std::optional<std::string> data_failure_;
  std::optional<double> validation_loss_;
};

}  // namespace tessera::cli
