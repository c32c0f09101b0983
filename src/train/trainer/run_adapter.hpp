#pragma once
// What a run's settings say of its adapter.

#include "train/trainer/run_settings.hpp"

namespace tessera::detail {

/// Whether a `--lora` option is given.
bool describes_adapter(const TrainSettings& settings);

/// Gives `model` the adapter that the settings describe. If the source has one, they must describe just that,
/// but for its dropout.
void add_adapter(const LanguageModel& model, const ModelSource& source, const TrainSettings& settings);

/// What the user of an adapted model's run should know at its start.
std::vector<std::string> adapter_notes(const LanguageModel& model, const ModelSource& source,
                                       const TrainSettings& settings);

/// Makes the checkpoint's adapter the source's. Throws if the settings have an adapter and the run had none.
void continue_adapter(const Checkpoint& checkpoint, TrainSettings& settings);

/// Throws for settings that would change an adapted model in ways that its adapter cannot hold.
void require_only_adapter_trained(const TrainSettings& settings);

}  // namespace tessera::detail
