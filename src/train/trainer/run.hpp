#pragma once

#include <future>
#include <memory>

#include "train/run/run_folder.hpp"
#include "train/source/adapter_record.hpp"
#include "train/trainer/learner.hpp"
#include "train/trainer/run_inputs.hpp"

namespace tessera::detail {

/// One rank's state of a training run: all that a step changes and a checkpoint keeps.
class Run {
 public:
  /// Before its first step, with the weights of the source. `inputs` must outlive the run.
  static std::unique_ptr<Run> start(Rank& rank, const RunInputs& inputs);
  /// Where the checkpoint left off. A changed model or data is an `InputError`, unless the settings accept it.
  static std::unique_ptr<Run> resume(Rank& rank, const RunInputs& inputs, const Checkpoint& checkpoint);

  /// Without values; `start` and `resume` give it those.
  Run(Rank& rank, const RunInputs& inputs, RunSettings settings);

  const RunInputs& inputs() const { return inputs_; }
  /// With those that were kept from a checkpoint.
  const RunSettings& settings() const { return settings_; }
  const Progress& progress() const { return progress_; }
  const Learner& learner() const { return learner_; }
  const LanguageModel& model() const { return learner_.model(); }
  /// What hooks see of the run.
  RunState state() const { return {model(), learner_.optimizer(), settings_, progress_.step, progress_.loss}; }
  /// How many steps have changed the weights.
  std::int64_t updates() const { return learner_.optimizer().updates(); }

  /// Reports `text` on the first rank.
  void note(const std::string& text) const;
  /// Lists what each product runs in.
  void note_quantization() const;
  /// The rows of the next step. It may throw on some ranks only, as when their file has changed.
  HeldRows next_batch();
  StepReport step(const HeldRows& batch);

  /// Takes all that saves need of the source, which may then change or go.
  void capture(RunFolder& folder);
  SaveSizes save_sizes() const;
  /// What a checkpoint of the last step holds. All ranks throw if one does.
  CheckpointContents contents_to_save(std::vector<std::int64_t> timed_steps, bool has_finite_loss, bool calls_hook);
  /// Makes `--out` a model folder. The last step must have been saved.
  void export_model(const RunFolder& folder) const;

 private:
  void load(const Checkpoint& checkpoint, bool model_changed, std::vector<std::string>& notes);
  void carry_predictors(const Checkpoint& checkpoint);
  void load_reference(const Checkpoint& checkpoint, std::vector<std::string>& notes) const;
  /// Those that the run may change: the model's, or its adapter's.
  ParameterList own_parameters() const;
  /// Those, and the ones that are only carried along.
  ParameterList stored_parameters() const;
  bool reads_bytes() const;

  const RunInputs& inputs_;
  RunSettings settings_;
  ModelSource source_;  ///< With the run's precision.
  Schedule schedule_;
  Learner learner_;
  Progress progress_;
  std::vector<NamedParameter> carried_;  ///< A checkpoint's prediction modules, if this run does not train them.
  std::optional<std::filesystem::path> tensor_source_;  ///< Becomes `SaveOptions::source`.
  std::optional<AdapterRecord> base_;                   ///< Set by `capture` if the model is adapted.
  std::optional<std::uint64_t> changes_when_saved_;     ///< `Tape::parameter_changes` at the latest save.
  std::future<HeldRows> read_ahead_;                    ///< The rows of the step after the next.
};

}  // namespace tessera::detail
