#include "train/trainer/preference_learning.hpp"

#include "parameter/parameter_state.hpp"
#include "tessera/train/lora.hpp"

namespace tessera::detail {

PreferenceLearning::PreferenceLearning(const LanguageModel& policy, std::unique_ptr<LanguageModel> twin, double beta)
    : policy_(policy), reference_(std::move(twin)), loss_(beta) {
  const ParameterList trained(policy);
  for (auto original = trained.begin(); const NamedParameter& entry : reference_parameters()) {
    const ParameterState& from = original++->parameter.state();
    ParameterState& to = entry.parameter.state();
    to.trainable = false;
    to.history = from.history;  // With other delayed scales, the two would differ before any training.
    if (!from.is_here()) continue;
    // The two share their elements until the first update.
    const std::optional<Codes>& codes = from.codes();
    codes ? to.set_codes(*codes) : to.set_master(from.master());
  }
}

ParameterList PreferenceLearning::reference_parameters() const {
  return reference_ ? ParameterList(*reference_) : std::vector<NamedParameter>();
}

void PreferenceLearning::prepare(HeldRows& rows, std::int64_t microbatches) const {
  Rank& rank = policy_.rank();
  rows.agree_on_length(rank);
  const WithoutAdapters base(rank);
  add_reference_logprobs(reference_ ? *reference_ : policy_, rows.on_mesh(rank), rows.host_rows(), microbatches);
  if (rows.is_as_given()) mark_padding_pairs(rows.host_rows());
}

void PreferenceLearning::add_metrics(StepReport& report) const {
  const DpoMetrics metrics = loss_.take_metrics(policy_.rank());
  report.metrics = {{"reward_chosen", metrics.chosen_reward},
                    {"reward_rejected", metrics.rejected_reward},
                    {"reward_margin", metrics.margin},
                    {"reward_accuracy", metrics.accuracy}};
}

}  // namespace tessera::detail
