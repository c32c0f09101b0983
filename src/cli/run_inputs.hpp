#pragma once
// The options that name a run's inputs and how it is placed, so that `--resume` needs no others.

#include "cli/run_record.hpp"

namespace tessera::cli {

void record_inputs(RunOptions options, CheckpointValues& values);

/// Gives the options that the command line leaves out the values that the checkpoint's run had.
void inherit_inputs(RunOptions& options, const Checkpoint& checkpoint);

}  // namespace tessera::cli
