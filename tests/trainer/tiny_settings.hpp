#pragma once

#include <filesystem>
#include <vector>

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/train/trainer.hpp"

namespace tessera::test {

/// A model of one small layer.
inline TrainSettings tiny_settings() {
  TrainSettings settings;
  settings.model = "qwen3-tiny";
  settings.overrides = {"num_hidden_layers=1", "hidden_size=16", "intermediate_size=32", "head_dim=4",
                        "vocab_size=257"};
  settings.threads = 1;
  return settings;
}

/// A hook that ends the run after `step`, on the last rank alone.
inline auto stop_after(std::int64_t step) {
  return [step](const RunState& run, StepReport& report) {
    const Rank& rank = run.model.rank();
    report.stop = run.step == step && rank.index() == rank.mesh().size() - 1;
  };
}

}  // namespace tessera::test
