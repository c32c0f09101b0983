#pragma once

#include <optional>

#include "formats/companion_files.hpp"
#include "train/trainer/run_settings.hpp"

namespace tessera::detail {

/// All that a run reads before any rank starts. The ranks share it.
struct RunInputs {
  RunSettings settings;  ///< With the defaults and what a resumed run inherits, but not yet with what it keeps.
  TrainerOptions options;
  ModelSource source;
  CompanionFiles companions{};
  TrainingData training{};
  std::optional<TokenData> tokens{};  ///< What `training` reads, unless that is a loader of the user's.
  std::optional<TrainingData> validation{};
  std::optional<PreferenceData> pairs{};  ///< In the place of `tokens`, under DPO.

  /// Where the job's processes share tokenized text, if the run has a place for that.
  std::filesystem::path shared_folder() const;
};

/// Throws `InputError` for all that can be known to fail without a rank.
RunInputs open_run(TrainSettings chosen, TrainerOptions options);

}  // namespace tessera::detail
