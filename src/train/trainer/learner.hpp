#pragma once

#include <memory>

#include "tessera/train/trainer.hpp"

namespace tessera::detail {

DecoderOptions decoder_options(const TrainSettings& settings);

/// Builds the model, whose parameters have no values yet.
std::unique_ptr<LanguageModel> model_to_train(Rank& rank, const ModelSource& source, const TrainSettings& settings,
                                              const TrainerOptions& options);

/// A sum of losses, and the weight of the targets that it is over.
struct LossSum {
  double total = 0;
  double weight = 0;
};

/// One rank's model, optimizer and objective. A run and a plan take their steps through it, so they cannot differ.
class Learner {
 public:
  /// The model has no values yet. `options` must outlive it.
  Learner(Rank& rank, const ModelSource& source, const TrainSettings& settings, const TrainerOptions& options);

  const LanguageModel& model() const { return *model_; }
  Optimizer& optimizer() const { return *optimizer_; }

  /// Call it once the model has values.
  void make_objective();

  /// Trains on rows of the training data. Unless they have a dropout seed, the run's seed and `step` make one.
  StepReport step(TokenBatch rows, std::int64_t step, double learning_rate);
  /// The loss on rows that fit in memory at once, without gradients. `local` is as in `TrainingData`.
  LossSum measure(const TokenBatch& rows, bool local) const;
  /// Whether the weights give a finite loss on a part of these rows of the training data.
  bool gives_finite_loss(const TokenBatch& rows) const;

 private:
  Batch on_mesh(TokenBatch rows, bool local) const;

  const TrainerOptions& options_;
  std::uint64_t dropout_seed_;
  std::int64_t microbatches_;
  bool local_rows_;
  std::unique_ptr<LanguageModel> model_;
  std::unique_ptr<Optimizer> optimizer_;
  Objective objective_;
};

}  // namespace tessera::detail
