#pragma once

#include <memory>

#include "cli/export.hpp"
#include "cli/run_record.hpp"
#include "tessera/train/adamw.hpp"
#include "train/run/run_folder.hpp"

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
  /// The rows of the next step. Throws `InputError`, perhaps on some ranks only, if their file has changed.
  TokenBatch next_batch() const;
  /// What a step did, with its loss. That is NaN if the batch had no target.
  std::pair<StepResult, double> step(const TokenBatch& batch);
  /// Whether the weights give a finite loss on a part of `batch`.
  bool gives_finite_loss(const TokenBatch& batch) const;
  /// How many steps have changed the weights.
  std::int64_t updates() const { return optimizer_.updates(); }

  /// Takes all that saves need of the source, which may then change or go. `companions` must outlive the run.
  void capture(detail::RunFolder& folder, const detail::CompanionFiles& companions);
  detail::SaveSizes save_sizes() const;
  /// Writes a checkpoint of the last step.
  void save(detail::RunFolder& folder, std::vector<std::int64_t> timed_steps, bool has_finite_loss);
  /// Makes `--out` a model folder.
  void export_model(const detail::RunFolder& folder) const;

 private:
  void load(const Checkpoint& checkpoint, bool model_changed, std::vector<std::string>& notes);
  void carry_predictors(const Checkpoint& checkpoint);
  /// The model's parameters, and those that are only carried along.
  ParameterList stored_parameters() const;

  Job job_;
  TokenData data_;
  RunOptions options_;
  Schedule schedule_;
  std::unique_ptr<LanguageModel> model_;
  AdamW optimizer_;
  Progress progress_;
  std::vector<ExpertLoad> loads_;
  bool reads_bytes_;
  std::vector<NamedParameter> carried_;  ///< A checkpoint's prediction modules, if this run does not train them.
  std::optional<std::filesystem::path> source_;  ///< For `SaveOptions::source`.
  const detail::CompanionFiles* companions_ = nullptr;
};

}  // namespace tessera::cli
