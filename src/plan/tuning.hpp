#pragma once

#include "tessera/plan/plan.hpp"
#include "tessera/train/settings.hpp"

namespace tessera::detail {

/// Chooses recomputation, ZeRO-1 and accumulation for one mesh, as far as the settings leave them open.
class Tuning {
 public:
  using PlanOfChoices = std::function<Plan(const MemoryChoices&)>;

  /// `hardware` must outlive it.
  Tuning(const TrainSettings& settings, const Mesh& mesh, const Hardware& hardware);

  /// The best plan that a few tries find.
  Plan best(const PlanOfChoices& plan_of) const;
  /// The plan of `choices` if it fits, and otherwise of the first more frugal ones that do, if any.
  Plan first_that_fits(MemoryChoices choices, const PlanOfChoices& plan_of) const;

 private:
  std::int64_t fewest_microbatches(const Plan& frugal) const;

  const Hardware& hardware_;
  std::vector<bool> remats_, zero1s_;       // The one to try first comes first.
  std::vector<std::int64_t> microbatches_;  // Rising.
};

}  // namespace tessera::detail
