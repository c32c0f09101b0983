#pragma once

#include <memory>

#include "tessera/train/dpo.hpp"
#include "train/trainer/held_rows.hpp"

namespace tessera::detail {

/// The group of a checkpoint that has DPO's reference, unless that is an adapter's base.
inline constexpr const char* reference_group = "dpo_reference";

inline bool learns_preferences(const TrainSettings& settings) { return *settings.objective == "dpo"; }

/// What DPO adds to a rank's run: the reference model, and the loss.
class PreferenceLearning {
 public:
  /// `twin` is a model like `policy`, without values. It becomes a frozen copy. If it is null, the reference is
  /// `policy` without its adapters.
  PreferenceLearning(const LanguageModel& policy, std::unique_ptr<LanguageModel> twin, double beta);

  const DpoLoss& loss() const { return loss_; }
  /// What a checkpoint must keep of the reference.
  ParameterList reference_parameters() const;
  /// Adds the reference's log-probabilities. Every rank must call it.
  void prepare(HeldRows& rows, std::int64_t microbatches) const;
  /// Adds the last step's rewards. Every rank must call it.
  void add_metrics(StepReport& report) const;

 private:
  const LanguageModel& policy_;
  std::unique_ptr<LanguageModel> reference_;
  DpoLoss loss_;
};

}  // namespace tessera::detail
