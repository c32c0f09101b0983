#pragma once
// Direct preference optimization. docs/preferences.md has examples.

#include <cstdint>
#include <memory>
#include <vector>

#include "tessera/models/language_model.hpp"

namespace tessera {

/// Runs the frozen `reference` on `pairs`, and adds each sequence's log-probability to them as a column. Every rank
/// must call it, with all the rows. For the base of an adapted model, call it on that model under `WithoutAdapters`.
///
/// Each pair is a chosen sequence and then a rejected one, with `rows_per_example` set to 2. A pair without any target
/// is padding, and counts in neither the DPO loss nor the reward metrics.
void add_reference_logprobs(const LanguageModel& reference, TokenBatch& pairs, std::int64_t microbatches = 1);

namespace detail {
/// The same for `placed`, which was made from `pairs` and may be one share of a batch along the default axes. It marks
/// no padding.
void add_reference_logprobs(const LanguageModel& reference, const Batch& placed, TokenBatch& pairs,
                            std::int64_t microbatches);
/// Adds a column that tells which pairs are padding. `pairs` must hold both sequences of each.
void mark_padding_pairs(TokenBatch& pairs);
/// How many pairs are not padding, over all ranks. Every rank must call it.
double count_pairs(const Batch& rows);
}  // namespace detail

/// Means over pairs. An answer's reward is beta times what its log-probability has gained over the reference's.
struct DpoMetrics {
  double chosen_reward = 0;    ///< Of the chosen answers.
  double rejected_reward = 0;  ///< Of the rejected ones.
  double margin = 0;           ///< The first less the second.
  double accuracy = 0;         ///< The share of pairs whose chosen answer has the higher reward.
};

/// An `Objective`: the mean over pairs of -log sigmoid(margin). It stores no logits. Copies share their metrics.
class DpoLoss {
 public:
  /// A larger `beta` keeps the model nearer to its reference.
  explicit DpoLoss(double beta = 0.1);

  /// The batch must have been through `add_reference_logprobs`.
  ModelOutput::Scalar operator()(const ModelOutput& output) const;
  /// Of the training passes since the last call. Every rank must call it, and gets the same.
  DpoMetrics take_metrics(Rank& rank) const;

 private:
  /// One microbatch's two rewards for each pair, and whether the pair counts.
  struct Rewards {
    ShardedTensor<float, Auto> values, counts;
  };

  float beta_;
  std::shared_ptr<std::vector<Rewards>> rewards_;
};

}  // namespace tessera
