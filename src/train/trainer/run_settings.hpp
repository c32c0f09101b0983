#pragma once
// What a run makes of its settings: their checks, and the defaults that depend on the model and the data.

#include <cstdint>
#include <optional>
#include <vector>

#include "tessera/train/schedule.hpp"
#include "tessera/train/trainer.hpp"

namespace tessera::detail {

struct RunSettings : TrainSettings {
  RunSettings() = default;
  explicit RunSettings(TrainSettings chosen) : TrainSettings(std::move(chosen)) {}

  std::optional<double> held_out;  ///< The share that `--validation` gives in place of files.

  /// Those that a checkpoint treats in this way.
  std::vector<AnySetting*> with(OnResume treatment);
  /// A run saves by the clock unless it is told when to save.
  double minutes_between_saves() const { return save_minutes.value_or(save_every.given() || *save_every > 0 ? 0 : 15); }
};

/// How far a run has come.
struct Progress {
  std::int64_t step = 0;
  std::int64_t rows = 0;  ///< Taken from the data's endless stream.
  double loss = 0;        ///< The loss of the last step that had a target.
  std::int64_t skipped_in_a_row = 0;
  std::vector<std::int64_t> timed_steps{};  ///< Of the checkpoints that only the clock asked for.
};

/// Throws `InputError` for a setting that is not allowed, or that one of the user's own parts would pass over.
void check_run(TrainSettings settings, const TrainerOptions& options);

/// Of a pipeline. Throws if `--pipeline-chunks` is given beside a schedule that has no use for it.
int chunks_per_stage(const TrainSettings& settings);

/// Gives `--aux-loss` and `--router-bias-rate` the model's defaults, unless they were given.
void choose_balancing(TrainSettings& settings, const ModelSource& source);
/// The same for all the settings whose defaults depend on the model and on data that has `rows`.
void choose_defaults(TrainSettings& settings, const ModelSource& source, std::int64_t rows);
/// The step at which a run that has come so far has made `epochs` passes over data that has `rows`.
std::int64_t steps_for(double epochs, std::int64_t rows, std::int64_t batch, const Progress& progress);

Schedule schedule_of(const TrainSettings& settings);

}  // namespace tessera::detail
