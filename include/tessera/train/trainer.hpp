#pragma once
// The training loop of `tessera train`, with parts of your own. docs/training.md has examples.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tessera/train/checkpoint.hpp"
#include "tessera/train/model_source.hpp"
#include "tessera/train/optimizer.hpp"

namespace tessera {
namespace detail {
struct RunInputs;
}

/// Rows from a loader of your own.
struct TrainingData {
  /// Gives `count` rows from `first_row`. Training rows are numbered on through the epochs. The same numbers must give
  /// the same rows, which is all that resuming needs. Ranks call it at once, and it must not communicate. One of these
  /// rows is `TokenBatch::rows_per_example` sequences.
  std::function<TokenBatch(const Rank& rank, std::int64_t first_row, std::int64_t count)> read;
  std::int64_t rows = 0;          ///< In one pass over the data.
  std::int64_t length = 0;        ///< Positions in a row, at most.
  std::uint64_t fingerprint = 0;  ///< Stands for the contents and their order. A run does not resume under another.
  /// Whether `read` gives only the rank's share of those rows: `count` over the number of shares, rounded up.
  bool local = false;
};

/// One rank's part of a run, as a hook sees it.
struct RunState {
  const LanguageModel& model;     ///< With the weights after `step`.
  const Optimizer& optimizer;     ///< With its state after `step`.
  const TrainSettings& settings;  ///< With the defaults, and with what a resumed run has kept.
  std::int64_t step;              ///< How many steps are done, counted from the start of the whole run.
  double loss;                    ///< The loss of the last step that had a target.
};

/// What a step did, and what a hook asks for after it.
struct StepReport {
  double loss = 0;                          ///< NaN if the batch had no target.
  StepResult result{};                      ///< The gradient's norm, and whether the weights changed.
  double learning_rate = 0;                 ///< The step's.
  double tokens_per_s = 0;                  ///< Over all ranks.
  std::vector<ExpertLoad> expert_loads{};   ///< One for each sparse layer.
  std::optional<double> validation_loss{};  ///< Set once the step has been validated.

  std::map<std::string, double> metrics{};  ///< Numbers of your own for the logs, which take the first rank's.
  bool save = false;                        ///< Set it on any rank for a checkpoint like those of `save_every`.
  bool stop = false;                        ///< Set it on any rank to end the run as a signal would.
};

/// Functions that a run calls on every rank, so they may communicate. Ranks that are threads call them at once.
///
/// If `after_step`, `after_validation` or `on_end` throws, the run stops, saves, and throws that again. It cannot save
/// if one rank throws while the others wait for it in a collective.
struct TrainerHooks {
  /// Before the first step, also of a resumed run.
  std::function<void(const RunState&)> on_start{};
  /// After each step, before it is validated and logged.
  std::function<void(const RunState&, StepReport&)> after_step{};
  /// After each validation, before its step is logged.
  std::function<void(const RunState&, StepReport&)> after_validation{};
  /// After the last step, before the export. A run that stops early has been saved by then.
  std::function<void(const RunState&)> on_end{};
  /// Fills empty contents with groups, values or files of your own, which a checkpoint gets beside the run's. If that
  /// fails, a save on the way is left out. The last is made without them, and the run then throws.
  std::function<void(const RunState&, CheckpointContents&)> on_save{};
  /// Takes those back, once the weights and the optimizer have been restored.
  std::function<void(const RunState&, const Checkpoint&)> on_resume{};
};

/// The parts of a run that you may replace. Each function is called on every rank.
struct TrainerOptions {
  /// Your families or your model, and where notes go.
  SourceOptions source{};
  /// Changes the model before it has values or an optimizer, for example to freeze or quantize parts of it.
  std::function<void(LanguageModel& model)> prepare_model{};
  /// Makes the loss, once the model has its values. It may load other models on `model.rank()`, such as a teacher.
  /// Validation measures the same loss. By default it is the cross-entropy of the next token.
  std::function<Objective(const LanguageModel& model)> objective{};
  /// Makes the optimizer. `usual` has the settings' `clip` and `zero1`. By default it is AdamW.
  std::function<std::unique_ptr<Optimizer>(const ParameterList& model, const OptimizerOptions& usual)> optimizer{};
  /// The rate of a step, counted from 1, in place of the settings' schedule.
  std::function<double(std::int64_t step, const TrainSettings& settings)> learning_rate{};
  /// Takes the place of the settings' `data`.
  std::optional<TrainingData> data{};
  /// Takes the place of the settings' `validation`. Its rows are read once, in order.
  std::optional<TrainingData> validation{};
  /// Choices of your own that define the run, such as a teacher's name. Resuming treats a change as one of the model.
  std::map<std::string, std::string> identity{};
  /// Functions to call along the way.
  TrainerHooks hooks{};
  /// From the first step on, and for the rest of the process, SIGINT, SIGTERM, SIGHUP and the warnings of schedulers
  /// make the run stop and save.
  bool catch_signals = false;
};

/// How a run ended. It is the same on every rank.
struct TrainResult {
  std::int64_t steps = 0;                   ///< Done, counted from the start of the whole run.
  std::int64_t total_steps = 0;             ///< To reach.
  double loss = 0;                          ///< The loss of the last step that had a target.
  std::optional<double> validation_loss{};  ///< The latest.

  /// Whether a signal or a hook ended it early.
  bool interrupted() const { return steps < total_steps; }
};

/// Trains a model as the settings say, with logs, validation, checkpoints, resuming and an export.
///
/// Whatever fails but the training itself, it saves first. docs/checkpoints.md has its guarantees.
class ModelTrainer {
 public:
  /// Opens the model and the data. Make it once in each process, before any rank starts. Throws `InputError` for what
  /// would otherwise fail after hours.
  explicit ModelTrainer(TrainSettings settings, TrainerOptions options = {});

  /// The model that it starts from.
  const ModelSource& source() const;
  /// The training rows, unless they are pairs or come from a loader of your own.
  const std::optional<TokenData>& data() const;
  /// The training pairs of a DPO run, likewise.
  const std::optional<PreferenceData>& pairs() const;

  /// Launches the settings' mesh, and trains to the end. A run that diverges is saved, but throws.
  TrainResult run() const;
  /// The same within a launch of your own. Every rank must call it.
  TrainResult run(Rank& rank) const;

 private:
  std::shared_ptr<const detail::RunInputs> inputs_;
};

}  // namespace tessera
