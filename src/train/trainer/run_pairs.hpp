#pragma once

#include "train/trainer/run_inputs.hpp"

namespace tessera::detail {

/// Gives a DPO run its training and validation data. One of their rows is a pair.
void open_run_pairs(RunInputs& run, const Reporter& reporter);

}  // namespace tessera::detail
