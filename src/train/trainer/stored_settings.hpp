#pragma once
// Settings into a checkpoint and back, each as its declaration says.

#include <map>
#include <string>
#include <vector>

#include "train/trainer/run_settings.hpp"

namespace tessera::detail {

/// The `inherited` settings, as JSON. Checkpoints of 0.1.0 lack it.
inline constexpr const char* inputs_value = "inputs";
/// The share that the run holds out. A checkpoint has it only if there is one.
inline constexpr const char* held_out_value = "held_out";

/// What decides which rows there are and in what order, apart from the ids, as a checkpoint has it.
std::map<std::string, std::string> data_order_of(RunSettings settings, std::int64_t row_length);

void record_settings(RunSettings settings, std::int64_t row_length, CheckpointValues& values);

/// Gives the `kept` settings that are not given their stored values. Returns notes on those, and on the ones that
/// change. `uses_schedule` says that the settings decide the learning rate.
std::vector<std::string> keep_settings(RunSettings& settings, const Checkpoint& checkpoint, bool uses_schedule);

/// Gives the `inherited` and `data_order` settings that are not given their stored values.
void inherit_settings(RunSettings& settings, const Checkpoint& checkpoint);

/// Keeps the run's held-out share out of training, whatever else is given, unless `--validation` is.
void inherit_held_out(RunSettings& settings, const Checkpoint& checkpoint);

}  // namespace tessera::detail
