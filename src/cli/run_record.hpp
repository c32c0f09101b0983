#pragma once
// What `train` stores about a run besides its tensors, and how a later command line is held against it.

#include <string>
#include <vector>

#include "cli/job.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/io/model_config.hpp"
#include "tessera/train/checkpoint.hpp"
#include "tessera/train/schedule.hpp"

namespace tessera::cli {

/// A `train` command line.
struct RunOptions {
  CommonOptions common;
  TrainOptions train;
};

/// How far a run has come.
struct Progress {
  std::int64_t step = 0;
  std::int64_t rows = 0;  ///< Taken from the data's endless stream.
  double loss = 0;        ///< Of the last step that had a target.
  std::int64_t skipped_in_a_row = 0;
  std::vector<std::int64_t> timed_steps{};  ///< Of the checkpoints that only the clock asked for.
};

/// Gives `--aux-loss` and `--router-bias-rate` the model's defaults, unless they were given.
void choose_balancing(TrainOptions& options, const Job& job);
/// The same for all the settings whose defaults depend on the model and the data.
void choose_defaults(TrainOptions& options, const Job& job, const TokenData& data);
/// The step at which a run that has come so far has made `epochs` passes.
std::int64_t steps_for(double epochs, const TokenData& data, std::int64_t batch, const Progress& progress);

Schedule schedule_of(const TrainOptions& options);

CheckpointValues record_run(RunOptions options, const Progress& progress, const TokenData& data,
                            const ParameterList& model);

Progress progress_in(const Checkpoint& checkpoint);

/// Gives the settings that the command line leaves out their stored values. Returns notes on those, and on the ones
/// that it changes.
std::vector<std::string> continue_settings(RunOptions& options, const Checkpoint& checkpoint);

/// In words, how the config and the frozen parameters differ from the checkpoint's. Empty if they do not.
std::vector<std::string> model_changes(const Checkpoint& checkpoint, const ModelConfig& config,
                                       const ParameterList& model, bool predicts);

/// Throws if the run had `--tokenizer` or `--chat-template`, and the job has nothing in its place.
void require_same_text(const Checkpoint& checkpoint, const Job& job);

/// As `model_changes`, for the data and its order.
std::vector<std::string> data_changes(const Checkpoint& checkpoint, const RunOptions& options, const TokenData& data);

}  // namespace tessera::cli
