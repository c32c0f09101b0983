#pragma once

#include <memory>

#include "train/trainer/preference_learning.hpp"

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
  /// The parameters of DPO's reference, if that is a model of its own.
  ParameterList reference_parameters() const;

  ///@{
  /// Rows of the run's training data and of its validation data. They do not communicate, and any thread may call them.
  HeldRows read(const TrainingData& data, std::int64_t first_row, std::int64_t count) const;
  HeldRows read_validation(const TrainingData& data, std::int64_t first_row, std::int64_t count) const;
  ///@}

  /// Trains on rows of the training data. Unless they have a dropout seed, the run's seed and `step` make one.
  StepReport step(HeldRows rows, std::int64_t step, double learning_rate);
  /// The loss on rows that fit in memory at once, without gradients.
  LossSum measure(HeldRows rows) const;
  /// Whether the weights give a finite loss on a part of these rows of the training data.
  bool gives_finite_loss(HeldRows rows) const;

 private:
  bool may_read_own_rows() const;
  bool split_needs_all_rows(std::int64_t count) const;
  std::int64_t sequences_per_row() const { return learns_preferences(settings_) ? 2 : 1; }

  ModelSource source_;
  TrainSettings settings_;
  const TrainerOptions& options_;
  std::uint64_t dropout_seed_;
  std::int64_t microbatches_;
  std::unique_ptr<LanguageModel> model_;
  std::unique_ptr<Optimizer> optimizer_;
  Objective objective_;
  std::optional<PreferenceLearning> preferences_;
};

}  // namespace tessera::detail
