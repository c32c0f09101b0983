#pragma once

#include <memory>

#include "cli/job.hpp"
#include "cli/run_record.hpp"
#include "tessera/train/adamw.hpp"

namespace tessera::cli {

/// Without values.
std::unique_ptr<LanguageModel> model_to_train(Rank& rank, const Job& job, const TrainOptions& options);
AdamWOptions optimizer_options(const TrainOptions& options);

/// One rank's state of a training run: all that a step changes and a checkpoint keeps.
class Run {
 public:
  /// Before its first step, with the weights of `--model`.
  static std::unique_ptr<Run> start(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options);
  /// Where the checkpoint left off. A changed model or data is an `InputError`, unless the options accept it.
  static std::unique_ptr<Run> resume(Rank& rank, const Job& job, const TokenData& data, const TrainOptions& options,
                                     const Checkpoint& checkpoint);

  /// Without values; `start` and `resume` give it those.
  Run(Rank& rank, const Job& job, TokenData data, RunOptions options);

  /// With the settings that were taken over from a checkpoint.
  const RunOptions& options() const { return options_; }
  /// Of each sparse layer, in the last step.
  const std::vector<ExpertLoad>& loads() const { return loads_; }
  const Progress& progress() const { return progress_; }
  const LanguageModel& model() const { return *model_; }
  /// The learning rate of the last step.
  double rate() const { return schedule_.rate(progress_.step); }

  /// Lists what each product runs in.
  void note_quantization() const;
  StepResult step();
  /// Writes a checkpoint of the last step, and returns its path.
  std::filesystem::path save(CheckpointFolder& checkpoints);
  /// Makes `--out` a model folder.
  void export_model() const { job_.save(*model_, options_.train.output); }

 private:
  void load(const Checkpoint& checkpoint, bool model_changed, std::vector<std::string>& notes);

  Job job_;
  TokenData data_;
  RunOptions options_;
  Schedule schedule_;
  std::unique_ptr<LanguageModel> model_;
  AdamW optimizer_;
  Progress progress_;
  std::vector<ExpertLoad> loads_;
};

}  // namespace tessera::cli
