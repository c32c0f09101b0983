#pragma once
// A model with its optimizer: the same code for a real run and for a plan.

#include <cstdio>
#include <tessera/io/weights.hpp>
#include <tessera/train/checkpoint.hpp>
#include <tessera/train/passes.hpp>

#include "model.hpp"
#include "optimizer.hpp"

namespace custom_moe {

struct Trainer {
  static constexpr std::int64_t batch_rows = 8;
  static constexpr double learning_rate = 2e-3;

  CosineMoe model;
  Lion optimizer;
  std::int64_t steps_done = 0;

  Trainer(Rank& rank, const Recipe& recipe, bool zero1)
      : model(rank, Sizes(small_config())), optimizer(model, {.zero1 = zero1}) {
    initialize(model, /*seed=*/1);
    quantize(model, recipe);
  }

  /// Returns the loss. It reads no value itself, so a plan can run it.
  float step(const TokenData& text) {
    const TokenBatch batch = text.training_batch(batch_rows * steps_done++, batch_rows, /*shuffle_seed=*/1);
    const float loss = accumulate_gradients(model, batch);
    model.finish_step(optimizer.step(learning_rate).applied);
    return loss;
  }

  void save(CheckpointFolder& checkpoints) const {
    if (!checkpoints.steps().empty() && checkpoints.steps().back() == steps_done) return;
    checkpoints.save(steps_done, {{{"model", model}, {"optimizer", optimizer}},
                                  CheckpointValues().set("updates", optimizer.updates())});
  }

  /// Does nothing if there is no checkpoint.
  void resume(CheckpointFolder& checkpoints) {
    checkpoints.resume(
        [this](const Checkpoint& checkpoint) {
          checkpoint.load("model", model);
          checkpoint.load("optimizer", optimizer);
          optimizer.set_updates(checkpoint.values().get<std::int64_t>("updates"));
          steps_done = checkpoint.step();
        },
        [](const DamagedCheckpoint& damage) { std::fprintf(stderr, "%s\n", damage.what()); });
  }

  void export_to(const std::filesystem::path& folder) const {
    save_model(model, small_config(), folder / "float32");
    save_model(model, small_config(), folder / "fp8", {.dtype = DType::e4m3, .fp8_block = 32});
  }
};

}  // namespace custom_moe
