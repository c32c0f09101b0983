#pragma once
// What a run stores besides its tensors, and how a run that would continue it is held against that.

#include <string>
#include <vector>

#include "train/trainer/run_inputs.hpp"

namespace tessera::detail {

CheckpointValues record_run(const RunInputs& inputs, const RunSettings& settings, const Progress& progress,
                            const ParameterList& model);

/// Adds what the user's `on_save` gave. Throws `InputError` for a name that the run uses itself.
void add_own_contents(const CheckpointContents& own, CheckpointContents& contents);

Progress progress_in(const Checkpoint& checkpoint);

/// In words, how the config, the frozen parameters and the user's own parts differ from the checkpoint's.
std::vector<std::string> model_changes(const Checkpoint& checkpoint, const RunInputs& inputs,
                                       const ParameterList& model, bool predicts);

/// As `model_changes`, for the data and its order.
std::vector<std::string> data_changes(const Checkpoint& checkpoint, const RunInputs& inputs);

/// Throws if the run had `--tokenizer` or `--chat-template`, and the source has nothing in its place.
void require_same_text(const Checkpoint& checkpoint, const ModelSource& source);

}  // namespace tessera::detail
