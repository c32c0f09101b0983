#pragma once
// The options that name a run's inputs and how it is placed, so that `--resume` needs no others.

#include "cli/run_record.hpp"

namespace tessera::cli {

/// The options below, as JSON. Checkpoints of 0.1.0 lack it.
inline constexpr const char* inputs_value = "inputs";
/// The share that the run holds out. A checkpoint has it only if there is one.
inline constexpr const char* held_out_value = "held_out";

void record_inputs(RunOptions options, CheckpointValues& values);

/// Gives the options that the command line leaves out the values that the checkpoint's run had.
void inherit_inputs(RunOptions& options, const Checkpoint& checkpoint);

/// Keeps the run's held-out share out of training, whatever else the command line names, unless it has `--validation`.
void inherit_held_out(RunOptions& options, const Checkpoint& checkpoint);

}  // namespace tessera::cli
