#pragma once

#include "tessera/plan/plan.hpp"
#include "tessera/train/settings.hpp"

namespace tessera::detail {

MemoryChoices choices_of(const TrainSettings& settings);

/// Chooses recomputation, ZeRO-1 and accumulation for one mesh, as far as the settings leave them open. For a pipeline
/// it also chooses the schedule and the batch split.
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
  MemoryChoices with(bool remat, bool zero1, std::int64_t accumulate) const;
  void try_without_stages(const PlanOfChoices& attempt) const;
  void try_with_stages(const PlanOfChoices& attempt) const;

  const Hardware& hardware_;
  MemoryChoices given_;
  int stages_;
  bool may_interleave_, may_split_;
  std::vector<bool> remats_, zero1s_;       // The one to try first comes first.
  std::vector<std::int64_t> microbatches_;  // Rising.
};

}  // namespace tessera::detail
